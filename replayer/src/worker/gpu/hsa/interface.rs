//! The few functions and types of HSA's public interface that a worker uses.

use std::sync::LazyLock;

pub const SUCCESS: u32 = 0;
pub const ERROR: u32 = 0x1000;

#[repr(C)]
pub struct SystemEvent {
    pub kind: u32,
    pub agent: u64,
    pub address: u64,
}

pub type OnEvent = extern "C" fn(&SystemEvent, usize) -> u32;
pub type OnAgent = unsafe extern "C" fn(u64, usize) -> u32;
pub type OnQueueError = unsafe extern "C" fn(u32, usize, usize);

/// A GPU, as HSA knows it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Agent(pub u64);

#[repr(C)]
pub struct Permission {
    pub flags: u32,
    pub agent: Agent,
}

/// The start of an `hsa_amd_pointer_info_t`.
#[derive(Default)]
#[repr(C)]
pub struct PointerInfo {
    pub size: u32,
    pub kind: u32,
    pub start: u64,
    pub on_host: u64,
    pub len: u64,
    pub rest: [u64; 3],
}

/// Declares functions of the HSA runtime. Each gives an error where that lacks it.
macro_rules! functions {
    ($($name:ident($($param:ident: $ty:ty),*);)*) => {$(
        #[allow(clippy::too_many_arguments)]
        pub unsafe fn $name($($param: $ty),*) -> u32 {
            static FOUND: LazyLock<Option<unsafe extern "C" fn($($ty),*) -> u32>> = LazyLock::new(|| {
                // SAFETY: this is its signature in HSA's headers.
                Some(*unsafe { libloading::os::unix::Library::this().get(stringify!($name).as_bytes()) }.ok()?)
            });
            // SAFETY: the caller vouches for the arguments.
            FOUND.map_or(ERROR, |function| unsafe { function($($param),*) })
        }
    )*};
}

functions! {
    hsa_init();
    hsa_iterate_agents(visit: OnAgent, data: usize);
    hsa_agent_get_info(agent: u64, attribute: u32, answer: *mut u32);
    hsa_queue_create(agent: u64, size: u32, kind: u32, on_error: Option<OnQueueError>, data: usize,
        private_size: u32, group_size: u32, queue: usize);
    hsa_amd_register_system_event_handler(handler: OnEvent, data: usize);
    hsa_amd_agents_allow_access(count: u32, agents: *const u64, flags: usize, address: u64);
    hsa_amd_vmem_set_access(address: u64, size: u64, grants: *const Permission, count: usize);
    hsa_amd_memory_pool_allocate(pool: u64, size: u64, flags: u32, address: *mut u64);
    hsa_amd_memory_pool_get_info(pool: u64, attribute: u32, answer: *mut u32);
    hsa_amd_memory_fill(address: u64, value: u32, count: u64);
    hsa_amd_pointer_info(address: u64, info: *mut PointerInfo, allocate: usize, count: usize, agents: usize);
}
