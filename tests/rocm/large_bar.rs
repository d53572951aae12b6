//! GPUs whose memory the CPU reads and writes directly.
