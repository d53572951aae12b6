//! Records the address of a GPU's memory fault, which HIP keeps to itself.
//!
//! The HSA runtime shows each event to all its handlers, in the order of their registration, and aborts unless one
//! takes it. Ours is registered as the runtime starts, so it has sent the fault before HIP knows of it. It takes none.

use crate::loaded::Object;
use crate::patch::{Patch, Patcher, keep};
use crate::thread::with_thread;
use anyhow::Result;
use hiptape_channel::Notice;
use hiptape_formats::api::Memory;
use hiptape_formats::trace::Circumstance;
use std::arch::naked_asm;
use std::cell::Cell;
use std::mem::transmute;

const SUCCESS: u32 = 0;
const ERROR: u32 = 0x1000;
const MEMORY_FAULT_EVENT: u32 = 0;
const AGENT_INFO_BDFID: u32 = 0xa006;
const AGENT_INFO_DOMAIN: u32 = 0xa00f;

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct Event {
    kind: u32,
    agent: u64,
    address: u64,
    reasons: u32,
}

type Init = extern "C-unwind" fn() -> u32;
type Register = extern "C" fn(extern "C" fn(*const Event, &Runtime) -> u32, &'static Runtime) -> u32;
type AgentInfo = extern "C" fn(u64, u32, &mut u32) -> u32;

/// One loaded copy of the HSA runtime.
#[repr(C)]
struct Runtime {
    init: Init,
    register: Register,
    agent_info: AgentInfo,
}

const FUNCTIONS: [&str; 3] = ["hsa_init", "hsa_amd_register_system_event_handler", "hsa_agent_get_info"];

pub fn is_runtime(object: &Object) -> bool {
    FUNCTIONS.iter().all(|name| object.export(name).is_some())
}

pub fn hook(object: &Object) -> Result<Patch> {
    let [init, register, agent_info] = FUNCTIONS.map(|name| object.export(name).expect("it is a runtime").code);
    let mut patcher = Patcher::new(init.start, 2)?;
    // SAFETY: these are the signatures in HSA's headers, and the trampoline has that of `hsa_init`.
    let runtime = unsafe {
        Runtime {
            init: transmute::<u64, Init>(patcher.next_trampoline()),
            register: transmute::<u64, Register>(register.start),
            agent_info: transmute::<u64, AgentInfo>(agent_info.start),
        }
    };
    patcher.add(&init, entry as *const () as u64, std::ptr::from_ref(keep(runtime)) as u64)?;
    // Without it, code that we cannot read becomes a gap when it is used.
    crate::symbols::hook_reader(object, &mut patcher);
    patcher.commit()
}

/// Takes the [`Runtime`] in r11.
#[unsafe(naked)]
unsafe extern "C-unwind" fn entry() {
    naked_asm!("endbr64", "mov rdi, r11", "jmp {on_init}", on_init = sym on_init)
}

/// The runtime forgets its handlers when it is shut down, so each start registers ours.
extern "C-unwind" fn on_init(runtime: &'static Runtime) -> u32 {
    let status = (runtime.init)();
    if status == SUCCESS {
        (runtime.register)(on_event, runtime);
    }
    status
}

extern "C" fn on_event(event: *const Event, runtime: &Runtime) -> u32 {
    thread_local! {
        /// A runtime that was started several times has this handler as often.
        static LAST: Cell<Option<Event>> = const { Cell::new(None) };
    }
    // SAFETY: every event starts with its kind, and the rest is read only if it is a fault.
    let fault = unsafe { ((*event).kind == MEMORY_FAULT_EVENT).then(|| *event) };
    if let Some(Event { agent, address, reasons, .. }) = fault.filter(|_| LAST.replace(fault) != fault) {
        with_thread(|thread| {
            let (time, pci) = (thread.outbox.clock.ticks(), runtime.pci(agent));
            if thread.live().read(address, 1).is_some() {
                thread.outbox.circumstance(Circumstance::HostPage { address });
            }
            thread.outbox.sender.notice(&Notice::Fault { time, address, reasons, pci });
        });
    }
    ERROR
}

impl Runtime {
    /// As [`hiptape_formats::trace::Device`] has it.
    fn pci(&self, agent: u64) -> Option<String> {
        let ask = |attribute| {
            let mut answer = 0;
            ((self.agent_info)(agent, attribute, &mut answer) == SUCCESS).then_some(answer)
        };
        let (domain, location) = (ask(AGENT_INFO_DOMAIN)?, ask(AGENT_INFO_BDFID)?);
        Some(format!("{domain:04x}:{:02x}:{:02x}", location >> 8 & 0xff, location >> 3 & 0x1f))
    }
}
