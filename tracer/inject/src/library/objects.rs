//! What is known of the libraries' objects.

use super::scalars::Scalars;
use hiptape_formats::ids::HandleTypeId;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// The allocator, the deallocator and their context, as the program gave them.
pub type Callbacks = [u64; 3];

#[derive(Default)]
pub struct Objects {
    /// Those that are alive. A call may be given garbage for a descriptor that it does not use.
    pub(super) descriptors: FxHashSet<(HandleTypeId, u64)>,
    /// What those hold that are followed. By value alone, since a handle of hipBLAS's is also one of rocBLAS's.
    pub(super) followed: FxHashMap<u64, Vec<u8>>,
    pub(super) scalars: Scalars,
    pub(super) allocators: FxHashMap<Callbacks, &'static Callbacks>,
}

/// Never held across a call of the program's, and never taken while the process's shared state is locked.
pub fn objects() -> MutexGuard<'static, Objects> {
    static OBJECTS: LazyLock<Mutex<Objects>> = LazyLock::new(Mutex::default);
    OBJECTS.lock().unwrap_or_else(PoisonError::into_inner)
}
