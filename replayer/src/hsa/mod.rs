//! The HSA runtime under HIP. Some things that a replay must know or choose are not in HIP's interface, so the worker
//! stands between the two libraries for a few calls. All but `mmap` are of HSA's public interface.

pub mod access;
pub mod faults;
mod imports;
pub mod own_memory;
pub mod steering;

use crate::board::Progress;
use std::sync::LazyLock;

const SUCCESS: u32 = 0;
const ERROR: u32 = 0x1000;

/// Declares functions of the HSA runtime. Each gives an error where that lacks it.
macro_rules! functions {
    ($($name:ident($($param:ident: $ty:ty),*);)*) => {$(
        #[allow(clippy::too_many_arguments)]
        unsafe fn $name($($param: $ty),*) -> u32 {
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
    hsa_queue_create(agent: u64, size: u32, kind: u32, on_error: Option<faults::OnQueueError>, data: usize,
        private_size: u32, group_size: u32, queue: usize);
    hsa_amd_register_system_event_handler(handler: faults::OnEvent, data: usize);
    hsa_amd_agents_allow_access(count: u32, agents: *const u64, flags: usize, address: u64);
    hsa_amd_vmem_set_access(address: u64, size: u64, grants: *const access::Permission, count: usize);
    hsa_amd_memory_pool_allocate(pool: u64, size: u64, flags: u32, address: *mut u64);
    hsa_amd_memory_pool_get_info(pool: u64, attribute: u32, answer: *mut u32);
    hsa_amd_memory_fill(address: u64, value: u32, count: u64);
    hsa_amd_pointer_info(address: u64, info: *mut own_memory::PointerInfo, allocate: usize, count: usize, agents: usize);
}

/// After HIP is loaded, and before it starts. Returns false if this HIP does not link its HSA runtime.
pub fn stand_between(progress: &'static Progress, fill: u8) -> bool {
    faults::report_to(progress);
    own_memory::fill_with(fill);
    let mapping = [("mmap", steering::mmap as *const ()), ("mmap64", steering::mmap as _)];
    // The kernel driver's library is a part of the runtime in some builds.
    for library in [c"hipInit", c"hsa_init", c"hsaKmtAllocMemory"] {
        imports::redirect(library, &mapping);
    }
    let hooks = [
        ("hsa_init", faults::init as *const ()),
        ("hsa_queue_create", faults::create_queue as _),
        ("hsa_amd_agents_allow_access", access::allow as _),
        ("hsa_amd_vmem_set_access", access::set as _),
        ("hsa_amd_memory_pool_allocate", own_memory::allocate as _),
    ];
    imports::redirect(c"hipInit", &hooks).is_some_and(|count| count > 0)
}
