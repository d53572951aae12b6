//! What releases of ROCm after 7.2 bring.
