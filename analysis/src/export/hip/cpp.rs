//! C++ for what a trace holds. Nothing from the trace can become more than a name, a number or a string.

use anyhow::{Result, ensure};
use hiptape_formats::api::{Model, Type};
use hiptape_formats::bytes::word;

pub fn identifier(name: &str) -> Result<&str> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    ensure!(is_plain && name.starts_with(|c: char| !c.is_ascii_digit()), "{name:?} is no name in C++");
    Ok(name)
}

/// A part of a name, made from any text.
pub fn name_part(text: &str) -> String {
    text.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

pub fn string(bytes: &[u8]) -> String {
    let one = |&byte: &u8| match byte {
        b'"' | b'\\' | b'?' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", bytes.iter().map(one).collect::<String>())
}

/// A backslash, or the trigraph for one, would carry it on into the next line.
pub fn comment(text: &str) -> String {
    let plain = |c: char| if matches!(c, ' '..='~') && !matches!(c, '\\' | '?') { c } else { '_' };
    format!("// {}", text.chars().map(plain).collect::<String>())
}

pub fn type_name(model: &Model, ty: &Type) -> Result<String> {
    Ok(match ty {
        Type::Void => "void".into(),
        Type::Bool => "bool".into(),
        Type::Char => "char".into(),
        Type::Int { size, signed } => format!("{}int{}_t", if *signed { "" } else { "u" }, 8 * u32::from(*size)),
        Type::Float { size } => if *size == 4 { "float" } else { "double" }.into(),
        Type::Callback => "void*".into(),
        Type::Pointer { to, constant } => {
            format!("{}{}*", type_name(model, to)?, if *constant { " const" } else { "" })
        }
        Type::Array { of, len } => format!("std::array<{}, {len}>", type_name(model, of)?),
        Type::Enum(id) => identifier(&model[*id].name)?.into(),
        Type::Struct(id) => identifier(&model[*id].name)?.into(),
        Type::Handle(id) => identifier(&model[*id])?.into(),
    })
}

/// Exactly this `float` or `double`.
pub fn float(bytes: &[u8]) -> String {
    let bits = word(bytes);
    match (bytes.len(), f32::from_bits(bits as u32), f64::from_bits(bits)) {
        (4, single, _) if single.is_finite() => format!("{single:?}f"),
        (4, ..) => format!("__builtin_bit_cast(float, {bits:#x}u)"),
        (_, _, double) if double.is_finite() => format!("{double:?}"),
        _ => format!("__builtin_bit_cast(double, {bits:#x}ull)"),
    }
}

pub fn unsigned(number: u64) -> String {
    if number >> 32 == 0 { number.to_string() } else { format!("{number:#x}") }
}

pub fn seconds(time_ns: u64) -> String {
    format!("{:.3}", time_ns as f64 / 1e9)
}

pub fn signed(number: i64) -> String {
    if number == i64::MIN { "INT64_MIN".into() } else { number.to_string() }
}

/// Declares an array of these bytes, aligned for any type.
pub fn byte_array(name: &str, bytes: &[u8]) -> String {
    let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    let rows = bytes[..used]
        .chunks(16)
        .map(|row| row.iter().map(|byte| format!("{byte:#04x}")).collect::<Vec<_>>().join(", "));
    format!(
        "alignas(16) uint8_t {name}[{}] = {{{}}};",
        bytes.len().max(1),
        rows.collect::<Vec<_>>().join(",\n            ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_string_or_comment() {
        assert_eq!(string(b"a\"); f(\"\\\n\x1b7"), r#""a\"); f(\"\\\012\0337""#);
        assert_eq!(comment("a\nexit(1); \\"), "// a_exit(1); _");
        assert!(identifier("f();g").is_err() && identifier("").is_err());
    }
}
