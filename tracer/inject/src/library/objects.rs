//! What is known of MIOpen's and hipDNN's objects.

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
    pub(super) scalars: Scalars,
    pub(super) allocators: FxHashMap<Callbacks, &'static Callbacks>,
}

/// Never held across a call of the program's, and never taken while the process's shared state is locked.
pub fn objects() -> MutexGuard<'static, Objects> {
    static OBJECTS: LazyLock<Mutex<Objects>> = LazyLock::new(Mutex::default);
    OBJECTS.lock().unwrap_or_else(PoisonError::into_inner)
}
