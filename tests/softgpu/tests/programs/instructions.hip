// Single instructions and modifiers that compilers seldom choose, each against its meaning written in C++.
#include "seeded.h"

#include <algorithm>

// In the assembly, %0 is the result, which starts as c; %1 to %3 are a, b and c.
#define VECTOR(R, T, text, ...) \
    compare<false, T, T, R>( \
        text, \
        [] __device__(T a, T b, R c) { \
            R result = c; \
            asm(text : "+&v"(result) : "v"(a), "v"(b), "v"(c) : "vcc"); \
            return result; \
        }, \
        [](T a, T b, R c) -> R { return __VA_ARGS__; })
#define BITS(text, ...) VECTOR(u32, u32, text, __VA_ARGS__)
#define FLOAT(text, ...) VECTOR(f32, f32, text, __VA_ARGS__)
// Widening an f16 result makes NaNs comparable.
#define HIGH_HALF(text, ...) VECTOR(f32, u32, text "\nv_cvt_f32_f16 %0, %0.h", f16(__VA_ARGS__))

using Pair = std::array<u64, 2>;

// Compares the result and SCC, which starts as whether c is odd.
#define SCALAR(T, text, ...) \
    compare<true, T, u32, T>( \
        text, \
        [] __device__(T a, u32 b, T c) { \
            u32 scc = c; \
            asm("s_bitcmp1_b32 %1, 0\n" text "\ns_cselect_b32 %1, 1, 0" \
                : "+&s"(c), "+&s"(scc) : "s"(a), "s"(b) : "scc"); \
            return Pair{c, scc}; \
        }, \
        [](T a, u32 b, T c) { \
            auto keeps = [=](T value) { return Pair{value, c & 1}; }; \
            auto tests = [](T value) { return Pair{value, value != 0}; }; \
            auto sets = [](T value, bool scc) { return Pair{value, scc}; }; \
            return __VA_ARGS__; \
        })

static u64 field(u64 value, u32 offset, u32 width) {
    return width >= 64 ? value >> offset : value >> offset & ((1ull << width) - 1);
}
static i64 signed_field(i64 value, u32 offset, u32 width) {
    return width == 0 ? 0 : width >= 64 ? value >> offset : value >> offset << (64 - width) >> (64 - width);
}
static u32 byte(u32 value, int index) { return field(value, 8 * index, 8); }
static f32 saturated(f32 value) { return value > 0 ? fmin(value, 1) : 0; }
template <class F> static i64 sum(int count, F term) { return count ? term(count - 1) + sum(count - 1, term) : 0; }

CASE(scalar) {
    SCALAR(u32, "s_add_i32 %0, %2, %3", sets(a + b, i64(i32(a)) + i32(b) != i32(a + b)));
    SCALAR(u32, "s_sub_i32 %0, %2, %3", sets(a - b, i64(i32(a)) - i32(b) != i32(a - b)));
    SCALAR(u32, "s_addc_u32 %0, %2, %3", sets(a + b + c % 2, (u64(a) + b + c % 2) >> 32));
    SCALAR(u32, "s_subb_u32 %0, %2, %3", sets(a - b - c % 2, u64(b) + c % 2 > a));
    SCALAR(u32, "s_absdiff_i32 %0, %2, %3", tests(i32(a - b) < 0 ? b - a : a - b));
    SCALAR(u32, "s_abs_i32 %0, %2", tests(i32(a) < 0 ? -a : a));
    SCALAR(u32, "s_lshl3_add_u32 %0, %2, %3", sets(8 * a + b, (8ull * a + b) >> 32));
    SCALAR(u32, "s_min_u32 %0, %2, %3", sets(std::min(a, b), a < b));
    SCALAR(u32, "s_mul_hi_i32 %0, %2, %3", keeps(i64(i32(a)) * i32(b) >> 32));
    SCALAR(u32, "s_addk_i32 %0, 0x8001", sets(c - 0x7fff, i32(c) < INT32_MIN + 0x7fff));
    SCALAR(u32, "s_mulk_i32 %0, 0xfff3", keeps(c * -13));
    SCALAR(u32, "s_cmovk_i32 %0, 0x8000", keeps(c & 1 ? -0x8000 : c));
    SCALAR(u32, "s_cmpk_lt_u32 %2, 0x8000", sets(c, a < 0x8000));
    SCALAR(u32, "s_cmpk_ge_i32 %2, 0x8000", sets(c, i32(a) >= -0x8000));
    SCALAR(u32, "s_bfe_u32 %0, %2, %3", tests(field(a, b & 31, b >> 16 & 127)));
    SCALAR(u32, "s_bfe_i32 %0, %2, %3", tests(signed_field(i32(a), b & 31, b >> 16 & 127)));
    SCALAR(u64, "s_bfe_u64 %0, %2, %3", tests(field(a, b & 63, b >> 16 & 127)));
    SCALAR(u64, "s_bfe_i64 %0, %2, %3", tests(signed_field(a, b & 63, b >> 16 & 127)));
    SCALAR(u64, "s_bfm_b64 %0, %3, 5", keeps(field(~0ull, 0, b & 63) << 5));
    SCALAR(u32, "s_nand_b32 %0, %2, %3", tests(~(a & b)));
    SCALAR(u64, "s_nor_b64 %0, %2, %0", tests(~(a | c)));
    SCALAR(u64, "s_or_not1_b64 %0, %2, %0", tests(a | ~c));
    SCALAR(u64, "s_cmov_b64 %0, %2", keeps(c & 1 ? a : c));
    SCALAR(u64, "s_brev_b64 %0, %2", keeps(__builtin_bitreverse64(a)));
    SCALAR(u64, "s_bitset0_b64 %0, %3", keeps(c & ~(1ull << b % 64)));
    SCALAR(u64, "s_bitcmp1_b64 %2, %3", sets(c, a >> b % 64 & 1));
    SCALAR(u64, "s_bitreplicate_b64_b32 %0, %3", keeps(sum(64, [=](int i) { return field(b, i / 2, 1) << i; })));
    SCALAR(u32, "s_quadmask_b32 %0, %2", tests(sum(8, [=](int i) { return !!field(a, 4 * i, 4) << i; })));
    SCALAR(u32, "s_wqm_b32 %0, %2", tests(sum(32, [=](int i) { return u32(!!field(a, i & ~3, 4)) << i; })));
    SCALAR(u32, "s_cls_i32 %0, %2", keeps(a == 0 || a == ~0u ? -1 : __builtin_clrsb(a) + 1));
    SCALAR(u32, "s_bcnt0_i32_b32 %0, %2", tests(32 - std::popcount(a)));
    SCALAR(u32, "s_pack_hl_b32_b16 %0, %2, %3", keeps(pack(a >> 16, b)));
    SCALAR(u32, "s_pack_hh_b32_b16 %0, %2, %3", keeps(pack(a >> 16, b >> 16)));
    SCALAR(u32, "s_bfm_b32 %0, %2, %3", keeps(field(~0u, 0, a & 31) << b % 32));
    SCALAR(u32, "s_bitset0_b32 %0, %2\ns_bitset1_b32 %0, %3", keeps(c & ~(1u << a % 32) | 1u << b % 32));
    SCALAR(u64, "s_bitset1_b64 %0, %3", keeps(c | 1ull << b % 64));
    SCALAR(u64, "s_cselect_b64 %0, %2, -5", keeps(c & 1 ? a : -5));
    SCALAR(u64, "s_xnor_b64 %0, %2, %0", tests(~(a ^ c)));
    SCALAR(u32, "s_mov_b32 m0, exec_lo\ns_or_not0_saveexec_b32 %0, %2\ns_add_u32 %0, %0, exec_lo\ns_mov_b32 exec_lo, m0",
           sets(1 + (~a | 1), a < 2));
    SCALAR(u32, "s_pack_lh_b32_b16 %0, %2, %3", keeps(pack(a, b >> 16)));
}

static u32 permuted(u64 bytes, u32 selector) {
    if (selector < 8) return field(bytes, 8 * selector, 8);
    return selector < 12 ? 255 * field(bytes, 16 * selector - 113, 1) : selector == 12 ? 0 : 255;
}

// Each lane has eight bytes of LDS to itself, at the address in %1. They start as a and b.
#define LDS(text, ...) \
    compare<false, u32, u32, u32>( \
        text, \
        [] __device__(u32 a, u32 b, u32 c) { \
            __shared__ u64 cells[64]; \
            auto cell = (__attribute__((address_space(3))) u64 *)&cells[threadIdx.x]; \
            *cell = u64(b) << 32 | a; \
            asm volatile(text "\ns_waitcnt lgkmcnt(0)" : "+&v"(c) : "v"(cell), "v"(b) : "memory"); \
            return Pair{*cell, u64(c)}; \
        }, \
        [](u32 a, u32 b, u32 c) { \
            auto loads = [=](u32 value) { return Pair{u64(b) << 32 | a, u64(value)}; }; \
            auto leaves = [=](u32 value) { return Pair{u64(b) << 32 | value, u64(c)}; }; \
            return __VA_ARGS__; \
        })

CASE(lds) {
    LDS("ds_load_i8 %0, %1 offset:5", loads(i8(b >> 8)));
    LDS("ds_load_i16 %0, %1 offset:2", loads(i16(a >> 16)));
    LDS("ds_load_i8_d16 %0, %1", loads(pack(i8(a), c >> 16)));
    LDS("ds_load_u8_d16_hi %0, %1", loads(pack(c, u8(a))));
    LDS("ds_load_b32 %0, %1 offset:60000", loads(0));
    LDS("ds_store_b8_d16_hi %1, %0", leaves(a & ~255 | byte(c, 2)));
    LDS("ds_add_u32 %1, %0", leaves(a + c));
    LDS("ds_sub_u32 %1, %0", leaves(a - c));
    LDS("ds_rsub_u32 %1, %0", leaves(c - a));
    LDS("ds_max_i32 %1, %0", leaves(std::max<i32>(a, c)));
    LDS("ds_mskor_b32 %1, %2, %0", leaves(a & ~b | c));
    LDS("ds_cmpstore_b32 %1, %0, %2", leaves(a == b ? c : a));
}

CASE(integer) {
    BITS("v_mul_hi_i32_i24 %0, %1, %2", signed_field(a, 0, 24) * signed_field(b, 0, 24) >> 32);
    BITS("v_mul_hi_u32_u24 %0, %1, %2", field(a, 0, 24) * field(b, 0, 24) >> 32);
    BITS("v_mad_i32_i24 %0, %1, %2, %3", signed_field(a, 0, 24) * signed_field(b, 0, 24) + c);
    BITS("v_mad_i32_i16 %0, %1.h, %2.l, %3", i16(a >> 16) * i16(b) + c);
    BITS("v_mad_u16 %0.h, %1.l, %2.h, %3.l clamp", pack(c, std::min<u64>(field(a, 0, 16) * (b >> 16) + u16(c), 65535)));
    BITS("v_mov_b16_e32 %0.h, %1.l", pack(c, a));
    BITS("v_lshrrev_b16 %0.l, %1.l, %2.h", pack(b >> 16 >> a % 16, c >> 16));
    BITS("v_med3_i16 %0.l, %1.l, %2.l, 7", pack(std::clamp<i16>(a, std::min<i16>(b, 7), std::max<i16>(b, 7)), c >> 16));
    BITS("v_med3_u32 %0, %1, %2, %3", std::clamp(a, std::min(b, c), std::max(b, c)));
    BITS("v_minmax_i32 %0, %1, %2, %3", std::max<i32>(std::min<i32>(a, b), c));
    BITS("v_bfe_u32 %0, %1, %2, %3", field(a, b & 31, c & 31));
    BITS("v_bfe_i32 %0, %1, %2, %3", signed_field(i32(a), b & 31, c & 31));
    BITS("v_bfm_b32 %0, %1, %2", field(~0u, 0, a & 31) << b % 32);
    BITS("v_alignbyte_b32 %0, %1, %2, %3", (u64(a) << 32 | b) >> 8 * (c & 3));
    BITS("v_xad_u32 %0, %1, %2, %3", (a ^ b) + c);
    BITS("v_cls_i32 %0, %1", a == 0 || a == ~0u ? -1 : __builtin_clrsb(a) + 1);
    BITS("v_and_b32 %0, 0x0f0f0f0f, %3\nv_perm_b32 %0, %1, %2, %0",
         sum(4, [=](int i) { return permuted(u64(a) << 32 | b, byte(c, i) & 15) << 8 * i; }));
    BITS("v_lerp_u8 %0, %1, %2, %3",
         sum(4, [=](int i) { return (byte(a, i) + byte(b, i) + byte(c, i) % 2) / 2 << 8 * i; }));
    BITS("v_sad_u8 %0, %1, %2, %3", c + sum(4, [=](int i) { return abs(i32(byte(a, i) - byte(b, i))); }));
    BITS("v_msad_u8 %0, %1, %2, %3",
         c + sum(4, [=](int i) { return byte(b, i) ? abs(i32(byte(a, i) - byte(b, i))) : 0; }));
    BITS("v_sad_u16 %0, %1, %2, %3", c + abs(u16(a) - u16(b)) + abs(i32((a >> 16) - (b >> 16))));
    BITS("v_cvt_pk_i16_i32 %0, %1, %2", pack(std::clamp<i32>(a, -32768, 32767), std::clamp<i32>(b, -32768, 32767)));
    BITS("v_cmp_lt_u32 vcc_lo, %1, %3\nv_subrev_co_ci_u32 %0, vcc_lo, %1, %2, vcc_lo", b - a - (a < c));
    BITS("s_mov_b32 vcc_lo, exec_lo\nv_cmpx_gt_i32 %1, %2\nv_mov_b32 %0, 5\ns_mov_b32 exec_lo, vcc_lo",
         i32(a) > i32(b) ? 5 : c);
    BITS("v_dot4_u32_u8 %0, %1, %2, %3", c + sum(4, [=](int i) { return byte(a, i) * byte(b, i); }));
    BITS("v_dot4_i32_iu8 %0, %1, %2, %3 neg_lo:[1,0,0] clamp",
         std::clamp<i64>(i32(c) + sum(4, [=](int i) { return i8(byte(a, i)) * i32(byte(b, i)); }), INT32_MIN, INT32_MAX));
    BITS("v_dot8_i32_iu4 %0, %1, %2, %3 neg_lo:[1,1,0]",
         c + sum(8, [=](int i) { return signed_field(a, 4 * i, 4) * signed_field(b, 4 * i, 4); }));
    BITS("v_dot8_u32_u4 %0, %1, %2, %3", c + sum(8, [=](int i) { return field(a, 4 * i, 4) * field(b, 4 * i, 4); }));
    BITS("v_mad_u32_u16 %0, %1.l, %2.h, %3", field(a, 0, 16) * (b >> 16) + c);
    BITS("v_mad_i16 %0.l, %1.l, %2.l, %3.l clamp", pack(std::clamp(i16(a) * i16(b) + i16(c), -32768, 32767), c >> 16));
    BITS("v_pk_mad_i16 %0, %1, %2, %3", pack(a * b + c, (a >> 16) * (b >> 16) + (c >> 16)));
    BITS("v_max3_u32 %0, %1, %2, %3", std::max({a, b, c}));
    BITS("v_min3_i32 %0, %1, %2, %3", std::min<i32>({i32(a), i32(b), i32(c)}));
    BITS("v_maxmin_u32 %0, %1, %2, %3", std::min(std::max(a, b), c));
    BITS("v_sad_u32 %0, %1, %2, %3", std::max(a, b) - std::min(a, b) + c);
    BITS("v_subrev_co_u32 %0, vcc_lo, %1, %2\nv_cndmask_b32 %0, %0, %3, vcc_lo", a > b ? c : b - a);
    BITS("v_cvt_pk_u16_u32 %0, %1, %2", pack(std::min(a, 65535u), std::min(b, 65535u)));
    BITS("v_cvt_i32_i16 %0, %1.h", i16(a >> 16));
    BITS("v_sat_pk_u8_i16 %0.l, %1", pack(std::clamp<i16>(a, 0, 255) | std::clamp<i16>(a >> 16, 0, 255) << 8, c >> 16));
    BITS("v_not_b16 %0.h, %1.l", pack(c, ~a));
    BITS("v_swap_b16 %0.l, %0.h", std::rotl(c, 16));
    BITS("v_pk_sub_i16 %0, %1, -3 op_sel:[1,0] op_sel_hi:[0,0]", pack((a >> 16) + 3, a + 3));
}

// Both halves read before either writes, and share one literal.
__global__ void dual_issue(f32 *values) {
    f32 &a = values[threadIdx.x], &b = values[32 + threadIdx.x];
    asm("v_dual_fmamk_f32 v0, v1, 0x40400000, v0 :: v_dual_mul_f32 v1, 0x40400000, v1\n"
        "v_dual_mov_b32 v0, v1 :: v_dual_sub_f32 v1, v0, v1\n"
        "v_swap_b32 v0, v1"
        : "+{v0}"(a), "+{v1}"(b));
}

CASE(dual_issue) {
    std::vector<f32> values = many<f32>(64);
    f32 *on_gpu = upload(values);
    dual_issue<<<1, 32>>>(on_gpu);
    for (int i = 0; i < 32; i++) {
        f32 a = fmaf(values[32 + i], 3, values[i]), b = 3 * values[32 + i];
        values[i] = a - b, values[32 + i] = b;
    }
    compare_arrays("dual issue", download(on_gpu, 64), values);
}

static f32 least(f32 a, f32 b) { return a == b && std::signbit(b) ? b : a == b ? a : fminf(a, b); }
static f32 most(f32 a, f32 b) { return -least(-a, -b); }
static u16 half_toward_zero(f32 value) { return to_bits(f16(value)) - (fabs(f32(f16(value))) > fabs(value)); }

CASE(floating) {
    FLOAT("v_fma_f32 %0, -|%1|, %2, 0.15915494 clamp", saturated(fmaf(-fabs(a), b, 0.15915494f)));
    FLOAT("v_subrev_f32 %0, %1, %2", b - a);
    FLOAT("v_fmaak_f32 %0, %1, %2, 0x41200000", fmaf(a, b, 10));
    FLOAT("v_mul_dx9_zero_f32 %0, %1, %2", a == 0 || b == 0 ? 0 : a * b);
    FLOAT("s_denorm_mode 12\nv_add_f32 %0, %1, %2\ns_denorm_mode 15", flushed(flushed(a) + flushed(b)));
    FLOAT("v_min3_f32 %0, %1, %2, %3", least(least(a, b), c));
    FLOAT("v_maxmin_f32 %0, %1, %2, %3", least(most(a, b), c));
    FLOAT("v_med3_f32 %0, %1, -1.0, 2.0", a != a ? -1 : std::clamp(a, -1.f, 2.f));
    FLOAT("v_fract_f32 %0, %1", std::isfinite(a) ? fminf(a - floorf(a), 0x1.fffffep-1) : NAN);
    FLOAT("v_frexp_mant_f32 %0, %1", frexpf(a, (int *)&b));
    FLOAT("v_rcp_f32 %0, %1", flushed(1 / flushed(a)));
    VECTOR(f64, f64, "v_mul_f64 %0, %1, 0x40080000", a * 3);
    VECTOR(f64, f64, "v_add_f64 %0, -%1, |%2| clamp", fabs(b) - a > 0 ? fmin(fabs(b) - a, 1) : 0);
    VECTOR(i32, f32, "v_cvt_i32_f32 %0, %1", a != a ? 0 : std::clamp<f64>(a, INT32_MIN, INT32_MAX));
    VECTOR(u32, f64, "v_cvt_u32_f64 %0, %1", a != a ? 0 : std::clamp<f64>(a, 0, UINT32_MAX));
    VECTOR(i32, f32, "v_cvt_floor_i32_f32 %0, %1", a != a ? 0 : std::clamp<f64>(floor(a), INT32_MIN, INT32_MAX));
    VECTOR(u32, f32, "v_cvt_pk_rtz_f16_f32 %0, %1, %2", pack(half_toward_zero(a), half_toward_zero(b)));
    VECTOR(u32, f32, "v_cvt_pk_norm_u16_f32 %0, %1, %2",
           pack(rint(saturated(a) * 65535.), rint(saturated(b) * 65535.)));
    VECTOR(f32, u32, "v_cvt_f32_ubyte2 %0, %1", byte(a, 2));
    VECTOR(f32, u32, "v_cvt_f32_f16_e32 %0, %1.h", high(a));
    VECTOR(f32, u32, "v_fma_mix_f32 %0, -%1, |%2|, %3 op_sel:[1,0,0] op_sel_hi:[1,1,0]",
           fmaf(-high(a), fabs(low(b)), c));
    VECTOR(f32, u32, "v_dot2_f32_f16 %0, %1, %2, %3", f64(low(a)) * low(b) + f64(high(a)) * high(b) + c);
    FLOAT("v_minmax_f32 %0, %1, %2, %3", most(least(a, b), c));
    FLOAT("v_max3_f32 %0, %1, %2, %3", most(most(a, b), c));
    VECTOR(f64, f64, "v_sqrt_f64 %0, %1", sqrt(a));
    VECTOR(i32, f32, "v_cvt_nearest_i32_f32 %0, %1", a != a ? 0 : std::clamp<f64>(floor(a + .5), INT32_MIN, INT32_MAX));
    BITS("v_cvt_i16_f16 %0.l, %1.h",
         pack(high(a) != high(a) ? 0 : i16(std::clamp(high(a), -32768.f, 32767.f)), c >> 16));
    BITS("v_cvt_u16_f16 %0.h, %1.l", pack(c, low(a) > 0 ? fminf(low(a), 65535) : 0));
    BITS("v_cvt_f16_u16 %0.h, %1.l", pack(c, to_bits(f16(u16(a)))));
    BITS("v_pack_b32_f16 %0, %1.h, -%2.l", pack(a >> 16, b ^ 0x8000));
    HIGH_HALF("v_fma_f16 %0.h, %1.l, %2.h, 1.0", f16(f64(low(a)) * high(b) + 1));
    HIGH_HALF("v_pk_fma_f16 %0, %1, %2, %1 op_sel_hi:[1,0,1] neg_hi:[1,0,0]", f16(f64(-high(a)) * low(b) + high(a)));
    HIGH_HALF("v_fma_mixhi_f16 %0, %1, %2, %3 op_sel_hi:[1,1,0]", f16(fmaf(low(a), low(b), c)));
    HIGH_HALF("v_subrev_f16 %0.h, %1.l, %2.l", low(b) - low(a));
    HIGH_HALF("v_fmaak_f16 %0.h, %1.l, %2.l, 0x4500", f64(low(a)) * low(b) + 5);
    HIGH_HALF("v_fmamk_f16 %0.h, %1.l, 0x4500, %2.l", f64(low(a)) * 5 + low(b));
    HIGH_HALF("v_pk_fmac_f16 %0, %1, %2", f64(high(a)) * high(b) + high(to_bits(c)));
    HIGH_HALF("v_pk_max_f16 %0, %1, %2", most(high(a), high(b)));
    HIGH_HALF("v_ldexp_f16 %0.h, %1.l, %2.l", ldexp(f64(low(a)), i16(b)));
    HIGH_HALF("v_exp_f16 %0.h, %1.l", exp2(f64(low(a))));
    HIGH_HALF("v_log_f16 %0.h, %1.l", log2(f64(low(a))));
    HIGH_HALF("v_rsq_f16 %0.h, %1.l", 1 / sqrt(f64(low(a))));
    HIGH_HALF("v_dot2_f16_f16 %0.h, %1, %2, 2.0", f64(low(a)) * low(b) + f64(high(a)) * high(b) + 2);
    HIGH_HALF("v_pk_add_f16 %0, %1, %2 clamp", saturated(f16(high(a) + high(b))));
}
