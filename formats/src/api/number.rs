//! The numbers that the math libraries compute with, which can be complex, and how a call says which it means.

use super::element::Element;
use super::expr::{Expr, Memory};
use super::types::{Enum, Type};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number {
    /// Of each part.
    pub element: Element,
    pub is_complex: bool,
}

impl Number {
    pub fn real(element: Element) -> Self {
        Self { element, is_complex: false }
    }

    /// By a struct's name, or by a constant such as `rocblas_datatype_f32_c`, `HIP_R_16BF` or `HIPBLAS_COMPUTE_32F`.
    pub fn named(name: &str) -> Option<Self> {
        // HIP writes the bits first, and any format after the kind: `8F_E4M3`.
        let of_hip = |text: &str| {
            let (bits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
            let (kind, format) = rest.split_once('_').unwrap_or((rest, ""));
            Element::named(&format!("{kind}{bits}{}", format.trim_start_matches('U')))
        };
        let (element, is_complex) = match name {
            "rocblas_half" | "hipblasHalf" => (Element::HALF, false),
            "rocblas_bfloat16" | "hipblasBfloat16" => (Element::BFLOAT, false),
            "rocblas_float_complex" | "hipComplex" => (Element::FLOAT, true),
            "rocblas_double_complex" | "hipDoubleComplex" => (Element::named("f64")?, true),
            _ if let Some(rest) = name.strip_prefix("rocblas_datatype_") => {
                (Element::named(rest.split('_').next()?)?, rest.ends_with("_c"))
            }
            _ if let Some(rest) = name.strip_prefix("HIPBLAS_COMPUTE_") => (of_hip(rest.split('_').next()?)?, false),
            _ => (of_hip(name.get("HIP_R_".len()..)?)?, name.starts_with("HIP_C_")),
        };
        Some(Self { element, is_complex })
    }

    /// For a type of C that is no struct.
    pub(super) fn of_primitive(ty: &Type) -> Option<Self> {
        let (kind, size) = match *ty {
            Type::Float { size } => ("f", size),
            Type::Int { size, signed } => (if signed { "i" } else { "u" }, size),
            _ => return None,
        };
        Element::named(&format!("{kind}{}", 8 * size)).map(Self::real)
    }

    /// The bytes that so many take, side by side.
    pub fn bytes(self, count: u64) -> u64 {
        count.saturating_mul(u64::from(self.element.bits) << u8::from(self.is_complex)).div_ceil(8)
    }

    /// The real and the imaginary part of the first one in `bytes`.
    pub fn value(self, bytes: &[u8]) -> Option<[f64; 2]> {
        let part = |index: usize| Some(self.element.value(bytes.chunks_exact(self.element.size()).nth(index)?));
        Some([part(0)?, if self.is_complex { part(1)? } else { 0.0 }])
    }
}

/// `f32`, or `cf32` for a complex number of two.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.is_complex { "c" } else { "" }, self.element.name)
    }
}

/// How a call says which type of number a pointer leads to.
#[derive(Clone, Debug)]
pub enum NumberType {
    Fixed(Number),
    /// By a value of an enum.
    Chosen {
        value: Expr,
        numbers: Vec<(u64, Number)>,
    },
    /// The first, but complex where the second is.
    ComplexLike(Box<[NumberType; 2]>),
    /// A float where the other has no answer.
    OrFloat(Box<NumberType>),
}

impl NumberType {
    pub(super) fn chosen(value: Expr, names: &Enum) -> Self {
        let numbers = names.values.iter().filter_map(|(name, value)| Some((*value as u64, Number::named(name)?)));
        Self::Chosen { value, numbers: numbers.collect() }
    }

    /// The type of a tensor of MIOpen's if that is among `own`, or if `own` is empty, and otherwise a float.
    pub(super) fn of_tensor(value: Expr, names: &Enum, own: &[u64]) -> Self {
        let types = names.values.iter().filter_map(|(name, value)| Some((*value as u64, Element::named(name)?)));
        let types = types.filter(|(value, _)| own.is_empty() || own.contains(value));
        Self::OrFloat(
            Self::Chosen { value, numbers: types.map(|(value, it)| (value, Number::real(it))).collect() }.into(),
        )
    }

    pub(super) fn eval(&self, scope: &[u8], memory: &dyn Memory) -> Option<Number> {
        match self {
            Self::Fixed(number) => Some(*number),
            Self::Chosen { value, numbers } => {
                let value = value.eval(scope, memory)?;
                numbers.iter().find(|(known, _)| *known == value).map(|(_, number)| *number)
            }
            Self::ComplexLike(both) => {
                let [own, other] = both.each_ref().map(|ty| ty.eval(scope, memory));
                Some(Number { is_complex: other?.is_complex, ..own? })
            }
            Self::OrFloat(ty) => ty.eval(scope, memory).or(Some(Number::real(Element::FLOAT))),
        }
    }
}

/// A few numbers that a call takes or gives by a pointer.
#[derive(Clone, Debug)]
pub struct Scalar {
    pub(super) ty: NumberType,
    pub(super) count: Expr,
    pub is_read: bool,
    pub is_written: bool,
    /// Where this is not 0, they lie on the device. Without it they are always on the host.
    pub pointer_mode: Option<Expr>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_librarys_names_give_the_same_numbers() {
        let shown = |name| Number::named(name).map_or("none".into(), |number| number.to_string());
        assert_eq!(["rocblas_datatype_bf16_r", "HIP_R_16BF", "hipblasBfloat16"].map(shown), ["bf16"; 3]);
        assert_eq!(["rocblas_datatype_f64_c", "HIP_C_64F", "hipDoubleComplex"].map(shown), ["cf64"; 3]);
        let narrow = ["HIP_R_8F_E4M3_FNUZ", "HIP_R_8F_UE8M0", "HIP_R_4F_E2M1", "HIP_R_8I"];
        assert_eq!(narrow.map(shown), ["f8e4m3fnuz", "f8e8m0", "f4e2m1", "i8"]);
        assert_eq!(["HIPBLAS_COMPUTE_32F_FAST_16F", "rocblas_datatype_invalid"].map(shown), ["f32", "none"]);
    }
}
