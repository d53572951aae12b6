// What threads do together: LDS, barriers, atomics, votes, shuffles, buffers and matrix products.
#include "seeded.h"

constexpr int THREADS = 200;

template <class T> __global__ void reverse(T *values) {
    __shared__ T fixed[THREADS];
    extern __shared__ uint4 dynamic[];
    int own = threadIdx.x, opposite = THREADS - 1 - own;
    fixed[own] = values[own];
    __syncthreads();
    // A pointer that may be to either kind of memory is a flat one.
    T *volatile anywhere = (T *)dynamic;
    anywhere[own] = fixed[opposite];
    __syncthreads();
    values[opposite] = ((T *)dynamic)[opposite];
}

template <class T> void reverses() {
    std::vector<u8> bytes = many<u8>(THREADS * sizeof(T));
    std::vector<T> values((T *)bytes.data(), (T *)bytes.data() + THREADS);
    T *on_gpu = upload(values);
    reverse<<<1, THREADS, bytes.size()>>>(on_gpu);
    compare_arrays(__PRETTY_FUNCTION__, download(on_gpu, THREADS), {values.rbegin(), values.rend()});
}

struct [[gnu::packed]] Unaligned {
    u8 first;
    u64 second, third, fourth;
};

CASE(shared_memory) {
    reverses<i8>(), reverses<i16>(), reverses<u32>(), reverses<uint2>(), reverses<u64>(), reverses<uint4>();
    reverses<std::array<u32, 3>>(), reverses<Unaligned>();
}

// Each thread folds its value into one cell in LDS and one in global memory, and keeps what it found there.
template <class T, class F> __global__ void fold(F atomic, const T *values, T *cells, T *found) {
    __shared__ T cell;
    if (threadIdx.x == 0) cell = cells[1];
    __syncthreads();
    found[threadIdx.x] = atomic(&cells[0], values[threadIdx.x]);
    found[THREADS + threadIdx.x] = atomic(&cell, values[threadIdx.x]);
    __syncthreads();
    if (threadIdx.x == 0) cells[1] = cell;
}

// Whatever the order, the values that the threads found and left form one chain from the first value to the last.
template <class T, class OnGpu, class OnCpu> void folds(const char *name, OnGpu atomic, OnCpu next) {
    std::vector<T> values = many<T>(THREADS);
    if constexpr (is_float<T>)
        for (T &value : values) value = i8(to_bits(value));
    T first = 77, *cells = upload(std::vector<T>(2, first)), *found = on_device<T>(2 * THREADS);
    fold<<<1, THREADS>>>(atomic, upload(values), cells, found);
    for (int space : {0, 1}) {
        std::vector<T> before = download(found + space * THREADS, THREADS), after{first};
        for (int i = 0; i < THREADS; i++) after.push_back(next(before[i], values[i]));
        before.push_back(download(cells, 2)[space]);
        std::sort(before.begin(), before.end());
        std::sort(after.begin(), after.end());
        compare_arrays(name, before, after);
    }
}

#define FOLDS(T, atomic, ...) \
    folds<T>(#atomic " in " #T, [] __device__(T * cell, T a) { return atomic(cell, a); }, \
             [](T old, T a) { return T(__VA_ARGS__); })

template <class T> __device__ T swap_if_odd(T *cell, T a) { return atomicCAS(cell, a & 1 ? 77 : 78, a); }

CASE(atomics) {
    using ull = unsigned long long;
    using sll = long long;
    FOLDS(u32, atomicAdd, old + a), FOLDS(ull, atomicAdd, old + a), FOLDS(u32, atomicSub, old - a);
    FOLDS(f32, atomicAdd, old + a), FOLDS(f64, atomicAdd, old + a), FOLDS(f32, unsafeAtomicAdd, old + a);
    FOLDS(i32, atomicMin, std::min(old, a)), FOLDS(u32, atomicMin, std::min(old, a));
    FOLDS(i32, atomicMax, std::max(old, a)), FOLDS(u32, atomicMax, std::max(old, a));
    FOLDS(sll, atomicMin, std::min(old, a)), FOLDS(ull, atomicMin, std::min(old, a));
    FOLDS(sll, atomicMax, std::max(old, a)), FOLDS(ull, atomicMax, std::max(old, a));
    FOLDS(f32, atomicMin, std::min(old, a)), FOLDS(f64, atomicMax, std::max(old, a));
    FOLDS(u32, atomicAnd, old & a), FOLDS(u32, atomicOr, old | a), FOLDS(u32, atomicXor, old ^ a);
    FOLDS(ull, atomicAnd, old & a), FOLDS(ull, atomicOr, old | a), FOLDS(ull, atomicXor, old ^ a);
    FOLDS(u32, atomicExch, a), FOLDS(ull, atomicExch, a);
    FOLDS(u32, atomicInc, old >= a ? 0 : old + 1), FOLDS(u32, atomicDec, old == 0 || old > a ? a : old - 1);
    FOLDS(u32, swap_if_odd, old == (a & 1 ? 77 : 78) ? a : old);
    FOLDS(ull, swap_if_odd, old == (a & 1 ? 77 : 78) ? a : old);
}


// What follows is gfx11's alone. instinct.hip has the same for the others.
#ifndef INSTINCT
#define DPP(control, rows, banks, zero) __builtin_amdgcn_update_dpp(7u, a, control, rows, banks, zero)

static u32 odd_lanes(const u32 *values) {
    u32 mask = 0;
    for (int lane = 0; lane < 32; lane++) mask |= (values[lane] & 1) << lane;
    return mask;
}

CASE(lanes) {
    constexpr int WAVE = 32;
    constexpr u32 ALL = ~0u, SOME = 0xf6f6f6f4;
    LANES(ALL, __shfl(a, lane * 7), v[lane * 7 % 32]);
    LANES(ALL, __shfl_down(a, 3, 8), v[lane % 8 < 5 ? lane + 3 : lane]);
    LANES(SOME, __ballot(a & 1), odd_lanes(v) & SOME);
    LANES(SOME, __builtin_amdgcn_mbcnt_lo(a, 1), 1 + std::popcount(v[lane] & ((1u << lane) - 1)));
    LANES(SOME, __builtin_amdgcn_readfirstlane(a), v[2]);
    LANES(ALL, __builtin_amdgcn_readlane(a, 19), v[19]);
    LANES(SOME, __builtin_amdgcn_ds_bpermute(4 * (lane ^ 3), a), SOME >> (lane ^ 3) & 1 ? v[lane ^ 3] : 0);
    LANES(ALL, __builtin_amdgcn_ds_permute(4 * (lane + 5), a), v[(lane + 27) % 32]);
    LANES(ALL, __builtin_amdgcn_ds_swizzle(a, 0x801b), v[lane ^ 3]);
    LANES(ALL, __builtin_amdgcn_ds_swizzle(a, 0x1e | 8 << 5 | 16 << 10), v[(lane & 0x1e | 8) ^ 16]);
    LANES(ALL, __builtin_amdgcn_permlane16(7, a, 0x89abcdef, 0x01234567, false, false), v[lane ^ 15]);
    LANES(ALL, __builtin_amdgcn_permlanex16(7, a, 0x76543210, 0xfedcba98, false, false), v[lane ^ 16]);
    LANES(ALL, __builtin_amdgcn_mov_dpp8(a, 001234567), v[lane ^ 7]);
    LANES(ALL, DPP(0xb1, 15, 15, false), v[lane ^ 1]);
    LANES(SOME, DPP(0xb1, 15, 15, false), SOME >> (lane ^ 1) & 1 ? v[lane ^ 1] : 7);
    LANES(ALL, DPP(0x102, 15, 15, true), lane % 16 < 14 ? v[lane + 2] : 0);
    LANES(ALL, DPP(0x113, 15, 15, false), lane % 16 >= 3 ? v[lane - 3] : 7);
    LANES(ALL, a * 3 + DPP(0x121, 15, 15, true), v[lane] * 3 + v[lane & 16 | (lane + 15) % 16]);
    LANES(ALL, DPP(0x140, 2, 5, true), lane >= 16 && lane / 4 % 2 == 0 ? v[lane ^ 15] : 7);
    LANES(ALL, DPP(0x141, 15, 15, true), v[lane ^ 7]);
    LANES(ALL, DPP(0x155, 15, 15, true), v[lane & 16 | 5]);
    LANES(ALL, DPP(0x166, 15, 15, true), v[lane ^ 6]);
}

using Four = u32 __attribute__((ext_vector_type(4)));

__global__ void through_buffers(u32 *from, u32 *to, int from_bytes, int to_bytes) {
    constexpr int RAW_BOUNDS = 0x31004000;
    auto source = __builtin_amdgcn_make_buffer_rsrc(from, 0, from_bytes, RAW_BOUNDS);
    auto target = __builtin_amdgcn_make_buffer_rsrc(to, 0, to_bytes, RAW_BOUNDS);
    Four values = __builtin_amdgcn_raw_buffer_load_b128(source, 16 * threadIdx.x, 0, 0);
    __builtin_amdgcn_raw_buffer_store_b128(values, target, 16 * threadIdx.x, 0, 0);
}

CASE(buffers) {
    std::vector<u32> from = many<u32>(128), to = many<u32>(128);
    u32 *on_gpu = upload(to);
    through_buffers<<<1, 32>>>(upload(from), on_gpu, 50 * 4, 101 * 4);
    for (int i = 0; i < 101; i++) to[i] = i < 50 ? from[i] : 0;
    compare_arrays("a buffer's bounds", download(on_gpu, 128), to);
}

// A is stored by rows and B by columns. `sums` goes in and comes out by rows.
__global__ void multiply(const i8 *a, const i8 *b, i32 *sums) {
    int lane = threadIdx.x, line = lane % 16;
    Vector<f16, 16> half_a, half_b, half_sums = 0;
    Vector<f32, 8> float_sums;
    Vector<i32, 8> integer_sums;
    for (int k = 0; k < 16; k++) half_a[k] = a[16 * line + k], half_b[k] = b[16 * line + k];
    for (int i = 0; i < 8; i++) half_sums[2 * i + 1] = float_sums[i] = integer_sums[i] = sums[32 * i + lane];
    float_sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(half_a, half_b, float_sums);
    half_sums = __builtin_amdgcn_wmma_f16_16x16x16_f16_w32(half_a, half_b, half_sums, true);
    auto bytes_a = ((Vector<i32, 4> *)a)[line], bytes_b = ((Vector<i32, 4> *)b)[line];
    integer_sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, bytes_a, true, bytes_b, integer_sums, false);
    for (int i = 0; i < 8; i++) {
        sums[32 * i + lane] = integer_sums[i];
        sums[256 + 32 * i + lane] = float_sums[i];
        sums[512 + 32 * i + lane] = half_sums[2 * i + 1];
    }
}

CASE(matrices) {
    std::vector<i8> a(256), b(256);
    std::vector<i32> sums(3 * 256);
    for (int i = 0; i < 256; i++) a[i] = next_random() % 15 - 7, b[i] = next_random() % 15 - 7, sums[i] = any<i8>();
    i32 *on_gpu = upload(sums);
    multiply<<<1, 32>>>(upload(a), upload(b), on_gpu);
    for (int i = 0; i < 256; i++) {
        for (int k = 0; k < 16; k++) sums[i] += a[i / 16 * 16 + k] * b[i % 16 * 16 + k];
        sums[256 + i] = sums[512 + i] = sums[i];
    }
    compare_arrays("matrix products", download(on_gpu, sums.size()), sums);
}
#endif
