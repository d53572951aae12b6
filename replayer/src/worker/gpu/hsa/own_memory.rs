//! The device memory that ROCm allocates by itself: for arrays, for the heap of kernels, and for code.

use super::interface::{
    PointerInfo, SUCCESS, hsa_amd_memory_fill, hsa_amd_memory_pool_allocate, hsa_amd_memory_pool_get_info,
    hsa_amd_pointer_info,
};
use super::steering;
use crate::worker::memory::addresses::Kept;
use hiptape_formats::ranges::Ranges;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

const POOL_INFO_LOCATION: u32 = 17;
const LOCATION_GPU: u32 = 1;
const POINTER_TYPE_HSA: u32 = 1;

static FILL: AtomicU8 = AtomicU8::new(0);
static ALLOCATED_BY_HIP: LazyLock<Mutex<Ranges>> = LazyLock::new(Mutex::default);

pub(super) fn fill_with(byte: u8) {
    FILL.store(byte, Relaxed);
}

/// Fills what HIP allocates for itself like any new memory, so that bytes of it that nothing wrote can be told.
pub(super) unsafe extern "C" fn allocate(pool: u64, size: u64, flags: u32, address: *mut u64) -> u32 {
    // SAFETY: these are HIP's own arguments, and the fill stays within what was allocated.
    unsafe {
        let (status, mut location) = (hsa_amd_memory_pool_allocate(pool, size, flags, address), 0);
        if status == SUCCESS && !steering::is_for_program() {
            hsa_amd_memory_pool_get_info(pool, POOL_INFO_LOCATION, &mut location);
        }
        if location == LOCATION_GPU {
            hsa_amd_memory_fill(*address, u32::from_ne_bytes([FILL.load(Relaxed); 4]), size / 4);
            ALLOCATED_BY_HIP.lock().expect("a panic ends the worker").insert(*address..*address + size);
        }
        status
    }
}

pub fn kept_at(address: u64) -> Option<Kept> {
    if ALLOCATED_BY_HIP.lock().expect("a panic ends the worker").find(address).is_some() {
        return Some(Kept::Heap);
    }
    let mut info = PointerInfo { size: size_of::<PointerInfo>() as u32, ..PointerInfo::default() };
    // SAFETY: the runtime fills in no more than `size` says, and takes any address.
    let status = unsafe { hsa_amd_pointer_info(address, &mut info, 0, 0, 0) };
    (status == SUCCESS && info.kind == POINTER_TYPE_HSA).then(|| Kept::Code(info.start..info.start + info.len))
}
