/* Tells hiptape which tensors an allocator cuts out of its pools. For C and C++. It needs nothing linked, and does
 * nothing unless the program is being recorded. docs/tensors.md has an example. */
#ifndef HIPTAPE_TENSORS_H
#define HIPTAPE_TENSORS_H
#include <stdint.h>

/* `size` bytes at `address`, inside one allocation of HIP's, are a tensor. Its `type` ("f32", "bf16", "i64"), its
 * `shape` of `rank` sides, and the operator `op` that made it may each be null. */
#define hiptapeTensorAllocated(address, size, type, shape, rank, op) \
  HIPTAPE_TELL_("allocated", (const void*, uint64_t, const char*, const int64_t*, uint64_t, const char*), \
                (address, size, type, shape, rank, op))

/* The tensor that starts at `address` is back in the pool. To use its bytes now is a mistake. */
#define hiptapeTensorFreed(address) HIPTAPE_TELL_("freed", (const void*), (address))

/* The bytes of the tensor that started at `address` may be used from now on without being announced. */
#define hiptapeTensorReleased(address) HIPTAPE_TELL_("released", (const void*), (address))

#if defined(__x86_64__) && defined(__linux__)
/* A weak declaration in C would be null for good in a program that is not position-independent. */
#define HIPTAPE_TELL_(event, types, arguments) \
  do { \
    void(*hiptape_recorder_) types; \
    __asm__(".weak hiptape_on_tensor_" event "\n\tmovq hiptape_on_tensor_" event "@GOTPCREL(%%rip), %0" \
            : "=r"(hiptape_recorder_)); \
    if (hiptape_recorder_) hiptape_recorder_ arguments; \
  } while (0)
#else
#define HIPTAPE_TELL_(event, types, arguments) ((void)0)
#endif
#endif
