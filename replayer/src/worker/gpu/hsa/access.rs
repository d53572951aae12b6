//! Hears which GPUs HIP lets at which memory. Its rules for peers and pools differ by release, so none is repeated here.

use super::interface::{Agent, Permission, SUCCESS, hsa_amd_agents_allow_access, hsa_amd_vmem_set_access};
use std::ops::Range;
use std::sync::Mutex;

const READ_WRITE: u32 = 3;

static GRANTS: Mutex<Vec<(Range<u64>, Agent)>> = Mutex::new(Vec::new());

/// The addresses that HIP has opened to an agent since the last time.
pub fn take_grants() -> Vec<(Range<u64>, Agent)> {
    std::mem::take(&mut GRANTS.lock().expect("a panic ends the worker"))
}

fn note(range: Range<u64>, agents: impl Iterator<Item = Agent>) {
    GRANTS.lock().expect("a panic ends the worker").extend(agents.map(|agent| (range.clone(), agent)));
}

pub(super) unsafe extern "C" fn allow(count: u32, agents: *const u64, flags: usize, address: u64) -> u32 {
    // SAFETY: these are HIP's own arguments, and the list was read with success.
    unsafe {
        let status = hsa_amd_agents_allow_access(count, agents, flags, address);
        if status == SUCCESS {
            note(address..address + 1, (0..count as usize).map(|index| Agent(*agents.add(index))));
        }
        status
    }
}

pub(super) unsafe extern "C" fn set(address: u64, size: u64, list: *const Permission, count: usize) -> u32 {
    // SAFETY: as in `allow`.
    unsafe {
        let status = hsa_amd_vmem_set_access(address, size, list, count);
        if status == SUCCESS {
            let granted = (0..count).map(|index| &*list.add(index)).filter(|entry| entry.flags == READ_WRITE);
            note(address..address + size, granted.map(|entry| entry.agent));
        }
        status
    }
}

/// Opens an allocation to these agents, where the machine allows it.
pub fn open_allocation(start: u64, agents: &[Agent]) {
    // SAFETY: the list is as long as its count, and the runtime checks the address.
    unsafe { hsa_amd_agents_allow_access(agents.len() as u32, agents.as_ptr().cast(), 0, start) };
}

/// The same for a mapping of virtual memory.
pub fn open_mapping(range: &Range<u64>, agent: Agent) {
    // SAFETY: as in `open_allocation`.
    unsafe {
        hsa_amd_vmem_set_access(range.start, range.end - range.start, &Permission { flags: READ_WRITE, agent }, 1)
    };
}
