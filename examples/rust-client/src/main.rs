//! A Rust program worth recording: it calls HIP through the global offset table, with no PLT to intercept.

use hip_runtime_sys::{
    hipError_t, hipFree, hipMalloc, hipMemcpy, hipMemcpyKind, hipMemsetD32Async, hipStreamCreate, hipStreamDestroy,
    hipStreamSynchronize,
};
use std::ptr::null_mut;

fn check(status: hipError_t) {
    assert_eq!(status, hipError_t::hipSuccess);
}

fn main() {
    let mut numbers: Vec<i32> = (0..32).collect();
    let bytes = size_of_val(numbers.as_slice());
    let (mut device, mut stream) = (null_mut(), null_mut());
    // SAFETY: each copy and fill stays inside the two buffers, which outlive it.
    unsafe {
        check(hipStreamCreate(&mut stream));
        check(hipMalloc(&mut device, bytes));
        check(hipMemcpy(device, numbers.as_ptr().cast(), bytes, hipMemcpyKind::hipMemcpyHostToDevice));
        check(hipMemsetD32Async(device.byte_add(bytes / 2), -1, 8, stream));
        check(hipStreamSynchronize(stream));
        check(hipMemcpy(numbers.as_mut_ptr().cast(), device, bytes, hipMemcpyKind::hipMemcpyDeviceToHost));
        check(hipFree(device));
        check(hipStreamDestroy(stream));
    }
    println!("{numbers:?}");
}
