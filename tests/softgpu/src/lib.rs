//! A software GPU: the HSA runtime that the real HIP runs on in the tests. See docs/testing.md.
//!
//! `hsa` is the C interface, and `memory` the GPU's view of the address space. The emulator runs the kernels.

mod cross_check;
mod device;
mod dispatch;
mod event;
mod hsa;
mod llvm;
mod memory;
mod settings;
mod smi;

/// Exports functions that ignore their arguments and give one status.
macro_rules! always {
    ($type:ty = $status:expr => $($name:ident)*) => {
        $(#[unsafe(no_mangle)]
        extern "C" fn $name() -> $type {
            $status
        })*
    };
}
use always;

/// Ends the process over something that the software GPU does not model, so that no test can pass by accident.
fn stop(message: impl std::fmt::Display) -> ! {
    eprintln!("softgpu: {message}");
    std::process::abort()
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) {
    let body = move || {
        // A thread that died quietly would look like a hung GPU.
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err() {
            std::process::abort()
        }
    };
    std::thread::Builder::new().name(format!("softgpu-{name}")).spawn(body).expect("cannot start a thread");
}
