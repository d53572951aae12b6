//! Runs AMD GPU machine code on the CPU, and checks what it does. It knows no trace, HIP or HSA.
//!
//! The code may be anyone's. It reaches only what a [`Memory`] gives it.

mod bits;
pub mod checks;
pub mod clock;
mod code;
mod group;
pub mod isa;
mod kernel;
mod loader;
mod machine;
mod memory;
mod probe;
mod schedule;
mod simd;
mod space;
mod target;
pub mod texture;

pub use bits::garbage;
pub use code::{Code, Device, Symbol};
pub use isa::addressing::{LDS_APERTURE, SCRATCH_APERTURE};
pub use isa::block::Inexact;
pub use kernel::{Cause, Failure, KernelDescriptor, LDS_BYTES, Launch, Packet, Place, WAVES_PER_COMPUTE_UNIT};
pub use loader::{LoadError, Object};
pub use machine::{Machine, Running};
pub use memory::{Fault, Memory, Window};
pub use probe::{Wait, Word};
pub use schedule::Progress;
pub use space::{Backing, Space, Touched};
pub use target::Target;
