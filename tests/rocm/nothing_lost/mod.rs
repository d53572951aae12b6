//! What survives a crash, a kill or a full disk.
