//! The types of tensors' elements, which each library and each form of a graph numbers differently.

use crate::bytes::{float, signed, word};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Element {
    pub name: &'static str,
    pub bits: u8,
}

/// The libraries' names, reduced to lower-case letters and digits. The first 15 are in the order of hipDNN's schema.
const ELEMENTS: [(&str, &str, u8); 24] = [
    ("float", "f32", 32),
    ("half", "f16", 16),
    ("bfloat16", "bf16", 16),
    ("double", "f64", 64),
    ("uint8", "u8", 8),
    ("int32", "i32", 32),
    ("int8", "i8", 8),
    ("fp8e4m3", "f8e4m3", 8),
    ("fp8e5m2", "f8e5m2", 8),
    ("fp8e8m0", "f8e8m0", 8),
    ("fp4e2m1", "f4e2m1", 4),
    ("fp6e2m3", "f6e2m3", 6),
    ("fp6e3m2", "f6e3m2", 6),
    ("int4", "i4", 4),
    ("int64", "i64", 64),
    ("boolean", "bool", 8),
    ("fp8e4m3fnuz", "f8e4m3fnuz", 8),
    ("fp8e5m2fnuz", "f8e5m2fnuz", 8),
    ("float8fnuz", "f8", 8),
    ("bfloat8fnuz", "bf8", 8),
    ("int16", "i16", 16),
    ("uint16", "u16", 16),
    ("uint32", "u32", 32),
    ("uint64", "u64", 64),
];
/// What people call them besides.
const ALIASES: [(&str, &str); 7] = [
    ("fp16", "f16"),
    ("float16", "f16"),
    ("fp32", "f32"),
    ("float32", "f32"),
    ("fp64", "f64"),
    ("float64", "f64"),
    ("int", "i32"),
];
const IN_SCHEMA: usize = 15;

impl Element {
    pub const BYTE: Self = Self { name: "u8", bits: 8 };
    pub const HALF: Self = Self { name: "f16", bits: 16 };
    pub const BFLOAT: Self = Self { name: "bf16", bits: 16 };
    pub const FLOAT: Self = Self { name: "f32", bits: 32 };

    /// Takes `HIPDNN_DATA_HALF`, `miopenHalf`, `half`, `float16`, `f16` or `uint8_t`.
    pub fn named(name: &str) -> Option<Self> {
        let bare = name.trim_start_matches("HIPDNN_DATA_").trim_start_matches("miopen").trim_end_matches("_EXT");
        let reduced = bare.trim_end_matches("_t").replace('_', "").to_ascii_lowercase();
        let reduced = ALIASES.iter().find(|(alias, _)| *alias == reduced).map_or(reduced.as_str(), |(_, name)| name);
        let &(_, name, bits) = ELEMENTS.iter().find(|(long, short, _)| [*long, *short].contains(&reduced))?;
        Some(Self { name, bits })
    }

    /// By a demangled name of C++.
    pub fn of_cpp(name: &str) -> Option<Self> {
        Self::named(match name {
            "float" | "double" | "half" | "bool" | "int" => name,
            "_Float16" | "__half" | "c10::Half" => "f16",
            "__bf16" | "hip_bfloat16" | "__hip_bfloat16" | "c10::BFloat16" => "bf16",
            "char" | "signed char" => "i8",
            "unsigned char" => "u8",
            "short" => "i16",
            "unsigned short" => "u16",
            "unsigned int" => "u32",
            "long" | "long long" => "i64",
            "unsigned long" | "unsigned long long" => "u64",
            _ => return None,
        })
    }

    /// What a pointer of this type of C++ leads to. `None` for a plain `char`, which stands for bytes of any type.
    pub fn pointed_at(pointer: &str) -> Option<Self> {
        let name =
            [" const", " volatile", " restrict"].iter().fold(pointer.to_string(), |name, it| name.replace(it, ""));
        let name = name.strip_suffix('*')?;
        let in_vector =
            ["HIP_vector_type<", "std::complex<", "c10::complex<"].iter().find_map(|it| name.strip_prefix(it));
        let element = match in_vector.map_or(Some(name), |rest| rest.split([',', '>']).next())? {
            "__half2" => Self::HALF,
            "__hip_bfloat162" => Self::BFLOAT,
            name => Self::of_cpp(name)?,
        };
        (name != "char").then_some(element)
    }

    pub fn is_float(self) -> bool {
        self.name.starts_with('f') || self.name.starts_with("bf")
    }

    pub fn is_signed_integer(self) -> bool {
        self.name.starts_with('i')
    }

    /// By its number in a serialized graph, where 0 is not set.
    pub(crate) fn numbered(number: u64) -> Option<Self> {
        let &(_, name, bits) = ELEMENTS[..IN_SCHEMA].get(number.checked_sub(1)? as usize)?;
        Some(Self { name, bits })
    }

    /// Floats of 8 bits or fewer give their bits.
    pub fn value(self, bytes: &[u8]) -> f64 {
        let bits = word(bytes);
        match self.name {
            "f16" => float(&half::f16::from_bits(bits as u16).to_f32().to_le_bytes()),
            "bf16" => float(&half::bf16::from_bits(bits as u16).to_f32().to_le_bytes()),
            "f32" | "f64" => float(bytes),
            _ if self.is_signed_integer() => signed(bits, self.bits as usize) as f64,
            _ => bits as f64,
        }
    }

    /// Turns one's bits into its exact value, quickly. `None` for the types that share a byte.
    pub fn decoder(self) -> Option<fn(u64) -> f64> {
        Some(match self.name {
            "f64" => f64::from_bits,
            "f32" => |bits| f32::from_bits(bits as u32).into(),
            "f16" => |bits| half::f16::from_bits(bits as u16).to_f64(),
            "bf16" => |bits| half::bf16::from_bits(bits as u16).to_f64(),
            "f8e5m2" => |bits| half::f16::from_bits((bits as u16) << 8).to_f64(),
            "f8e4m3" => |bits| small_float(bits, 3, 7, bits & 0x7f == 0x7f),
            "f8e4m3fnuz" | "f8" => |bits| small_float(bits, 3, 8, bits == 0x80),
            "f8e5m2fnuz" | "bf8" => |bits| small_float(bits, 2, 16, bits == 0x80),
            "f8e8m0" => |bits| if bits == 0xff { f64::NAN } else { 2f64.powi(bits as i32 - 127) },
            "i8" => |bits| (bits as i8).into(),
            "i16" => |bits| (bits as i16).into(),
            "i32" => |bits| (bits as i32).into(),
            "i64" => |bits| bits as i64 as f64,
            _ if self.bits < 8 => return None,
            _ => |bits| bits as f64,
        })
    }

    /// The bytes that one alone takes.
    pub fn size(self) -> usize {
        self.bits.div_ceil(8).into()
    }
}

/// One of eight bits that has no infinity.
fn small_float(bits: u64, fraction_bits: i32, bias: i32, is_nan: bool) -> f64 {
    let (exponent, fraction) = ((bits as i32 & 0x7f) >> fraction_bits, bits as i32 & ((1 << fraction_bits) - 1));
    let whole = if exponent == 0 { fraction } else { fraction + (1 << fraction_bits) };
    let size = f64::from(whole) * 2f64.powi(exponent.max(1) - bias - fraction_bits);
    match (is_nan, bits & 0x80) {
        (true, _) => f64::NAN,
        (_, 0) => size,
        _ => -size,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_of_eight_bits_have_their_published_limits() {
        let value = |name, bits| Element::named(name).unwrap().decoder().unwrap()(bits);
        let greatest = [("f8e4m3", 0x7e), ("f8e5m2", 0x7b), ("f8e4m3fnuz", 0x7f), ("f8e5m2fnuz", 0x7f)];
        assert_eq!(greatest.map(|(name, bits)| value(name, bits)), [448.0, 57344.0, 240.0, 57344.0]);
        assert_eq!(greatest.map(|(name, _)| (-value(name, 0x81)).log2()), [-9.0, -16.0, -10.0, -17.0]);
        assert!(value("f8e4m3", 0xff).is_nan() && value("f8e4m3fnuz", 0x80).is_nan());
    }
}
