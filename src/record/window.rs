//! The options that choose which part of a run is recorded.

use crate::values;
use anyhow::{Result, ensure};
use hiptape_tracer::{MAX_RANGE_NAME, Moment, Plan};
use std::time::Duration;

const FORMS: &str = "expected a time such as 90s or 2h, range:NAME, range:NAME#N, call:N, profiler or manual";

#[derive(clap::Args)]
#[command(next_help_heading = "Part of a long run")]
pub struct WindowArgs {
    /// Keep only the last TIME of the run, or more, such as 2min. The file replays by itself, and does not grow with the run
    #[arg(long, value_name = "TIME", value_parser = keep)]
    keep: Option<Duration>,
    /// Begin recording at WHEN, with a checkpoint: a time such as 2h; range:NAME or range:NAME#N, where the first or Nth
    /// roctx range of that name begins; call:N; profiler, at hipProfilerStart or roctxProfilerResume; or manual, at
    /// `hiptape control PID start`
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    start: Option<Moment>,
    /// End recording at WHEN, which has the same forms and counts from the command's start too. The command carries on
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    stop: Option<Moment>,
}

impl WindowArgs {
    pub fn plan(self) -> Result<Plan> {
        let is_empty = match (&self.start, &self.stop) {
            (Some(Moment::Time(start)), Some(Moment::Time(stop))) => stop <= start,
            (Some(Moment::Call(start)), Some(Moment::Call(stop))) => stop <= start,
            (Some(Moment::Range { name, number: start }), Some(Moment::Range { name: same, number: stop })) => {
                name == same && stop <= start
            }
            (_, stop) => [Moment::Time(Duration::ZERO), Moment::Call(1)].iter().any(|it| Some(it) == stop.as_ref()),
        };
        ensure!(!is_empty, "--stop must come after --start; both count from the start of the command");
        Ok(Plan {
            start: self.start.filter(|start| *start != Moment::Time(Duration::ZERO)),
            stop: self.stop,
            keep: self.keep,
        })
    }
}

fn keep(text: &str) -> Result<Duration, String> {
    Some(values::time(text)?).filter(|time| !time.is_zero()).ok_or("expected a time above 0, such as 2min".into())
}

fn count(text: &str) -> Result<u64, String> {
    values::seq(text).ok().map(|seq| seq.0).filter(|&number| number > 0).ok_or("ranges and calls count from 1".into())
}

fn moment(text: &str) -> Result<Moment, String> {
    let (kind, rest) = text.split_once(':').map_or((text, None), |(kind, rest)| (kind, Some(rest)));
    match (kind.trim().to_lowercase().as_str(), rest) {
        ("profiler", None) => Ok(Moment::Profiler),
        ("manual", None) => Ok(Moment::Manual),
        ("call", Some(number)) => count(number).map(Moment::Call),
        ("range", Some(rest)) => {
            // A name can have a # of its own, as `ProfilerStep#3` does. Then `#1` must follow it.
            let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
            let (name, number) = rest.rsplit_once('#').filter(|(_, number)| is_number(number)).unwrap_or((rest, "1"));
            match name.len() {
                0 => Err("expected the name of a range, as in range:step#100".into()),
                1..=MAX_RANGE_NAME => Ok(Moment::Range { name: name.into(), number: count(number)? }),
                _ => Err(format!("the name of a range can have at most {MAX_RANGE_NAME} bytes")),
            }
        }
        (kind, None) if kind.starts_with(|first: char| first.is_ascii_digit() || first == '.') => {
            values::time(text).map(Moment::Time)
        }
        _ => Err(FORMS.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, seconds) in [("2min", 120), ("2m", 120), ("2 MIN", 120), ("90s", 90), ("90", 90), ("1.5h", 5400)] {
            assert_eq!(moment(text), Ok(Moment::Time(Duration::from_secs(seconds))), "{text}");
            assert_eq!(keep(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert!(keep("0").is_err() && keep("forever").is_err() && moment("-1s").is_err() && moment("soon").is_err());
    }

    #[test]
    fn a_range_keeps_its_case_and_its_own_signs() {
        let range = |name: &str, number| Ok(Moment::Range { name: name.into(), number });
        assert_eq!(moment("Range:Step"), range("Step", 1));
        assert_eq!(moment("range:aten::mm#12"), range("aten::mm", 12));
        assert_eq!(moment("range:ProfilerStep#3#1"), range("ProfilerStep#3", 1));
        assert_eq!(moment("range:C# pass"), range("C# pass", 1));
        assert!(["range:", "range:#2", "range:step#0", "range", "call:0"].iter().all(|text| moment(text).is_err()));
    }
}
