//! Replayed memory is of the recorded kind, with the recorded access.
