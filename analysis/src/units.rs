//! Times, sizes and counts, as people read and type them.

const TIME_UNITS: [(&str, u64); 4] = [("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1_000), ("ns", 1)];

fn three_digits(value: f64, unit: &str) -> String {
    let decimals = match value {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {unit}")
}

pub fn duration(ns: u64) -> String {
    let seconds = ns / 1_000_000_000;
    match TIME_UNITS.iter().find(|(_, unit)| ns >= unit - unit / 2000) {
        _ if seconds >= 3600 => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
        _ if seconds >= 100 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        Some(&(name, unit)) if unit > 1 => three_digits(ns as f64 / unit as f64, name),
        _ => format!("{ns} ns"),
    }
}

/// A moment, with the digits that tell it from one that is `step_ns` away.
pub fn moment(ns: u64, step_ns: u64) -> String {
    let (name, unit) = *TIME_UNITS.iter().find(|(_, unit)| ns.max(step_ns) >= *unit).unwrap_or(&TIME_UNITS[3]);
    let decimals = unit.ilog10().saturating_sub(step_ns.max(1).ilog10());
    match decimals as usize {
        0 => format!("{} {name}", ns / unit),
        width => format!("{}.{:0width$} {name}", ns / unit, ns % unit / (unit / 10u64.pow(decimals))),
    }
}

pub fn seconds(ns: u64) -> String {
    let mut text = String::new();
    push_seconds(&mut text, ns);
    text
}

pub fn push_seconds(text: &mut String, ns: u64) {
    let mut digits = itoa::Buffer::new();
    text.push_str(digits.format(ns / 1_000_000_000));
    text.push('.');
    text.push_str(&digits.format(1_000_000 + ns / 1000 % 1_000_000)[1..]);
}

pub fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    match ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize] {
        unit if bytes.is_multiple_of(1024u64.pow(power)) => format!("{} {unit}", bytes / 1024u64.pow(power)),
        unit => three_digits(bytes as f64 / 1024f64.powi(power as i32), unit),
    }
}

pub fn bandwidth(bytes: u64, ns: u64) -> String {
    match bytes as f64 / ns.max(1) as f64 {
        rate @ 1.0.. => three_digits(rate, "GB/s"),
        rate => three_digits(rate * 1e3, "MB/s"),
    }
}

/// `1.25 TFLOP/s`
pub fn flop_rate(per_second: f64) -> String {
    let power = (per_second.max(1.0).log10() as usize / 3).min(5);
    three_digits(per_second / 1000f64.powi(power as i32), &format!("{}FLOP/s", ["", "k", "M", "G", "T", "P"][power]))
}

pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// `1 call`, `2 calls`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `a`, `a and b`, or `a, b, c and 4 more`
pub fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    const MAX_ITEMS: usize = 3;
    let more = items.len().saturating_sub(MAX_ITEMS);
    let mut items: Vec<_> = items.take(MAX_ITEMS).chain((more > 0).then(|| format!("{more} more"))).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// Reads `1.5ms`, `20 µs`, `3 Seconds`, `1e3ns` or `1m30s`.
pub fn parse_duration(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    if lower == "0" {
        return Ok(0);
    }
    let (mut rest, mut total) = (lower.as_str(), 0.0);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c: char| c.is_alphabetic() && c != 'e').unwrap_or(rest.len()));
        let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
        let number = number.ok_or("expected a time, such as 1.5ms")?;
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let singular = if unit.chars().count() > 2 { unit.trim_end_matches('s') } else { unit };
        total += number
            * match singular {
                "ns" | "nsec" | "nanosecond" => 1.0,
                "us" | "µs" | "μs" | "usec" | "microsecond" => 1e3,
                "ms" | "msec" | "millisecond" => 1e6,
                "s" | "sec" | "second" => 1e9,
                "m" | "min" | "minute" => 60e9,
                "h" | "hr" | "hour" => 3600e9,
                "" => return Err("a time needs a unit: ns, us, ms, s, min or h".into()),
                _ => return Err(format!("`{unit}` is no unit of time; use ns, us, ms, s, min or h")),
            };
        if tail.is_empty() {
            return Ok(total.round() as u64);
        }
        rest = tail;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_digits() {
        let shown = [0, 999, 1000, 12_345, 999_999, 150_000_000_000].map(duration);
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 us", "12.3 us", "1.00 ms", "2m 30s"]);
    }

    #[test]
    fn moments_have_the_digits_of_their_step() {
        assert_eq!(moment(1_500_000_020, 10), "1.50000002 s");
        assert_eq!(moment(40_000_000, 20_000_000), "40 ms");
    }

    #[test]
    fn a_duration_has_many_spellings() {
        for text in ["1.5ms", "1.5 MS", "1500us", "1500µs", "1.5e6ns", ".0015 seconds", "1ms500us", "1.5msecs"] {
            assert_eq!(parse_duration(text), Ok(1_500_000), "{text}");
        }
        for text in ["", "5", "-1ms", "ms", "1 parsec"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
