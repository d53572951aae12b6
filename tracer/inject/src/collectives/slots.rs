//! The pinned memory that collectives' bytes pass through. Allocating or freeing any can wait for a GPU that is waiting
//! for this rank. So it is allocated before a device first joins a communicator, as RCCL's own is, and never freed.

use hiptape_state::Stream;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

pub const SLOT_SIZE: u64 = 1 << 20;
const FOR_STREAMS: u64 = 24;
const FOR_GRAPHS: u64 = 8;
pub const DEVICE_SIZE: u64 = (FOR_STREAMS + FOR_GRAPHS) * SLOT_SIZE;

/// One stream uses it at a time, and empties it between two copies.
pub struct Slot {
    pub address: u64,
    /// A stream's copies that have not been stored yet; or how many graphs are between a copy and storing it.
    pub users: AtomicU32,
}

struct DeviceSlots {
    for_streams: Vec<(Option<Stream>, &'static Slot)>,
    for_graphs: Vec<&'static Slot>,
    /// A graph keeps its slots for good, so the streams that are captured take turns.
    captured: FxHashMap<Stream, usize>,
}

#[derive(Default)]
pub struct Slots(FxHashMap<u32, DeviceSlots>);

/// Never held across a call of HIP's.
pub fn slots() -> MutexGuard<'static, Slots> {
    static SLOTS: LazyLock<Mutex<Slots>> = LazyLock::new(Mutex::default);
    SLOTS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Slots {
    pub fn has(&self, device: u32) -> bool {
        self.0.contains_key(&device)
    }

    /// `memory` has [`DEVICE_SIZE`] bytes.
    pub fn add(&mut self, device: u32, memory: u64) {
        let slot = |index| &*Box::leak(Box::new(Slot { address: memory + index * SLOT_SIZE, users: 0.into() }));
        let for_streams = (0..FOR_STREAMS).map(|index| (None, slot(index))).collect();
        let for_graphs = (FOR_STREAMS..FOR_STREAMS + FOR_GRAPHS).map(slot).collect();
        self.0.entry(device).or_insert(DeviceSlots { for_streams, for_graphs, captured: FxHashMap::default() });
    }

    /// A reset has freed the device's memory.
    pub fn forget(&mut self, device: u32) {
        self.0.remove(&device);
    }

    /// For one more copy. `None` if other streams are using all that there are.
    pub fn take(&mut self, device: u32, stream: Stream, is_captured: bool) -> Option<&'static Slot> {
        let DeviceSlots { for_streams, for_graphs, captured } = self.0.get_mut(&device)?;
        if is_captured {
            let next = captured.len() % for_graphs.len();
            return Some(for_graphs[*captured.entry(stream).or_insert(next)]);
        }
        let own = for_streams.iter().position(|(owner, _)| *owner == Some(stream));
        let index = own.or_else(|| for_streams.iter().position(|(_, slot)| slot.users.load(Acquire) == 0))?;
        let (owner, slot) = &mut for_streams[index];
        *owner = Some(stream);
        slot.users.fetch_add(1, Acquire);
        Some(slot)
    }
}
