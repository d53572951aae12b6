// What only gfx90a and gfx942 have, each against its meaning written in C++.
#include "seeded.h"

#include <algorithm>

#define VECTOR(R, T, text, ...) \
    compare<false, T, T, R>( \
        text, \
        [] __device__(T a, T b, R c) { \
            R result = c; \
            asm(text : "+&v"(result) : "v"(a), "v"(b), "v"(c) : "vcc", "v9", "a0", "a1", "s10", "s11"); \
            return result; \
        }, \
        [](T a, T b, R c) -> R { return __VA_ARGS__; })
#define BITS(text, ...) VECTOR(u32, u32, text, __VA_ARGS__)

CASE(parts) {
#define SDWA(to, rest, first, second) " dst_sel:" #to " dst_unused:UNUSED_" #rest " src0_sel:" #first " src1_sel:" #second
    BITS("v_add_u32_sdwa %0, %1, sext(%2)" SDWA(DWORD, PAD, BYTE_2, WORD_1), u8(a >> 16) + i16(b >> 16));
    BITS("v_xor_b32_sdwa %0, %1, %2" SDWA(BYTE_1, PRESERVE, DWORD, BYTE_3), c & ~0xff00 | u8(a ^ b >> 24) << 8);
    BITS("v_sub_u32_sdwa %0, %1, %2" SDWA(BYTE_2, SEXT, WORD_0, BYTE_0), i8(a - b) << 16);
    BITS("v_mul_lo_u16_sdwa %0, %1, %2" SDWA(WORD_1, PAD, WORD_1, DWORD), (a >> 16) * b << 16);
    BITS("v_cmp_lt_i32_sdwa s[10:11], sext(%1), %2 src0_sel:BYTE_1 src1_sel:BYTE_0\ns_nop 1\nv_cndmask_b32 %0, 3, 4, s[10:11]",
         i8(a >> 8) < u8(b) ? 4 : 3);
    VECTOR(f32, u32, "v_cvt_f32_f16_sdwa %0, -|%1| dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:WORD_1", -fabs(high(a)));
    // The older instructions of 16 bits clear the other half, and the newer ones keep it.
    BITS("v_add_u16 %0, %1, %2", u16(a + b));
    BITS("v_mad_legacy_u16 %0, %1, %2, %3", u16(a * b + c));
    BITS("v_mad_u16 %0, %1, %2, %3", pack(a * b + c, c >> 16));
    BITS("v_max3_i16 %0, %1, %2, 0 op_sel:[1,0,0,1]", pack(c, std::max<i16>({i16(a >> 16), i16(b), 0})));
    BITS("v_subrev_u16 %0, %1, %2 clamp", std::max(u16(b) - u16(a), 0));
    BITS("v_dot2_i32_i16 %0, %1, %2, %3", c + i16(a) * i16(b) + i16(a >> 16) * i16(b >> 16));
    BITS("v_dot4c_i32_i8 %0, %1, %2", c + i8(a) * i8(b) + i8(a >> 8) * i8(b >> 8) + i8(a >> 16) * i8(b >> 16) + i8(a >> 24) * i8(b >> 24));
    BITS("v_accvgpr_write_b32 a0, %1\ns_nop 1\nv_accvgpr_mov_b32 a1, a0\ns_nop 1\nv_accvgpr_read_b32 %0, a1", a);
    BITS("s_mov_b64 s[10:11], exec\nv_cmpx_gt_u32 vcc, %1, %2\nv_cndmask_b32 %0, 1, 2, vcc\ns_mov_b64 exec, s[10:11]", a > b ? 2 : c);
    VECTOR(f64, f64, "v_fmac_f64 %0, %1, %2", fma(a, b, c));
    VECTOR(f32, f32, "v_mul_legacy_f32 %0, %1, %2", a == 0 || b == 0 ? 0 : a * b);
}

// Each half of the result by itself, so that NaNs compare.
#define PAIR(text, in_low, in_high) \
    for (int half : {0, 1}) \
    compare<false, u64, u64, u64>( \
        text, \
        [half] __device__(u64 a, u64 b, u64 c) { \
            asm(text : "+v"(c) : "v"(a), "v"(b)); \
            return from_bits<f32>(c >> 32 * half); \
        }, \
        [half](u64 x, u64 y, u64 z) { \
            f32 a[] = {from_bits<f32>(x), from_bits<f32>(x >> 32)}, b[] = {from_bits<f32>(y), from_bits<f32>(y >> 32)}; \
            f32 c[] = {from_bits<f32>(z), from_bits<f32>(z >> 32)}; \
            return f32(half ? in_high : in_low); \
        })

CASE(pairs) {
    PAIR("v_pk_fma_f32 %0, %1, %2, %0", fmaf(a[0], b[0], c[0]), fmaf(a[1], b[1], c[1]));
    PAIR("v_pk_add_f32 %0, %0, %1 op_sel:[1,0] op_sel_hi:[0,1] neg_lo:[0,1] neg_hi:[1,0]", c[1] - a[0], a[1] - c[0]);
    PAIR("v_pk_mul_f32 %0, %1, 2.0 op_sel_hi:[1,0]", 2 * a[0], 2 * a[1]);
    PAIR("v_pk_mov_b32 %0, %2, %0 op_sel:[1,0]", b[1], c[0]);
}

#define DPP(control, rows, zero) __builtin_amdgcn_update_dpp(7u, a, control, rows, 15, zero)

__device__ u32 indexed(u32 a, u32 index) {
    Vector<u32, 16> all;
    for (int i = 0; i < 16; i++) all[i] = a * (i + 1);
    asm("" : "+v"(all));
    all[index % 16] ^= 5;
    asm("" : "+v"(all));
    return all[index % 16] + all[(index + 3) % 16];
}

CASE(wave64) {
    constexpr int WAVE = 64;
    constexpr u64 ALL = ~0ull, SOME = 0xf6f6'f6f5'0000'0000;
    LANES(ALL, __shfl(a, lane * 7), v[lane * 7 % 64]);
    LANES(SOME, __popcll(__ballot(1)) + __lane_id(), std::popcount(SOME) + lane);
    LANES(SOME, __builtin_amdgcn_readfirstlane(a), v[32]);
    LANES(ALL, __builtin_amdgcn_readlane(a, 51), v[51]);
    LANES(ALL, __builtin_amdgcn_ds_permute(4 * (lane + 5), a), v[(lane + 59) % 64]);
    LANES(ALL, __builtin_amdgcn_ds_swizzle(a, 0x1f | 16 << 10), v[lane ^ 16]);
    LANES(ALL, DPP(0x130, 15, false), lane < 63 ? v[lane + 1] : 7);
    LANES(ALL, DPP(0x134, 15, false), v[(lane + 1) % 64]);
    LANES(ALL, DPP(0x138, 15, true), lane ? v[lane - 1] : 0);
    LANES(ALL, DPP(0x13c, 15, false), v[(lane + 63) % 64]);
    LANES(ALL, DPP(0x142, 0xa, false), lane & 16 ? v[(lane & 48) - 1] : 7);
    LANES(ALL, DPP(0x143, 0xc, false), lane & 32 ? v[31] : 7);
    LANES(ALL, __builtin_amdgcn_update_dpp(0., f64(a), 0x153, 15, 15, false), v[lane & 48 | 3]);
    LANES(ALL, indexed(a, __builtin_amdgcn_readfirstlane(a)), (v[lane] * (v[0] % 16 + 1) ^ 5) + v[lane] * ((v[0] + 3) % 16 + 1));
}

// Small whole numbers, in the bits of each type.
struct Bf16 { u16 bits; static Bf16 of(int n) { return {u16(to_bits(f32(n)) >> 16)}; } };
template <int MANTISSA, int BIAS> struct Quarter {
    u8 bits;
    f32 value() const {
        int size = bits & 127, exponent = size >> MANTISSA, mantissa = size % (1 << MANTISSA);
        f32 absolute = ldexpf(mantissa + (exponent ? 1 << MANTISSA : 0), std::max(exponent, 1) - BIAS - MANTISSA);
        return bits == 128 ? NAN : bits > 128 ? -absolute : absolute;
    }
    // The nearest, by a search. Half a step past the largest is a NaN.
    static Quarter of(f64 wanted) {
        if (!(fabs(wanted) < Quarter{127}.value() + (Quarter{127}.value() - Quarter{126}.value()) / 2)) return {128};
        auto distance = [=](int bits) { return fabs(Quarter{u8(bits)}.value() - fabs(wanted)); };
        int best = 0;
        for (int bits = 1; bits < 128; bits++)
            if (distance(bits) < distance(best) || distance(bits) == distance(best) && bits % 2 == 0) best = bits;
        return {u8(best | (best && wanted < 0) << 7)};
    }
};
using Fp8 = Quarter<3, 8>;
using Bf8 = Quarter<2, 16>;
template <class T> T number(int n) {
    if constexpr (std::is_class_v<T>) return T::of(n); else return T(n);
}

template <class F, class Sums, class Operand> __global__ void multiply(F product, const Operand *a, const Operand *b, Sums *sums) {
    sums[threadIdx.x] = product(a[threadIdx.x], b[threadIdx.x], sums[threadIdx.x]);
}

// `a_of` and `b_of` give the block of each factor that a block of sums uses, if that is not its own.
template <class S, class A, class B, class Operand, int SIZE, int DEPTH, int BLOCKS, class F>
void multiplies(const char *name, F product, int (*a_of)(int) = nullptr, int (*b_of)(int) = nullptr) {
    constexpr int IN_LANE = SIZE * DEPTH * BLOCKS / 64, ITEMS = SIZE * SIZE * BLOCKS / 64;
    using Sums = std::conditional_t<ITEMS == 1, S, Vector<S, ITEMS>>;
    auto place = [](int block, int i, int j) {
        if (sizeof(S) == 8) return SIZE == 4 ? (16 * i + 4 * block + j) : (i % 4 * 16 + j) * ITEMS + i / 4;
        if (SIZE == 32) return (i / 4 % 2 * 32 + j) * ITEMS + 16 * block + i / 8 * 4 + i % 4;
        return SIZE == 16 ? (i / 4 * 16 + j) * ITEMS + 4 * block + i % 4 : (4 * block + j) * ITEMS + i;
    };
    auto factor = [](int block, int line, int k) { return (line + SIZE * (block + BLOCKS * (k / IN_LANE))) * IN_LANE + k % IN_LANE; };
    std::vector<int> x(64 * IN_LANE), y(64 * IN_LANE);
    std::vector<A> a;
    std::vector<B> b;
    for (int &n : x) a.push_back(number<A>(n = next_random() % 9 - 4));
    for (int &n : y) b.push_back(number<B>(n = next_random() % 9 - 4));
    std::vector<S> sums(64 * ITEMS);
    for (S &sum : sums) sum = any<i8>();
    S *on_gpu = upload(sums);
    multiply<<<1, 64>>>(product, (Operand *)upload(a), (Operand *)upload(b), (Sums *)on_gpu);
    for (int n = 0; n < BLOCKS * SIZE * SIZE * DEPTH; n++) {
        int k = n % DEPTH, j = n / DEPTH % SIZE, i = n / DEPTH / SIZE % SIZE, block = n / DEPTH / SIZE / SIZE;
        sums[place(block, i, j)] += x[factor(a_of ? a_of(block) : block, i, k)] * y[factor(b_of ? b_of(block) : block, j, k)];
    }
    compare_arrays(name, download(on_gpu, sums.size()), sums);
}

#ifdef __HIP_DEVICE_COMPILE__
#define CALL(name, ...) __builtin_amdgcn_mfma_##name(a, b, c, __VA_ARGS__)
#else
#define CALL(name, ...) c
#endif
#define MFMA(name, ...) multiplies<__VA_ARGS__>(#name, [] __device__(auto a, auto b, auto c) { return CALL(name, 0, 0, 0); })

CASE(matrices) {
    using Halves = Vector<f16, 4>;
    using Shorts = Vector<i16, 4>;
    MFMA(f32_32x32x1f32, f32, f32, f32, f32, 32, 1, 2), MFMA(f32_16x16x1f32, f32, f32, f32, f32, 16, 1, 4);
    MFMA(f32_4x4x1f32, f32, f32, f32, f32, 4, 1, 16), MFMA(f32_32x32x2f32, f32, f32, f32, f32, 32, 2, 1);
    MFMA(f32_16x16x4f32, f32, f32, f32, f32, 16, 4, 1), MFMA(f32_32x32x4f16, f32, f16, f16, Halves, 32, 4, 2);
    MFMA(f32_4x4x4f16, f32, f16, f16, Halves, 4, 4, 16), MFMA(f32_16x16x16f16, f32, f16, f16, Halves, 16, 16, 1);
    MFMA(f32_32x32x8bf16_1k, f32, Bf16, Bf16, Shorts, 32, 8, 1), MFMA(f32_16x16x4bf16_1k, f32, Bf16, Bf16, Shorts, 16, 4, 4);
    MFMA(i32_32x32x4i8, i32, i8, i8, i32, 32, 4, 2), MFMA(i32_4x4x4i8, i32, i8, i8, i32, 4, 4, 16);
    MFMA(f64_16x16x4f64, f64, f64, f64, f64, 16, 4, 1), MFMA(f64_4x4x4f64, f64, f64, f64, f64, 4, 4, 4);
    multiplies<f32, f32, f32, f32, 16, 1, 4>(
        "broadcasts", [] __device__(auto a, auto b, auto c) { return CALL(f32_16x16x1f32, 1, 1, 3); },
        [](int block) { return block | 1; }, [](int block) { return (block + 1) % 4; });
#ifdef GFX942
    using Floats = Vector<f32, 2>;
    MFMA(i32_16x16x32_i8, i32, i8, i8, i64, 16, 32, 1), MFMA(f32_32x32x4_xf32, f32, f32, f32, Floats, 32, 4, 1);
    MFMA(f32_16x16x32_fp8_bf8, f32, Fp8, Bf8, i64, 16, 32, 1), MFMA(f32_32x32x16_bf8_fp8, f32, Bf8, Fp8, i64, 32, 16, 1);
#else
    using Pair = Vector<i16, 2>;
    MFMA(i32_16x16x16i8, i32, i8, i8, i32, 16, 16, 1), MFMA(f32_16x16x2bf16, f32, Bf16, Bf16, Pair, 16, 2, 4);
#endif
}

CASE(own) {
#ifdef GFX942
    VECTOR(u64, u64, "v_lshl_add_u64 %0, %1, 3, %2", 8 * a + b);
    VECTOR(f32, u32, "v_cvt_f32_fp8_sdwa %0, %1 src0_sel:BYTE_2", Fp8{u8(a >> 16)}.value());
    VECTOR(f32, u32, "v_cvt_f32_bf8 %0, %1", Bf8{u8(a)}.value());
    VECTOR(u64, u32, "v_and_b32 v9, 0x7f7f, %1\nv_cvt_pk_f32_bf8 %0, v9",
           to_bits(Bf8{u8(a & 127)}.value()) | to_bits(Bf8{u8(a >> 8 & 127)}.value()) << 32);
    VECTOR(u32, f32, "v_cvt_pk_fp8_f32 %0, %1, %2 op_sel:[0,0,1]", pack(c, Fp8::of(a).bits | Fp8::of(b).bits << 8));
    VECTOR(u32, f32, "v_cvt_pk_bf8_f32 %0, %1, %2", pack(Bf8::of(a).bits | Bf8::of(b).bits << 8, c >> 16));
    BITS("v_cvt_sr_fp8_f32 %0, 2.0, %1 op_sel:[0,0,1,0]", c & ~0xff00 | Fp8::of(2).bits << 8);
#else
    VECTOR(f32, f32, "v_mad_f32 %0, %1, %2, %3", flushed(flushed(flushed(a) * flushed(b)) + flushed(c)));
#endif
}

// With -amdgpu-kernarg-preload-count, the first arguments are in registers when it starts.
__global__ void through_lds(const u32 *from, u32 *to, u32 added) {
    __shared__ u32 staged[64];
#ifdef __HIP_DEVICE_COMPILE__
    auto buffer = __builtin_amdgcn_make_buffer_rsrc((void *)from, 0, 60 * 4, 0x20000);
    __builtin_amdgcn_raw_ptr_buffer_load_lds(buffer, (__attribute__((address_space(3))) void *)staged, 4, 4 * (63 - threadIdx.x), 0, 0, 0);
    __builtin_amdgcn_s_waitcnt(0);
#endif
    __syncthreads();
    to[threadIdx.x] = staged[threadIdx.x] + added;
}

CASE(loads) {
    std::vector<u32> from = many<u32>(64), expected(64);
    u32 *to = on_device<u32>(64);
    through_lds<<<1, 64>>>(upload(from), to, 9);
    for (int i = 0; i < 64; i++) expected[i] = (i < 4 ? 0 : from[63 - i]) + 9;
    compare_arrays("a load to LDS", download(to, 64), expected);
}
