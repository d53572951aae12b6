//! Replay's experiments.
