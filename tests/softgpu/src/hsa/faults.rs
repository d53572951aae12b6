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

/// Aborts, as ROCr does, unless a handler takes the fault.
pub fn report(agent: Agent, fault: Fault) {
    let (reasons, reason) = if fault.read_only { (2, "write to a read-only page") } else { (1, "page not present") };
    // The hardware reports only the page.
    let address = fault.address & !(crate::memory::PAGE - 1);
    let event = FaultEvent { kind: 0, agent, address, reasons };
    let handlers = if SETTINGS.abort_on_fault { Vec::new() } else { HANDLERS.lock().unwrap().clone() };
    if handlers.iter().filter(|(handler, data)| handler(&event, *data) == SUCCESS).count() == 0 {
        crate::stop(format!("Memory access fault by GPU node-{} on address {address:#x}: {reason}", agent.0 - 1));
    }
}
