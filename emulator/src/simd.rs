//! Uses the CPU's vector instructions where it has them, in a binary that runs on any x86-64.

use std::sync::LazyLock;

static IS_WIDE: LazyLock<bool> = LazyLock::new(|| {
    use std::arch::is_x86_feature_detected as has;
    has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt")
});

/// Whether the CPU has what [`wide`] functions need.
#[inline(always)]
pub fn is_wide() -> bool {
    *IS_WIDE
}

/// Compiles a function for such a CPU.
macro_rules! wide {
    ($function:item) => {
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
        $function
    };
}
pub(crate) use wide;

/// Compiles `work` twice, and runs the copy that fits. That reaches only what is inlined into it.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    wide! {
        fn run_wide<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
    }
    #[inline(never)]
    fn run_narrow<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    // SAFETY: the CPU has those instructions.
    if is_wide() { unsafe { run_wide(work) } } else { run_narrow(work) }
}

/// The compiler does not find these shuffles by itself.
#[inline(always)]
pub fn transposed(square: [[u32; 4]; 4]) -> [[u32; 4]; 4] {
    use std::arch::x86_64::{__m128i, _mm_unpackhi_epi32, _mm_unpackhi_epi64, _mm_unpacklo_epi32, _mm_unpacklo_epi64};
    // SAFETY: both types are any 64 bytes, and every x86-64 has these instructions.
    unsafe {
        let [a, b, c, d] = std::mem::transmute::<[[u32; 4]; 4], [__m128i; 4]>(square);
        let (low, high) = (
            [_mm_unpacklo_epi32(a, b), _mm_unpacklo_epi32(c, d)],
            [_mm_unpackhi_epi32(a, b), _mm_unpackhi_epi32(c, d)],
        );
        std::mem::transmute::<[__m128i; 4], [[u32; 4]; 4]>([
            _mm_unpacklo_epi64(low[0], low[1]),
            _mm_unpackhi_epi64(low[0], low[1]),
            _mm_unpacklo_epi64(high[0], high[1]),
            _mm_unpackhi_epi64(high[0], high[1]),
        ])
    }
}
