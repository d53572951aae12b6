//! What the threads of one process share.

use crate::device::progress::Progress;
use crate::frames::NodeFrames;
use crate::host::HostMemory;
use crate::inventory::Inventory;
use crate::symbols::Symbols;
use hiptape_state::{State, Stream};
use rustc_hash::FxHashMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// A host function of the program's, for which HIP has been given a wrapper and an id.
#[derive(Clone, Copy)]
pub struct WrappedFunction {
    pub function: u64,
    pub data: u64,
    /// A graph's runs at each launch; a stream's runs once.
    pub in_graph: bool,
}

#[derive(Default)]
pub struct Shared {
    pub state: State,
    pub symbols: Symbols,
    pub host: HostMemory,
    pub host_functions: FxHashMap<u64, WrappedFunction>,
    pub progress: Progress,
    pub frames: NodeFrames,
    pub inventory: Inventory,
}

impl Shared {
    /// Returns the stream's device.
    #[inline]
    pub fn queues_timed_work(&mut self, stream: Stream) -> u32 {
        self.progress.queue(stream);
        self.state.streams.device_of(stream)
    }
}

static SHARED: LazyLock<Mutex<Shared>> = LazyLock::new(Mutex::default);

/// Never held across a call of the program's, or while asking the dynamic loader anything.
#[inline]
pub fn shared() -> MutexGuard<'static, Shared> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}
