//! Matrix products over a whole wave: WMMA on gfx11, and MFMA on the Instinct GPUs.

use crate::bits::{bit, field, joined, signed_field};
use crate::isa::instruction::{Action, Form, Instruction, Nature, Op};
use crate::isa::number::{Half, Quarter, from_bf16, to_bf16};
use crate::isa::operand::{Kind, Location, Operand};
use crate::isa::wave::{LANES, Outcome, Row, Stop, Wave, row_of};
use crate::simd::vectorized;
use std::array::from_fn;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq)]
enum Element {
    F64,
    F32,
    /// An f32 of which ten bits of the mantissa count.
    Xf32,
    F16,
    Bf16,
    Quarter(Quarter),
    Integer(u32),
}

impl Element {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "f64" => Self::F64,
            "f32" => Self::F32,
            "xf32" => Self::Xf32,
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "fp8" => Self::Quarter(Quarter::FP8),
            "bf8" => Self::Quarter(Quarter::BF8),
            _ => Self::Integer(name.strip_prefix('i')?.trim_start_matches('u').parse().ok()?),
        })
    }

    fn bits(self) -> u32 {
        match self {
            Self::F64 => 64,
            Self::F32 | Self::Xf32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::Quarter(_) => 8,
            Self::Integer(bits) => bits,
        }
    }

    /// Element `index` of each lane's word, as the bits of an f32 or an i32.
    #[inline(always)]
    fn widened(self, words: &Row, index: u32, is_signed: bool) -> Row {
        static QUARTERS: LazyLock<[[f32; 256]; 2]> =
            LazyLock::new(|| [Quarter::FP8, Quarter::BF8].map(|format| from_fn(|bits| format.to_f32(bits as u8))));
        let shift = index * self.bits();
        match self {
            Self::F64 | Self::F32 | Self::Integer(32) => *words,
            Self::Xf32 => row_of(|lane| words[lane] & !0x1fff),
            Self::F16 => row_of(|lane| Half((words[lane] >> shift) as u16).to_f32().to_bits()),
            Self::Bf16 => row_of(|lane| from_bf16((words[lane] >> shift) as u16).to_bits()),
            Self::Quarter(format) => {
                let values = &QUARTERS[usize::from(format == Quarter::BF8)];
                row_of(|lane| values[usize::from((words[lane] >> shift) as u8)].to_bits())
            }
            Self::Integer(bits) if is_signed => row_of(|lane| signed_field(words[lane], shift, bits) as u32),
            Self::Integer(bits) => row_of(|lane| field(words[lane], shift, bits)),
        }
    }

    /// Of what [`Self::widened`] gave.
    #[inline(always)]
    fn value(self, bits: u32) -> f64 {
        if matches!(self, Self::Integer(_)) { (bits as i32).into() } else { f32::from_bits(bits).into() }
    }
}

/// `blocks` products at once, each of `size` by `depth` times `depth` by `size`.
#[derive(Clone, Copy)]
struct Product {
    sum: Element,
    factors: [Element; 2],
    size: usize,
    depth: usize,
    blocks: usize,
}

/// Such as `v_mfma_f32_32x32x4f16`, `v_mfma_f32_16x16x32_fp8_bf8` and `v_wmma_f32_16x16x16_f16`.
pub fn named(name: &str) -> Option<Op> {
    let words: Vec<_> = name.split('_').collect();
    let ["v", unit @ ("mfma" | "wmma"), sum, shape, ..] = words[..] else { return None };
    let (shape, joined_type) = shape.split_at(shape.find(['f', 'b', 'i']).unwrap_or(shape.len()));
    let mut types = [joined_type].into_iter().chain(words[4..].iter().copied()).filter_map(Element::named);
    let (sum, first) = (Element::named(sum)?, types.next()?);
    let (size, depth): (usize, usize) =
        (shape.split('x').next()?.parse().ok()?, shape.rsplit('x').next()?.parse().ok()?);
    // Each lane holds one register of each factor at the least, or two of the newer kinds of 16 bits.
    let is_narrow = first.bits() == 8 || first == Element::Bf16 && !joined_type.is_empty() && !name.ends_with("_1k");
    let in_lane = (if is_narrow || first.bits() >= 32 { 32 } else { 64 } / first.bits() as usize).max(1);
    let blocks = (64 * in_lane / (size * depth)).max(1);
    let product = Product { sum, factors: [first, types.next().unwrap_or(first)], size, depth, blocks };
    let dwords = |bits: usize| Kind::Dwords((bits / 32) as u8);
    let (mut op, factors, sums);
    if unit == "wmma" {
        op = Op::new(Action::Custom(Box::new(move |wave, i| {
            vectorized(
                #[inline(always)]
                || wmma(wave, i, product),
            )
        })));
        (factors, sums) = (dwords(16 * first.bits() as usize), Kind::Dwords(8));
    } else {
        op = Op::new(Action::Custom(Box::new(move |wave, i| product.mfma(wave, i))));
        op.form(Form::Matrix);
        let share = |elements: usize, element: Element| dwords(blocks * elements / 64 * element.bits() as usize);
        (factors, sums) = (share(size * depth, first), share(size * size, sum));
    }
    op.operands(sums, &[factors, factors, sums]);
    op.nature(if sum == Element::Integer(32) { Nature::Computes } else { Nature::Approximates });
    Some(op)
}

/// Lane n holds row n of A and column n of B, again from lane 16 on. Register r of the sum holds rows 2r and 2r + 1.
#[inline(always)]
fn wmma(wave: &mut Wave, instruction: &Instruction, Product { sum, factors: [factor, _], .. }: Product) -> Outcome {
    let (signs, high) = (instruction.options >> 3, field(instruction.options, 2, 1) * u32::from(sum.bits() == 16));
    if signs != 0 && sum != Element::Integer(32) || wave.shape.halves > 1 {
        return Err(Stop::Unmodelled);
    }
    let (per_word, mut factors) = (32 / factor.bits(), [[[0.0; LANES]; 16]; 2]);
    for (source, columns) in (0..).zip(&mut factors) {
        for (k, column) in (0..).zip(columns) {
            let words = &wave.bank(0)[instruction.sources[source as usize].register() + (k / per_word) as u16];
            let row = factor.widened(words, k % per_word, bit(signs, source));
            (0..LANES).for_each(|lane| column[lane] = factor.value(row[lane]));
        }
    }
    let ([a, b], addend, mut results) = (&factors, &instruction.sources[2], [[0; LANES]; 8]);
    for (register, result) in results.iter_mut().enumerate() {
        let old = match addend.place {
            Location::Vector(first) => sum.widened(&wave.bank(0)[first + register as u16], high, true),
            _ => sum.widened(&wave.row(0, addend, 0), 0, true),
        };
        let mut products = [0.0; LANES];
        for k in 0..16 {
            let rows = [a[k][2 * register], a[k][2 * register + 17]];
            (0..LANES).for_each(|lane| products[lane] += rows[lane / 16] * b[k][lane]);
        }
        let total = |lane: usize| products[lane] + sum.value(old[lane]);
        *result = match sum {
            Element::F16 => row_of(|lane| u32::from(Half::from_f64(total(lane)).0) << (16 * high)),
            Element::Bf16 => row_of(|lane| u32::from(to_bf16(total(lane))) << (16 * high)),
            Element::Integer(_) if instruction.clamp => row_of(|lane| total(lane) as i32 as u32),
            Element::Integer(_) => row_of(|lane| total(lane) as i64 as u32),
            _ => row_of(|lane| (total(lane) as f32).to_bits()),
        };
    }
    let (lanes, bits) = (wave.exec_of(0), u32::MAX >> (32 - sum.bits()) << (16 * high));
    (instruction.result.register()..)
        .zip(&results)
        .for_each(|(row, new)| wave.bank_mut(0).merge(row, lanes, bits, new));
    Ok(())
}

/// What MFMA adds up.
trait Sum: Copy + Default {
    const DWORDS: u16;
    fn of(low: u32, high: u32) -> Self;
    fn bits(self) -> u64;
    fn plus_product(self, a: Self, b: Self) -> Self;
}

macro_rules! sums {
    ($($type:ty: $dwords:literal, $of:expr, $bits:expr, $fused:expr;)*) => {$(
        impl Sum for $type {
            const DWORDS: u16 = $dwords;
            #[inline(always)]
            fn of(low: u32, high: u32) -> Self {
                $of(low, high)
            }
            #[inline(always)]
            fn bits(self) -> u64 {
                $bits(self).into()
            }
            #[inline(always)]
            fn plus_product(self, a: Self, b: Self) -> Self {
                $fused(a, b, self)
            }
        }
    )*};
}

sums! {
    f32: 1, |low, _| f32::from_bits(low), f32::to_bits, f32::mul_add;
    f64: 2, |low, high| f64::from_bits(joined(high, low)), f64::to_bits, f64::mul_add;
    u32: 1, |low, _| low, |bits: u32| bits, |a: u32, b, c| a.wrapping_mul(b).wrapping_add(c);
}

/// One element of each of the 64 lanes.
type Column<T> = [T; 2 * LANES];

impl Product {
    fn mfma(self, wave: &mut Wave, instruction: &Instruction) -> Outcome {
        macro_rules! run {
            ($sum:ty, $size:literal, $items:literal) => {
                vectorized(
                    #[inline(always)]
                    || self.multiply::<$sum, $size, $items>(wave, instruction),
                )
            };
        }
        match (self.sum, self.size, self.blocks) {
            (Element::F64, 4, _) => run!(f64, 4, 1),
            (Element::F64, ..) => run!(f64, 16, 4),
            (Element::F32, 4, _) => run!(f32, 4, 4),
            (Element::F32, 16, 1) => run!(f32, 16, 4),
            (Element::F32, 16, _) => run!(f32, 16, 16),
            (Element::F32, _, 1) => run!(f32, 32, 16),
            (Element::F32, ..) => run!(f32, 32, 32),
            (_, 4, _) => run!(u32, 4, 4),
            (_, 16, _) => run!(u32, 16, 16),
            _ => run!(u32, 32, 32),
        }
        Ok(())
    }

    /// Element `item` of an operand in each lane. `sign` is flipped in its top dword.
    #[inline(always)]
    fn column<T: Sum>(wave: &Wave, operand: &Operand, element: Element, item: usize, sign: u32) -> Column<T> {
        let (first_bit, mut column) = (item as u32 * element.bits(), [T::default(); 2 * LANES]);
        let dword = if matches!(operand.place, Location::Vector(_)) { (first_bit / 32) as u16 } else { 0 };
        for half in 0..2 {
            let low = element.widened(&wave.row(half, operand, dword), first_bit % 32 / element.bits(), true);
            let high = if T::DWORDS == 2 { wave.row(half, operand, dword + 1) } else { low };
            (0..LANES).for_each(|lane| column[half * LANES + lane] = T::of(low[lane], high[lane] ^ sign));
        }
        column
    }

    /// The options are CBSZ, ABID and BLGP, from bits 0, 4 and 8 on. On gfx942, an f64 product has signs in the last.
    #[inline(always)]
    fn multiply<T: Sum, const SIZE: usize, const ITEMS: usize>(self, wave: &mut Wave, instruction: &Instruction) {
        let Self { sum, factors, depth, blocks, .. } = self;
        let [shared, chosen, pattern] = [0, 4, 8].map(|start| field(instruction.options, start, 4) as usize);
        let (signs, pattern) = if T::DWORDS == 2 { (pattern as u32, 0) } else { (0, pattern) };
        let (in_lane, items) =
            (depth * SIZE * blocks / 64, usize::from(instruction.result.dwords) / usize::from(T::DWORDS));
        let [mut a, mut b] = [[[T::default(); 2 * LANES]; 8]; 2];
        for item in 0..in_lane {
            a[item] = Self::column(wave, &instruction.sources[0], factors[0], item, signs << 31);
            b[item] = Self::column(wave, &instruction.sources[1], factors[1], item, signs >> 1 << 31);
            if pattern != 0 {
                let from = |lane: usize| match pattern {
                    1 | 2 => lane % 32 + 32 * (pattern - 1),
                    3 => (lane + 16) % 64,
                    _ => lane % 16 + 16 * (pattern - 4),
                };
                b[item] = from_fn(|lane| b[item][from(lane)]);
            }
        }
        // A lane holds this many rows that follow each other, and the wave this many such runs side by side.
        let (run, abreast) = (if T::DWORDS == 2 { 1 } else { 4 }, 64 / SIZE);
        let mut sums = [[T::default(); 2 * LANES]; ITEMS];
        for (item, column) in sums.iter_mut().enumerate().take(items) {
            *column = Self::column(wave, &instruction.sources[2], sum, item, signs >> 2 << 31);
            for (place, totals) in column.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
                let row = (item / run * abreast + place) * run + item % run;
                let (block, i) =
                    if T::DWORDS == 2 && SIZE == 4 { (row % 4, row / 4) } else { (row / SIZE, row % SIZE) };
                let a_block = block >> shared << shared | chosen & ((1 << shared) - 1);
                let mut own = *totals;
                for group in 0..depth / in_lane {
                    let lanes = |block: usize| (block % blocks + blocks * group) % abreast * SIZE;
                    let (a_lane, b_lanes) = (lanes(a_block) + i, lanes(block));
                    for k in 0..in_lane {
                        let (factor, others) = (a[k][a_lane], &b[k][b_lanes..][..SIZE]);
                        (0..SIZE).for_each(|j| own[j] = own[j].plus_product(factor, others[j]));
                    }
                }
                *totals = own;
            }
        }
        for (item, column) in (0..).zip(&sums[..items]) {
            for half in 0..2 {
                for dword in 0..T::DWORDS {
                    let new = row_of(|lane| (column[half * LANES + lane].bits() >> (32 * dword)) as u32);
                    wave.bank_mut(half)[instruction.result.register() + item * T::DWORDS + dword] = new;
                }
            }
        }
    }
}
