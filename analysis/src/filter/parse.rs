//! Reads a filter, and points at any mistake in it.

use super::error::FilterError;
use super::names::masked;
use super::place::SourcePlace;
use super::{Filter, Pattern, Term, Test};
use crate::units::parse_duration;
use hiptape_formats::api::Library;
use std::ops::{Range, RangeInclusive};

const KEYS: &str =
    "name, kernel, thread, pid, stream, library, caller, uses, range, where, duration, time, seq and depth";
const COMPARISONS: [char; 4] = [':', '=', '<', '>'];

/// The part of the filter that is wrong, and why.
type Parsed<'a, T> = Result<T, (&'a str, String)>;

impl std::str::FromStr for Filter {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Self, FilterError> {
        let terms = split_terms(text).and_then(|terms| terms.into_iter().map(term).collect());
        terms.map(|terms| Self { text: text.trim().into(), terms }).map_err(|(part, message)| FilterError {
            text: text.into(),
            place: place(part, text),
            message,
        })
    }
}

/// Splits at the separators that are outside quotes and brackets.
fn split(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<&str> {
    let mask = masked(text);
    mask.split(is_separator).map(|part| &text[place(part, &mask)]).collect()
}

/// Where a part of a text lies in it.
fn place(part: &str, text: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// Splits at spaces, but for those around an operator, before a unit and in a kernel's signature: `duration > 1 ms` is
/// one term.
fn split_terms(text: &str) -> Parsed<'_, Vec<&str>> {
    if let Some(at) = text.rfind('"').filter(|_| text.matches('"').count() % 2 == 1) {
        return Err((&text[at..], "this quote is not closed".into()));
    }
    let (mask, mut terms) = (masked(text), Vec::<Range<usize>>::new());
    for word in mask.split_whitespace() {
        let own = place(word, &mask);
        let continues = |last: &str| {
            let is_unit = || {
                last.ends_with(|c: char| c.is_ascii_digit()) && {
                    let unit = word.split(['.', ',']).next().unwrap_or(word);
                    unit.starts_with(char::is_alphabetic) && parse_duration(&format!("1{unit}")).is_ok()
                }
            };
            let is_open =
                last.ends_with([':', '=', ',']) || last.ends_with(['<', '>']) && last.matches(['<', '>']).count() == 1;
            let is_signature =
                last.rsplit([':', '=', ',', '!', '-', ' ']).next() == Some("void") && text[own.clone()].contains('(');
            let is_suffix = text[own.clone()].starts_with("[clone ");
            is_open || is_suffix || word.starts_with(COMPARISONS) || word.starts_with(',') || is_unit() || is_signature
        };
        match terms.last_mut() {
            Some(last) if continues(&mask[last.clone()]) => last.end = own.end,
            _ => terms.push(own),
        }
    }
    Ok(terms.into_iter().map(|term| &text[term]).collect())
}

fn term(text: &str) -> Parsed<'_, Term> {
    let (negated, text) = text.strip_prefix(['!', '-']).map_or((false, text), |rest| (true, rest));
    let (key, rest) = text.split_at(masked(text).find(COMPARISONS).filter(|_| !begins_name(text)).unwrap_or(0));
    let (operator, values) = match key {
        "" => rest.split_at(0),
        _ => rest.split_at(if rest[1..].starts_with('=') { 2 } else { 1 }),
    };
    let values = split(values, |c| c == ',').into_iter().map(|value| value.trim().trim_matches('"'));
    let alternatives = values.map(|value| test(key.trim_end(), operator, value)).collect::<Parsed<_>>()?;
    Ok(Term { negated, alternatives })
}

/// No key has these, so they begin a name whose brackets may not be closed.
fn begins_name(text: &str) -> bool {
    text.find(['"', '('])
        .into_iter()
        .chain(text.find("::"))
        .any(|at| text.find(COMPARISONS).is_none_or(|key| at <= key))
}

fn test<'a>(key: &'a str, operator: &'a str, value: &'a str) -> Parsed<'a, Test> {
    let (lower, pattern) = (value.to_lowercase(), Pattern::new(value));
    let function = || Pattern::new(crate::cuda::hip_function(value).unwrap_or(value));
    let number = |prefix: &str, example: &str| {
        let digits = lower.strip_prefix(prefix).unwrap_or(&lower).trim();
        digits.parse().map_err(|_| (value, format!("expected a number, as in {example}")))
    };
    let integer = |text: &str| text.trim().trim_start_matches('#').parse().map_err(|_| "expected a number".into());
    let test = match key.to_lowercase().as_str() {
        "duration" | "dur" => return range(operator, value, parse_duration, false).map(Test::Duration),
        "time" => return range(operator, value, parse_duration, true).map(Test::Time),
        "seq" => return range(operator, value, integer, true).map(Test::Seq),
        "depth" => return range(operator, value, integer, true).map(Test::Depth),
        "" if ["errors", "error", "failed"].contains(&lower.as_str()) => Test::Errors,
        "" if lower == "checkpoint" => Test::Checkpoint,
        "" if lower == "unfinished" => Test::Unfinished,
        "" if ["and", "or", "not", "&&", "||"].contains(&lower.as_str()) => {
            return Err((value, "join terms with a space, list alternatives with commas, and negate with !".into()));
        }
        "" if value.starts_with(COMPARISONS) => return Err((value, format!("a key is missing; the keys are {KEYS}"))),
        "" => Test::AnyName(function()),
        "name" | "function" => Test::Name(function()),
        "kernel" => Test::Kernel(pattern),
        "thread" | "tid" => number("thread", "").map_or(Test::ThreadName(pattern), Test::Thread),
        "pid" | "process" => Test::Pid(number("", "pid:4711")?),
        "stream" if ["null", "default"].contains(&lower.as_str()) => Test::Stream(0),
        "stream" => Test::Stream(number("stream", "stream:2, or stream:null")?),
        "library" | "lib" => match Library::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(value)) {
            Some(library) => Test::Library(library),
            None => {
                return Err((
                    value,
                    "the libraries are HIP, MIOpen, hipDNN, hiprtc, roctx and tensors; for one that calls them, use caller:"
                        .into(),
                ));
            }
        },
        "caller" => Test::Caller(pattern),
        "range" => Test::Range(pattern),
        "where" => {
            let is_lines = |(_, lines): &(&str, &str)| !lines.contains('/');
            let (file, lines) = value.rsplit_once(':').filter(is_lines).unzip();
            let lines = lines.map(|lines| range(":", lines, integer, true)).transpose()?;
            Test::Where(SourcePlace::new(file.unwrap_or(value).trim().trim_matches('"'), lines))
        }
        "uses" => Test::Uses(value.into()),
        _ => return Err((key, format!("`{key}` is no key; the keys are {KEYS}"))),
    };
    match operator {
        _ if value.is_empty() => Err((value, "a value is missing".into())),
        "" | ":" | "=" | "==" => Ok(test),
        _ => Err((operator, format!("`{key}` takes a colon, as in {key}:{value}"))),
    }
}

fn range<'a>(
    operator: &'a str,
    value: &'a str,
    parse: impl Fn(&str) -> Result<u64, String>,
    may_be_exact: bool,
) -> Parsed<'a, RangeInclusive<u64>> {
    let bound = |text: &'a str| parse(text).map_err(|message| (text, message));
    let open_or = |text: &'a str, open| if text.trim().is_empty() { Ok(open) } else { bound(text) };
    let range = match (operator, value.split_once("..")) {
        (">", _) => bound(value)?.saturating_add(1)..=u64::MAX,
        (">=", _) => bound(value)?..=u64::MAX,
        ("<", _) => 0..=bound(value)?.saturating_sub(1),
        ("<=", _) => 0..=bound(value)?,
        (_, Some((from, to))) => open_or(from, 0)?..=open_or(to, u64::MAX)?,
        _ if value.starts_with(['<', '>']) => {
            let (operator, value) = value.split_at(if value[1..].starts_with('=') { 2 } else { 1 });
            return range(operator, value, parse, may_be_exact);
        }
        _ if may_be_exact => bound(value)?..=bound(value)?,
        _ => return Err((value, "expected a bound or a range, as in duration>1ms or duration:1ms..5ms".into())),
    };
    if range.is_empty() { Err((value, "this range ends before it begins".into())) } else { Ok(range) }
}
