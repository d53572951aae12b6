//! The HSA runtime under HIP. Some things that a replay must know or choose are not in HIP's interface, so the worker
//! stands between the two libraries for a few calls. All but `mmap` are of HSA's public interface.

pub mod access;
pub mod agents;
pub mod faults;
pub mod imports;
pub mod interface;
pub mod own_memory;
pub mod steering;

use crate::protocol::board::Progress;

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
