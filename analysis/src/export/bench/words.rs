//! What both benchmarks spell alike.

use crate::arguments::Arguments;
use hiptape_formats::api::Number;

/// `f32_r`
pub fn type_name(number: Number) -> String {
    let name = match number.element.name {
        "f8e4m3" => "f8",
        "f8e5m2" => "bf8",
        "f8e4m3fnuz" => "f8_fnuz",
        "f8e5m2fnuz" => "bf8_fnuz",
        "f6e2m3" => "f6",
        "f6e3m2" => "bf6",
        "f4e2m1" => "f4",
        name => name,
    };
    format!("{name}_{}", if number.is_complex { 'c' } else { 'r' })
}

/// The options for alpha and beta. One that lay on the device is left to the benchmark's default.
pub fn factors(arguments: Arguments) -> String {
    let one = |name: &str| {
        let [real, imaginary] = arguments.value(name)?.scalar(&arguments.call.inputs)?;
        let imaginary = (imaginary != 0.0).then(|| format!(" --{name}i {imaginary}"));
        Some(format!(" --{name} {real}{}", imaginary.unwrap_or_default()))
    };
    ["alpha", "beta"].into_iter().filter_map(one).collect()
}

/// The letter for a value of one of CBLAS's enums.
pub fn letter(value: u64) -> Option<char> {
    let letters = [(111, "NTC"), (121, "UL"), (131, "NU"), (141, "LR")];
    letters.iter().find_map(|(first, letters)| letters.chars().nth(value.checked_sub(*first)? as usize))
}
