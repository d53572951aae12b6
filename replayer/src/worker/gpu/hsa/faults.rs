//! Hears of a kernel's failure before HIP does, which keeps the address to itself and may abort.

use super::interface::{
    ERROR, OnQueueError, SUCCESS, SystemEvent, hsa_amd_register_system_event_handler, hsa_init, hsa_queue_create,
};
use crate::protocol::board::Progress;
use std::sync::OnceLock;

const MEMORY_FAULT_EVENT: u32 = 0;

static PROGRESS: OnceLock<&Progress> = OnceLock::new();

pub(super) fn report_to(progress: &'static Progress) {
    _ = PROGRESS.set(progress);
}

/// Handlers are called in the order of their registration, so ours comes before HIP's.
pub(super) unsafe extern "C" fn init() -> u32 {
    // SAFETY: neither call has a precondition.
    unsafe {
        let status = hsa_init();
        if status == SUCCESS {
            hsa_amd_register_system_event_handler(on_event, 0);
        }
        status
    }
}

/// It takes no event, so the runtime does what it would without it.
extern "C" fn on_event(event: &SystemEvent, _: usize) -> u32 {
    PROGRESS.get().filter(|_| event.kind == MEMORY_FAULT_EVENT).inspect(|progress| progress.note_fault(event.address));
    ERROR
}

pub(super) unsafe extern "C" fn create_queue(
    agent: u64,
    size: u32,
    kind: u32,
    on_error: Option<OnQueueError>,
    data: usize,
    private_size: u32,
    group_size: u32,
    queue: usize,
) -> u32 {
    let (on_error, data) = match on_error {
        Some(hips) => (Some(on_queue_error as OnQueueError), Box::into_raw(Box::new((hips, data))) as usize),
        None => (None, data),
    };
    // SAFETY: these are HIP's own arguments, and our callback passes its data on.
    unsafe { hsa_queue_create(agent, size, kind, on_error, data, private_size, group_size, queue) }
}

unsafe extern "C" fn on_queue_error(status: u32, queue: usize, wrapped: usize) {
    PROGRESS.get().inspect(|progress| progress.note_queue_error());
    // SAFETY: `create_queue` leaked it.
    unsafe {
        let (hips, data) = *(wrapped as *const (OnQueueError, usize));
        hips(status, queue, data)
    }
}
