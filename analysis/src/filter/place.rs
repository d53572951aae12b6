//! Matches a source line, as in `where:train.py:21`.

use super::names::has_wildcard;
use hiptape_formats::trace::StackFrame;
use std::ops::RangeInclusive;
use wildmatch::WildMatch;

#[derive(Clone, Debug)]
pub struct SourcePlace {
    /// Is held against a path with a `/` before it.
    file: WildMatch,
    lines: RangeInclusive<u64>,
}

impl SourcePlace {
    /// With lines, `file` must be the end of the path, so that `train.py:21` is not in `pretrain.py`.
    pub fn new(file: &str, lines: Option<RangeInclusive<u64>>) -> Self {
        let file = file.trim_start_matches("./").trim_start_matches('/');
        let pattern = if lines.is_some() || has_wildcard(file) { format!("*/{file}") } else { format!("*{file}*") };
        Self { file: WildMatch::new_case_insensitive(&pattern), lines: lines.unwrap_or(0..=u64::MAX) }
    }

    pub fn holds(&self, frame: &StackFrame) -> bool {
        frame.line.is_some_and(|line| self.lines.contains(&line.into()))
            && frame.file.as_ref().is_some_and(|file| self.file.matches(&format!("/{file}")))
    }
}
