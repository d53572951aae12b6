// Kernels that go wrong.
#include "check.h"

#include <cassert>

static void expect_fault(int *address) {
    add<<<1, 1>>>(address, 1);
    GIVES(hipErrorIllegalAddress, hipDeviceSynchronize());
}

CASE(null) { expect_fault(nullptr); }

CASE(pageable) { expect_fault(new int); }

CASE(freed) {
    int *freed = on_device<int>(1), *keeps_the_block = on_device<int>(1);
    add<<<1, 1>>>(keeps_the_block, 1);
    OK(hipFree(freed));
    expect_fault(freed);
}

CASE(freed_pinned) {
    int *freed = pinned<int>(1);
    add<<<1, 1>>>(freed, 1);
    OK(hipHostFree(freed));
    expect_fault(freed);
}

CASE(unregistered) {
    int *value = new int;
    OK(hipHostRegister(value, sizeof(int), 0));
    add<<<1, 1>>>(value, 1);
    finish();
    OK(hipHostUnregister(value));
    expect_fault(value);
}

CASE(only_past_the_block) {
    constexpr uintptr_t BLOCK = 2 << 20;
    int *end = (int *)(((uintptr_t)on_device<int>(1) | (BLOCK - 1)) + 1);
    add<<<1, 1>>>(end - 1, 1);
    finish();
    expect_fault(end);
}

__global__ void index_local_array(int index, int *out) {
    volatile int local[100];
    *out = local[index];
}

CASE(past_scratch_memory) {
    index_local_array<<<1, 1>>>(99, on_device<int>(1));
    finish();
    index_local_array<<<1, 1>>>(100'000, on_device<int>(1));
    GIVES(hipErrorIllegalAddress, hipDeviceSynchronize());
}

__global__ void trap() { __builtin_trap(); }

CASE(trap) {
    trap<<<1, 1>>>();
    GIVES(hipErrorLaunchFailure, hipDeviceSynchronize());
}

__global__ void assert_small(int limit) { assert(threadIdx.x < limit); }

CASE(failed_assert) {
    assert_small<<<1, 8>>>(8);
    finish();
    assert_small<<<1, 8>>>(7);
    GIVES(hipErrorLaunchFailure, hipDeviceSynchronize());
}

#ifdef UNKNOWN_INSTRUCTION
// An export, which only graphics shaders use.
__global__ void draw() { asm volatile("exp mrt0 off, off, off, off"); }

CASE(unknown_instruction) {
    draw<<<1, 1>>>();
    finish();
}
#endif
