//! Thread-locals at a fixed distance from the thread pointer, which a preloaded library may have. Finding one of
//! Rust's own in a shared object costs a call into the loader.

/// Defines a function that gives this thread's value. The value starts as zeros, and has no destructor, so it works in
/// exit handlers and while a thread ends. Zeros must be valid for the type, and the type must not be `Sync`.
macro_rules! static_local {
    (unsafe fn $name:ident() -> &$ty:ty) => {
        std::arch::global_asm!(
            ".pushsection .tbss,\"awT\",@nobits",
            concat!(".globl hiptape_", stringify!($name)),
            concat!(".hidden hiptape_", stringify!($name)),
            ".balign {align}",
            concat!("hiptape_", stringify!($name), ": .zero {size}"),
            ".popsection",
            align = const align_of::<$ty>(),
            size = const size_of::<$ty>(),
        );

        #[inline(always)]
        fn $name() -> &'static $ty {
            let place: *const $ty;
            // SAFETY: this is the ABI's way to the place. It lasts as long as the thread, which the reference cannot leave.
            unsafe {
                std::arch::asm!(
                    "mov {0}, fs:[0]",
                    concat!("add {0}, [rip + hiptape_", stringify!($name), "@GOTTPOFF]"),
                    out(reg) place,
                    options(pure, readonly, nostack),
                );
                &*place
            }
        }
    };
}

pub(crate) use static_local;
