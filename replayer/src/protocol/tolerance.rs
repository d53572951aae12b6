//! How far floating-point results may differ.

use anyhow::{Context, Error, Result, ensure};
use half::{bf16, f16};
use hiptape_formats::bytes::word;
use hiptape_formats::operations::Element;
use serde::{Deserialize, Serialize};
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

impl Float {
    /// The commonest first.
    pub const ALL: [Self; 4] = [Self::F32, Self::F64, Self::F16, Self::Bf16];

    pub fn element(self) -> Element {
        match self {
            Self::F16 => Element::HALF,
            Self::Bf16 => Element::BFLOAT,
            Self::F32 => Element::FLOAT,
            Self::F64 => Element { name: "f64", bits: 64 },
        }
    }

    pub fn of(element: Element) -> Option<Self> {
        Self::ALL.into_iter().find(|float| float.element() == element)
    }

    pub fn size(self) -> usize {
        self.element().size()
    }

    pub fn value(self, bytes: &[u8]) -> f64 {
        self.element().value(&bytes[..self.size().min(bytes.len())])
    }

    /// The bits of infinity. All higher ones, but for the sign, are NaNs.
    pub fn infinity(self) -> u64 {
        match self {
            Self::F16 => f16::INFINITY.to_bits().into(),
            Self::Bf16 => bf16::INFINITY.to_bits().into(),
            Self::F32 => f32::INFINITY.to_bits().into(),
            Self::F64 => f64::INFINITY.to_bits(),
        }
    }

    /// Small integers read as denormals, and negative ones as NaNs.
    fn may_be_integer(self, bytes: &[u8]) -> bool {
        let (bits, infinity) = (word(bytes), self.infinity());
        bits != 0 && bits & infinity == 0 && self.value(bytes) != 0.0 || self.value(bytes).is_nan()
    }

    /// How far apart two numbers are: absolutely below 1, and relatively above. `None` if no limit may cover them.
    pub fn error(self, recorded: &[u8], replayed: &[u8], is_assumed: bool) -> Option<f64> {
        if recorded.len() != self.size()
            || is_assumed && (self.may_be_integer(recorded) || self.may_be_integer(replayed))
        {
            return None;
        }
        let (a, b) = (self.value(recorded), self.value(replayed));
        if a.is_nan() && b.is_nan() {
            Some(0.0)
        } else {
            Some((a - b).abs() / a.abs().max(1.0)).filter(|it| it.is_finite())
        }
    }
}

impl FromStr for Float {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let float = Element::named(text.trim()).and_then(Self::of);
        float.with_context(|| format!("{} is not one of f16, bf16, f32 and f64", text.trim()))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tolerance {
    /// What a buffer is read as, unless the trace has its type.
    pub assumed: Float,
    pub limit: f64,
}

impl FromStr for Tolerance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (float, limit) = text.split_once([':', '=']).context("give a type and a limit, as in f16:1e-3")?;
        let assumed = float.parse()?;
        let limit: f64 = limit.trim().parse().with_context(|| format!("{limit} is not a number"))?;
        ensure!(limit.is_finite() && limit >= 0.0, "the limit must be finite, and not negative");
        Ok(Self { assumed, limit })
    }
}

/// The numbers that a tolerance let through.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerated {
    pub count: u64,
    /// Those whose type the trace does not have.
    pub assumed: u64,
    pub largest_error: f64,
}

impl Tolerated {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.assumed += other.assumed;
        self.largest_error = self.largest_error.max(other.largest_error);
    }

    pub fn describe(self, tolerance: Tolerance) -> String {
        let Self { count, assumed, largest_error } = self;
        let text =
            format!("numbers that the tolerance let through: {count}, with a largest error of {largest_error:.1e}");
        match (count, tolerance.assumed.element().name) {
            (0, name) => format!("the tolerance let no number through; {name} was assumed where the trace has no type"),
            _ if assumed == 0 => text + "; the trace has their types",
            (_, name) => format!("{text}; for {assumed} of them the type {name} was assumed"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_absolute_for_small_numbers_and_relative_for_large_ones() {
        let Tolerance { assumed, limit } = "Float32: 1e-3".parse().unwrap();
        let allows =
            |a: f32, b: f32| assumed.error(&a.to_le_bytes(), &b.to_le_bytes(), false).is_some_and(|it| it <= limit);
        assert!(allows(0.0, 0.0009) && allows(1000.0, 1000.9) && allows(f32::NAN, -f32::NAN));
        assert!(!allows(0.0, 0.002) && !allows(1.0, f32::NAN) && !allows(f32::INFINITY, 1.0));
    }

    #[test]
    fn what_may_be_an_integer_has_no_error_as_an_assumed_float() {
        for (a, b) in [(0i32, 7i32), (41, 42), (-1, -100)] {
            assert_eq!(Float::F32.error(&a.to_le_bytes(), &b.to_le_bytes(), true), None);
        }
        assert_eq!(Float::F32.error(&0f32.to_le_bytes(), &(-0f32).to_le_bytes(), true), Some(0.0));
    }
}
