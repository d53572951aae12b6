//! The values of options that several verbs have, as people write them.

use hiptape_analysis::units::parse_duration;
use hiptape_formats::ids::Seq;
use std::time::Duration;

/// The viewer shows a call as `#4711`, and counts as `4,711`.
pub fn seq(text: &str) -> Result<Seq, &'static str> {
    let digits = text.trim().trim_start_matches('#').replace([',', '_'], "");
    digits.parse().map(Seq).map_err(|_| "expected the number of a call, as `hiptape dump` shows it")
}

/// A number with no unit is of seconds.
pub fn time(text: &str) -> Result<Duration, String> {
    let unit = if text.trim().parse::<f64>().is_ok() { "s" } else { "" };
    parse_duration(&format!("{text}{unit}")).map(Duration::from_nanos)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_a_unit_or_is_of_seconds() {
        for text in ["0.5", "0.5S", "500ms", " 0.5 s"] {
            assert_eq!(time(text), Ok(Duration::from_millis(500)), "{text}");
        }
        assert!(time("-1").is_err() && time("soon").is_err());
    }
}
