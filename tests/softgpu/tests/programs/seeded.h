// Computes one function on the GPU and on the CPU, over seeded inputs that favour the edge cases.
#pragma once
#include "check.h"

#include <bit>
#include <cmath>
#include <limits>
#include <random>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;
using f16 = _Float16;
using f32 = float;
using f64 = double;

template <class T> constexpr bool is_float = std::is_floating_point_v<T> || std::is_same_v<T, f16>;

inline u64 next_random() {
    static std::mt19937_64 generator(atoi(arguments[2]));
    return generator();
}

template <class T> __host__ __device__ T from_bits(u64 bits) {
    T value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T> __host__ __device__ u64 to_bits(T value) {
    u64 bits = 0;
    __builtin_memcpy(&bits, &value, std::min(sizeof value, sizeof bits));
    return bits;
}

template <class T> T any() {
    u64 bits = next_random(), choice = next_random() % 8, width = 8 * sizeof(T);
    if constexpr (is_float<T>) {
        const f64 edges[] = {0, -0., 1, -1, 0.5, 2.5, INFINITY, -INFINITY, NAN, 65504, 0x1p31, 0x1p-14, 0x1p-126};
        if (choice == 0) return edges[bits % std::size(edges)];
        if (choice == 1) return from_bits<T>((bits & ~0ull >> (64 - width)) >> 5 >> next_random() % 8); // tiny
        if (choice < 5) return (i32)bits * 0x1p-28;
        T value = from_bits<T>(bits);
        return value == value ? value : T(NAN);
    } else {
        if (choice == 0) return from_bits<T>(bits % 5 - 2);
        if (choice == 1) return from_bits<T>((1ull << bits % width) - (bits >> 63));
        return from_bits<T>(choice == 2 ? bits >> next_random() % 64 : bits);
    }
}

template <class T> std::vector<T> many(size_t count) {
    std::vector<T> values(count);
    for (T &value : values) value = any<T>();
    return values;
}

// Every NaN is as good as another.
template <class T> bool close(T a, T b, int ulps) {
    if constexpr (is_float<T>) {
        if (a != a || b != b) return a != a && b != b;
        return std::max(to_bits(a), to_bits(b)) - std::min(to_bits(a), to_bits(b)) <= u64(ulps) || (ulps && a == b);
    }
    return !memcmp(&a, &b, sizeof a);
}

// Reports every function that differs, and fails at the end.
inline struct Verdict {
    int compared = 0, failed = 0;
    ~Verdict() {
        if (failed || !compared) _exit(1);
    }
} verdict;

// With one thread in a block the inputs are uniform, so the compiler takes the scalar ALU where it can.
template <bool uniform, class F, class A, class B, class C, class R>
__global__ void apply(F function, const A *__restrict__ a, const B *__restrict__ b, const C *__restrict__ c, R *out) {
    int i = uniform ? blockIdx.x : blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = function(a[i], b[i], c[i]);
}

template <bool uniform, class A, class B, class C, class OnGpu, class OnCpu>
void compare(const char *name, OnGpu on_gpu, OnCpu on_cpu, int ulps = 0) {
    constexpr int COUNT = uniform ? 1000 : 4000, THREADS = uniform ? 1 : 50;
    using R = decltype(on_cpu(A(), B(), C()));
    auto a = many<A>(COUNT);
    auto b = many<B>(COUNT);
    auto c = many<C>(COUNT);
    R *out = on_device<R>(COUNT);
    apply<uniform><<<COUNT / THREADS, THREADS>>>(on_gpu, upload(a), upload(b), upload(c), out);
    std::vector<R> results = download(out, COUNT);
    verdict.compared++;
    for (int i = 0; i < COUNT; i++) {
        R expected = on_cpu(a[i], b[i], c[i]);
        if (close(results[i], expected, ulps)) continue;
        fprintf(stderr, "%s of %lx, %lx, %lx gave %lx, not %lx\n", name, to_bits(a[i]), to_bits(b[i]), to_bits(c[i]),
                to_bits(results[i]), to_bits(expected));
        verdict.failed++;
        return;
    }
}

template <class T> void compare_arrays(const char *name, const std::vector<T> &got, const std::vector<T> &expected) {
    verdict.compared++;
    for (size_t i = 0; i < expected.size(); i++) {
        if (close(got[i], expected[i], 0)) continue;
        fprintf(stderr, "%s gave %lx at %zu, not %lx\n", name, to_bits(got[i]), i, to_bits(expected[i]));
        verdict.failed++;
        return;
    }
}

template <class T, int COUNT> using Vector = T __attribute__((ext_vector_type(COUNT)));

inline f32 low(u32 pair) { return from_bits<f16>(pair); }
inline f32 high(u32 pair) { return from_bits<f16>(pair >> 16); }
inline u32 pack(u16 low, u16 high) { return low | high << 16; }
inline f32 flushed(f32 value) { return std::fpclassify(value) == FP_SUBNORMAL ? copysignf(0, value) : value; }

constexpr u32 UNCHANGED = 0xdead;

template <class F> __global__ void in_wave(F function, u64 active, const u32 *values, u32 *out) {
    u32 lane = threadIdx.x;
    out[lane] = UNCHANGED;
    if (active >> lane & 1) out[lane] = function(values[lane], lane);
}

template <class OnGpu, class OnCpu> void across_lanes(const char *name, int size, u64 active, OnGpu on_gpu, OnCpu on_cpu) {
    std::vector<u32> values = many<u32>(size), expected(size, UNCHANGED);
    u32 *out = on_device<u32>(size);
    in_wave<<<1, size>>>(on_gpu, active, upload(values), out);
    for (int lane = 0; lane < size; lane++)
        if (active >> lane & 1) expected[lane] = on_cpu(values.data(), lane);
    compare_arrays(name, download(out, size), expected);
}

// In one wave of WAVE lanes. The GPU's side sees its own value `a`; the CPU's sees all of them, as `v`.
#define LANES(active, on_gpu, ...) \
    across_lanes(#on_gpu, WAVE, active, [] __device__(u32 a, u32 lane) -> u32 { return on_gpu; }, \
                 [](const u32 *v, int lane) -> u32 { return __VA_ARGS__; })
