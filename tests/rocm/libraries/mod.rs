//! MIOpen and hipDNN, recorded and replayed at their own level.
