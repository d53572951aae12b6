//! The statuses of HIP that mean more than that a call failed.

pub const OUT_OF_MEMORY: u64 = 2;
pub const NOT_READY: u64 = 600;
pub const ILLEGAL_ADDRESS: u64 = 700;
pub const LAUNCH_FAILURE: u64 = 719;
pub const CAPTURE_INVALIDATED: u64 = 901;
pub const CAPTURE_UNJOINED: u64 = 904;

/// The statuses by which HIP reports that a kernel failed. Each later call returns the same.
pub fn is_gpu_fault(status: u64) -> bool {
    matches!(status, 700 | 702 | 710 | 714..=719)
}
