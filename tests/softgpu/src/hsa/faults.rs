//! Telling the program of a memory fault.

use super::agents::Agent;
use super::*;
use crate::{memory::Fault, settings::SETTINGS};
use std::sync::Mutex;

#[repr(C)]
struct FaultEvent {
    kind: u32,
    agent: Agent,
    address: u64,
    reasons: u32,
}

type Handler = extern "C" fn(&FaultEvent, usize) -> Status;

static HANDLERS: Mutex<Vec<(Handler, usize)>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_register_system_event_handler(handler: Handler, data: usize) -> Status {
    HANDLERS.lock().unwrap().push((handler, data));
    SUCCESS
}

/// Whether a handler hears of a failure. A HIP that lets the process abort has none of its own, but tools do.
pub fn is_told(handler: *const libc::c_void) -> bool {
    // SAFETY: zeros are a valid `Dl_info`, whose name is read only once it is filled in.
    let is_hips = || unsafe {
        let mut place: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(handler, &mut place) != 0 && CStr::from_ptr(place.dli_fname).to_string_lossy().contains("amdhip64")
    };
    !(SETTINGS.abort_on_fault && is_hips())
}

/// Aborts, as ROCr does, unless a handler takes the fault.
pub fn report(agent: Agent, fault: Fault) {
    let (reasons, reason) = if fault.is_read_only { (2, "write to a read-only page") } else { (1, "page not present") };
    // The hardware reports only the page.
    let address = fault.address & !(crate::memory::PAGE - 1);
    let event = FaultEvent { kind: 0, agent, address, reasons };
    let mut handlers = HANDLERS.lock().unwrap().clone();
    handlers.retain(|&(handler, _)| is_told(handler as *const _));
    let takers = handlers.iter().filter(|(handler, data)| handler(&event, *data) == SUCCESS).count();
    if takers == 0 || SETTINGS.abort_on_fault {
        crate::stop(format!("Memory access fault by GPU node-{} on address {address:#x}: {reason}", agent.0 - 1));
    }
}
