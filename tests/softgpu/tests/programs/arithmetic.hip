// C++ expressions, compiled for both processors. The compiler chooses the instructions.
#include "seeded.h"

#define FUNCTION(T, ...) [] __host__ __device__(T a, T b, T c) { return __VA_ARGS__; }
#define NAME(...) (std::string(#__VA_ARGS__ " in ") + __PRETTY_FUNCTION__).c_str()
#define SAME(T, ...) compare<false, T, T, T>(NAME(__VA_ARGS__), FUNCTION(T, __VA_ARGS__), FUNCTION(T, __VA_ARGS__))
#define SAME_IN_BOTH_UNITS(T, ...) \
    SAME(T, __VA_ARGS__); \
    compare<true, T, T, T>(NAME(__VA_ARGS__), FUNCTION(T, __VA_ARGS__), FUNCTION(T, __VA_ARGS__))

template <class T> __host__ __device__ u32 relations(T a, T b) {
    return (a < b) | (a <= b) << 1 | (a == b) << 2 | (a != b) << 3 | (a > b) << 4 | !(a >= b) << 5 | !(a > b) << 6;
}

template <class T> void integers() {
    constexpr int BITS = 8 * sizeof(T);
    SAME_IN_BOTH_UNITS(T, T((a + b - c) ^ (a * b + c)));
    SAME_IN_BOTH_UNITS(T, T(b == 0 || b == T(-1) ? a / 7 : a / b + a % b * c));
    SAME_IN_BOTH_UNITS(T, T((a << (b & (BITS - 1))) + (a >> (c & (BITS - 1)))));
    SAME_IN_BOTH_UNITS(T, T((a & b | ~a & c) + ~(a ^ b) + (a >> 3 & 15)));
    SAME_IN_BOTH_UNITS(T, T(std::max(std::min(a, b), c) - std::min(std::min(a, b), c)));
    SAME_IN_BOTH_UNITS(T, relations(a, b));
    SAME(T, T(__builtin_elementwise_add_sat(a, b) ^ __builtin_elementwise_sub_sat(b, c)));
    SAME(T, f32(a) + f64(b) + f32(f16(i16(c))));
}

CASE(integers) {
    integers<i8>(), integers<u16>(), integers<i16>();
    integers<u32>(), integers<i32>(), integers<u64>(), integers<i64>();
    SAME_IN_BOTH_UNITS(u64, u64((unsigned __int128)a * b >> 64));
    SAME_IN_BOTH_UNITS(u64, std::popcount(a) + 100 * std::countl_zero(b) + 10000 * std::countr_zero(c));
    SAME_IN_BOTH_UNITS(u32, __builtin_bitreverse32(a) + __builtin_bswap32(b) + std::rotl(c, a & 31));
}

template <class T> void floats() {
    SAME(T, T(T(a + b) - c));
    SAME(T, T(-a * __builtin_elementwise_abs(b)));
    SAME(T, T(a / b));
    SAME(T, T(__builtin_elementwise_sqrt(a)));
    SAME(T, T(T(__builtin_elementwise_floor(a) + __builtin_elementwise_ceil(b)) - __builtin_elementwise_trunc(c)));
    SAME(T, T(__builtin_elementwise_rint(a) + __builtin_elementwise_round(b)));
    SAME(T, T(__builtin_elementwise_copysign(a, b == b ? b : c == c ? c : T(1))));
    SAME(T, T(T(fmin(fmax(f64(a), f64(b)), f64(c))) + T(0)));
    SAME(T, relations(a, b) | __builtin_isinf(c) << 8 | __builtin_isnormal(c) << 9 | __builtin_isnan(c) << 10);
    SAME(T, f64(a) > -1e9 && f64(a) < 1e9 ? i32(a) : f64(a) > 0 && f64(a) < 1e18 ? i64(a) : 0);
    SAME(T, f32(a));
    SAME(T, f16(f32(a)));
}

CASE(floats) {
    floats<f16>(), floats<f32>(), floats<f64>();
    SAME(f32, fmaf(a, b, -c));
    SAME(f64, fma(a, b, -c));
    SAME(f16, fmaf(a, b, c));
    SAME(f32, ldexpf(a, i8(to_bits(b))));
    SAME(f64, ldexp(a, i16(to_bits(b)) / 16));
    SAME(f32, fmodf(a, b));
}

// The reference is the CPU's, one width up.
#define NEAR(function, ulps) \
    compare<false, f32, f32, f32>(#function "f", FUNCTION(f32, function##f(a)), \
                                  [](f32 a, f32, f32) { return f32(function(f64(a))); }, ulps); \
    compare<false, f64, f64, f64>(#function, FUNCTION(f64, function(a)), \
                                  [](f64 a, f64, f64) { return f64(function##l(a)); }, ulps)

CASE(math_library) {
    NEAR(sin, 2);
    NEAR(cos, 2);
    NEAR(exp, 2);
    NEAR(log, 3);
    NEAR(atan, 2);
    NEAR(tanh, 2);
    NEAR(cbrt, 2);
    NEAR(erf, 4);
}

template <class T> using Two = T __attribute__((ext_vector_type(2)));

template <class T> void packed_integers() {
    using V = Two<T>;
    SAME(V, a * b.yx + c - a.xx);
    SAME(V, (a << (b & 15)) ^ (a >> (c & 15)));
    SAME(V, __builtin_elementwise_max(__builtin_elementwise_min(a, b), c));
    SAME(V, __builtin_elementwise_add_sat(a, b) ^ __builtin_elementwise_sub_sat(a, c));
}

// Finite, so that results can be compared by their bits.
__host__ __device__ Two<f16> halves(u32 bits) { return from_bits<Two<f16>>(bits & 0xbfffbfff); }

CASE(packed) {
    packed_integers<u16>(), packed_integers<i16>();
    SAME(u32, halves(a) * halves(b).yx);
    SAME(u32, halves(a).xx - halves(c));
    SAME(u32, halves(a) + Two<f16>{1, 1});
}

__host__ __device__ __noinline__ u32 ackermann(u32 m, u32 n) {
    return m == 0 ? n + 1 : ackermann(m - 1, n == 0 ? 1 : ackermann(m, n - 1));
}

__host__ __device__ u32 collatz(u32 n) {
    u32 steps = 0;
    for (; n > 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
    return steps;
}

// An array that is indexed at run time lives in scratch memory, and a pointer to it that escapes is a flat one.
template <class T> __host__ __device__ __noinline__ void swap(T *a, T *b) {
    T first = *a;
    *a = *b, *b = first;
}

template <class T, int COUNT> __host__ __device__ T shuffled(u32 seed, u32 pick) {
    T values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = T(seed * (i + 1));
    values[seed % COUNT] = -3;
    if (COUNT > 16) swap(&values[pick % COUNT], &values[seed / 3 % COUNT]);
    return values[pick / 7 % COUNT];
}

__host__ __device__ u32 through_pointer(u32 which, u32 value) {
    u32 (*volatile functions[])(u32) = {collatz, [](u32 x) { return ~x; }, [](u32 x) { return x * x; }};
    return functions[which % 3](value % 100);
}

CASE(control_flow) {
    OK(hipDeviceSetLimit(hipLimitStackSize, 8192));
    SAME_IN_BOTH_UNITS(u32, collatz(a % 300));
    SAME(u32, ackermann(a % 3, b % 3));
    SAME(u32, through_pointer(a, b));
    SAME_IN_BOTH_UNITS(u32, shuffled<i32, 16>(a, b));
    SAME(u32, shuffled<i8, 40>(a, b) + shuffled<u16, 40>(a, b) + shuffled<i64, 40>(a, c));
}
