//! Memory pools, and allocation from them.

use super::agents::{Agent, devices_of};
use super::*;
use crate::memory::heap::{BLOCK, HEAP, Storage};
use crate::memory::{PAGE, page_table};
use crate::{device::code_around, settings::SETTINGS};

const KERNARG: u64 = 1;
const FINE: u64 = 2;
const COARSE: u64 = 4;
const GROUP: u64 = 0;

/// The owner's handle, above a byte of global flags.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pool(pub u64);

impl Pool {
    pub fn owner(self) -> Agent {
        Agent(self.0 >> 8)
    }

    fn flags(self) -> u64 {
        self.0 & 0xff
    }

    fn size(self) -> u64 {
        match self.owner().device() {
            _ if self.flags() == GROUP => hiptape_emulator::LDS_BYTES.into(),
            Some(_) => SETTINGS.memory_bytes,
            // SAFETY: sysconf has no preconditions.
            None => PAGE * unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as u64,
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_agent_iterate_memory_pools(agent: Agent, visit: Visitor, data: usize) -> Status {
    let kinds = if agent == Agent::CPU { [FINE, FINE | KERNARG, COARSE] } else { [COARSE, FINE, GROUP] };
    iterate(kinds.into_iter().map(|flags| agent.0 << 8 | flags), visit, data)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_pool_get_info(pool: Pool, attribute: u32, answer: Answer) -> Status {
    let on_host = pool.owner() == Agent::CPU;
    match attribute {
        0 => answer.is(if pool.flags() == GROUP { 3u32 } else { 0 }), // SEGMENT
        1 => answer.is(pool.flags() as u32),                          // GLOBAL_FLAGS
        2 | 16 => answer.is(pool.size()),                             // SIZE, ALLOC_MAX_SIZE
        5 => answer.is(pool.flags() != GROUP),                        // RUNTIME_ALLOC_ALLOWED
        6 | 7 => answer.is(PAGE),                                     // RUNTIME_ALLOC_GRANULE, _ALIGNMENT
        15 => answer.is(on_host),                                     // ACCESSIBLE_BY_ALL
        17 => answer.is(u32::from(!on_host)),                         // LOCATION
        18 => answer.is(if on_host { PAGE } else { BLOCK }),          // RUNTIME_ALLOC_REC_GRANULE
        _ => unknown("pool", attribute),
    }
}

#[repr(C)]
struct Link {
    latencies_and_bandwidths: [u32; 4],
    atomics: [bool; 2],
    coherent: bool,
    kind: u32,
    numa_distance: u32,
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_agent_memory_pool_get_info(agent: Agent, pool: Pool, attribute: u32, answer: Answer) -> Status {
    const NEVER: u32 = 0;
    const BY_DEFAULT: u32 = 1;
    const ON_REQUEST: u32 = 2;
    const PCIE: u32 = 2;
    let own = agent == pool.owner();
    match attribute {
        0 if own => answer.is(BY_DEFAULT),
        // HIP tells from this answer whether there is a large BAR.
        0 if (agent == Agent::CPU && !SETTINGS.large_bar) || pool.flags() == GROUP => answer.is(NEVER),
        0 => answer.is(ON_REQUEST),
        1 => answer.is(u32::from(!own)), // NUM_LINK_HOPS
        // Device printf needs the atomics.
        2 => answer.is(Link {
            latencies_and_bandwidths: [0; 4],
            atomics: [true; 2],
            coherent: false,
            kind: PCIE,
            numa_distance: 20,
        }),
        _ => unknown("link", attribute),
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_pool_allocate(pool: Pool, size: u64, _flags: u32, address: &mut u64) -> Status {
    if size == 0 {
        return INVALID_ARGUMENT;
    }
    if size > pool.size() || pool.flags() == GROUP {
        return INVALID_ALLOCATION;
    }
    let mut heap = HEAP.lock().unwrap();
    let allocated = match pool.owner().device() {
        Some(device) => heap.allocate_device(pool.0, device, size),
        None => heap.allocate_host(pool.0, size),
    };
    give(address, allocated, OUT_OF_RESOURCES)
}

#[unsafe(no_mangle)]
pub extern "C" fn hsa_amd_memory_pool_free(address: u64) -> Status {
    if address == 0 || HEAP.lock().unwrap().free(address) { SUCCESS } else { INVALID_ALLOCATION }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_agents_allow_access(count: u32, agents: Array<Agent>, _flags: usize, address: u64) -> Status {
    let heap = HEAP.lock().unwrap();
    let Some((start, allocation)) = heap.find(address) else { return INVALID_ARGUMENT };
    page_table::allow(start, allocation.size, devices_of(agents.take(count as usize)).read_write());
    SUCCESS
}

#[repr(C)]
pub struct PointerInfo {
    size: u32,
    pub kind: u32,
    pub device_address: u64,
    pub host_address: u64,
    pub bytes: u64,
    user_data: u64,
    pub owner: Agent,
    global_flags: u32,
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_pointer_info(
    address: u64,
    info: &mut PointerInfo,
    _allocate: usize,
    accessible_count: Option<&mut u32>,
    _accessible: usize,
) -> Status {
    if accessible_count.is_some() {
        crate::stop("hsa_amd_pointer_info cannot list agents");
    }
    (info.kind, info.device_address, info.host_address, info.bytes, info.user_data) = (0, 0, 0, 0, 0);
    (info.owner, info.global_flags) = (Agent(0), 0);
    if let Some((start, allocation)) = HEAP.lock().unwrap().find(address) {
        (info.kind, info.host_address) = match allocation.storage {
            Storage::Host(ref pages) => (1, pages.address()),
            Storage::Device(_) => (1, 0),
            Storage::Attached(_) => (4, 0),
        };
        (info.device_address, info.bytes) = (start, allocation.size);
        (info.owner, info.global_flags) = (Pool(allocation.pool).owner(), Pool(allocation.pool).flags() as u32);
        return SUCCESS;
    }
    if let Some((code, device)) = code_around(address) {
        (info.kind, info.owner, info.global_flags) = (1, Agent::gpu(device), COARSE as u32);
        (info.device_address, info.bytes) = (code.extent.start, code.extent.end - code.extent.start);
    }
    pinning::describe(address, info);
    virtual_memory::describe(address, info);
    SUCCESS
}
