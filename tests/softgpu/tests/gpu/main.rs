//! The software GPU under the real HIP runtime and real ROCm libraries.

mod faults;
mod harness;
mod libraries;
mod memory;
mod queues;
mod semantics;
mod textures;
