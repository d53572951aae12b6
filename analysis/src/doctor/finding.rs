//! What the doctor has to say, with repeats folded together.

use super::command::command_line;
use super::site::{Origin, Site, frame_text};
use super::visit::in_ranges;
use crate::phrase::{Phrase, Tone};
use crate::source::Source;
use crate::units;
use hiptape_formats::ids::Seq;
use hiptape_formats::observation::Inside;
use hiptape_formats::text::printable;
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use std::sync::Arc;

/// For each kind and severity. Further ones are only counted.
const MAX_FINDINGS: usize = 50;
const MAX_FRAMES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind(pub &'static str);

pub(super) const STREAM_RACE: Kind = Kind("stream-race");

impl Kind {
    pub fn name(self) -> &'static str {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    /// The trace proves it.
    Error,
    /// It is only suspected, and the finding says why.
    Warning,
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }

    pub fn tone(self) -> Tone {
        match self {
            Self::Error => Tone::Error,
            Self::Warning => Tone::Warning,
            Self::Note => Tone::Faint,
        }
    }

    pub fn error_if(is_proved: bool) -> Self {
        if is_proved { Self::Error } else { Self::Warning }
    }
}

/// A call that has a part in a finding.
#[derive(Clone, Debug, PartialEq)]
pub struct Mention {
    /// Such as `freed by`.
    pub role: &'static str,
    pub site: Site,
    /// The names of the ranges around it, once a diagnosis has looked them up.
    pub ranges: Vec<String>,
}

/// All of its text is safe to print.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    /// The call that it is about.
    pub seq: Seq,
    /// One line that stands alone.
    pub message: String,
    pub details: Vec<String>,
    pub calls: Vec<Mention>,
    /// What to do about it.
    pub next: String,
    /// The arguments of a hiptape command that helps with that, all but the trace.
    pub command: Option<String>,
    /// How often it happened. The rest describes the first time.
    pub count: u64,
    /// Only `check` knows it.
    pub inside: Option<Inside>,
    /// The time at stake, in a note on speed.
    pub cost_ns: Option<u64>,
    /// A healthy run has it too, so it is shown only to those who ask.
    pub is_folded: bool,
}

impl Finding {
    pub fn new(kind: Kind, severity: Severity, seq: Seq, message: impl AsRef<str>) -> Self {
        let (message, details, calls) = (printable(message.as_ref()).into(), Vec::new(), Vec::new());
        Self {
            kind,
            severity,
            seq,
            message,
            details,
            calls,
            next: String::new(),
            command: None,
            count: 1,
            inside: None,
            cost_ns: None,
            is_folded: false,
        }
    }

    /// Adds a sentence to the message.
    pub fn and(mut self, sentence: impl AsRef<str>) -> Self {
        if !sentence.as_ref().is_empty() {
            self.message = format!("{} {}", self.message, printable(sentence.as_ref()));
        }
        self
    }

    pub fn details(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(lines.into_iter().map(|line| printable(&line).into()));
        self
    }

    pub(super) fn call(mut self, role: &'static str, site: impl Into<Option<Site>>) -> Self {
        self.calls.extend(site.into().map(|site| Mention { role, site, ranges: Vec::new() }));
        self
    }

    pub fn next(self, advice: impl AsRef<str>) -> Self {
        Self { next: printable(advice.as_ref()).into(), ..self }
    }

    pub(super) fn command(self, arguments: impl Into<String>) -> Self {
        Self { command: Some(arguments.into()), ..self }
    }

    /// By severity, and then by the place of its kind. Notes on speed go before the last kind, the costliest first.
    pub(super) fn rank(&self, kinds: &[Kind]) -> impl Ord + use<> {
        let place = kinds.iter().position(|kind| *kind == self.kind);
        let place = if self.cost_ns.is_some() { kinds.len().checked_sub(1) } else { place };
        (self.is_folded, self.severity, place, std::cmp::Reverse(self.cost_ns))
    }

    /// The two calls whose order a race is about, the earlier first. For two nodes of one graph, those that set them.
    pub fn race(&self) -> Option<[&Mention; 2]> {
        let with = |role| self.calls.iter().filter(move |call| call.role == role);
        let nodes = || with("node set by").next().zip(with("node set by").nth(1)).filter(|_| self.kind == STREAM_RACE);
        let (a, b) = with("first").next().zip(with("second").next()).or_else(nodes)?;
        Some(if a.site.seq <= b.site.seq { [a, b] } else { [b, a] })
    }

    /// `error: use-after-free: ...`
    pub fn headline(&self) -> Phrase {
        let times = if self.count > 1 { format!(" ({} times)", units::count(self.count)) } else { String::new() };
        let label = format!("{}: {}: ", self.severity.name(), self.kind.name());
        Phrase::of(self.severity.tone(), label).and(Tone::Plain, &self.message).and(Tone::Faint, times)
    }

    pub(super) fn write(&self, out: &mut dyn Write, source: &Source) -> io::Result<()> {
        writeln!(out, "{}", self.headline())?;
        self.body(source).iter().try_for_each(|line| writeln!(out, "    {line}"))?;
        writeln!(out)
    }

    /// The whole command to run next.
    pub fn command_line(&self, source: &Source) -> Option<String> {
        self.command.as_deref().map(|arguments| command_line(&source.path, arguments))
    }

    /// What goes below the headline: details, each call with its stack, and the next step.
    pub fn body(&self, source: &Source) -> Vec<Phrase> {
        self.body_across(&|_| source, &|_| String::new())
    }

    /// The same for calls of several traces. Each call has its trace, and some text to go before it, by its index.
    pub(super) fn body_across<'a>(
        &self,
        source_of: &dyn Fn(usize) -> &'a Source,
        owner: &dyn Fn(usize) -> String,
    ) -> Vec<Phrase> {
        // A call that has its ranges shows them itself.
        let is_repeat = |line: &&String| self.calls.iter().any(|call| in_ranges(&call.ranges).as_ref() == Some(line));
        let mut lines: Vec<Phrase> = self.details.iter().filter(|line| !is_repeat(line)).map(Phrase::from).collect();
        let width = self.calls.iter().map(|call| call.role.len()).max().unwrap_or(0);
        for (index, Mention { role, site, ranges }) in self.calls.iter().enumerate() {
            let source = source_of(index);
            let range = if ranges.is_empty() { String::new() } else { format!(", range \"{}\"", ranges.join(" > ")) };
            let call = owner(index) + &site.describe(source) + &range;
            lines.push(Phrase::of(Tone::Faint, format!("{role:width$}  ")).and(Tone::Plain, call));
            let frames = site.own_frames(source);
            let more = frames.len().checked_sub(MAX_FRAMES).filter(|more| *more > 0);
            let texts = frames.iter().take(MAX_FRAMES).map(frame_text);
            let texts = texts.chain(more.map(|more| format!("and {more} more, which --json lists")));
            lines.extend(texts.map(|text| Phrase::of(Tone::Text, format!("{:width$}    {text}", ""))));
        }
        lines.push(Phrase::of(Tone::Good, "next: ").and(Tone::Plain, &self.next));
        let command = self.command.as_ref().and_then(|_| self.command_line(source_of(0)));
        lines.extend(command.map(|command| Phrase::of(Tone::Strong, format!("      {command}"))));
        lines
    }
}

/// Findings with the same key are repeats of one mistake.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RepeatKey(Kind, Severity, Origin, Option<Origin>);

#[derive(Clone, Default)]
pub(super) struct Findings {
    /// With their counts, so that a copy of the doctor need not copy their text.
    list: Vec<(Arc<Finding>, u64)>,
    places: FxHashMap<RepeatKey, usize>,
    /// Those that come before the others of their kind.
    causes: Vec<(Kind, Seq)>,
    /// For each kind and severity: how many are listed, where the last is, and how many did not fit.
    tallies: FxHashMap<(Kind, Severity), (usize, usize, u64)>,
}

impl Findings {
    /// `describe` gets a finding that lacks only its text, and runs only if this is no repeat.
    pub fn add(
        &mut self,
        (kind, severity): (Kind, Severity),
        (site, other): (&Site, Option<&Site>),
        describe: impl FnOnce(&dyn Fn(String) -> Finding) -> Finding,
    ) {
        let key = RepeatKey(kind, severity, site.origin(), other.map(Site::origin));
        match self.places.get(&key).copied() {
            Some(place) => self.list[place].1 += 1,
            None if self.make_room(kind, severity) => {
                self.places.insert(key, self.list.len());
                self.list.push((describe(&|message| Finding::new(kind, severity, site.seq, message)).into(), 1));
            }
            None => {}
        }
    }

    /// Adds one that has no repeats, or that its check has counted itself.
    pub fn push(&mut self, finding: Finding) {
        if self.make_room(finding.kind, finding.severity) {
            let count = finding.count;
            self.list.push((finding.into(), count));
        }
    }

    /// The same for one that the others of its kind follow from.
    pub fn push_as_cause(&mut self, finding: Finding) {
        self.causes.push((finding.kind, finding.seq));
        self.push(finding);
    }

    pub fn has_error_about(&self, seq: Seq) -> bool {
        self.list.iter().any(|(finding, _)| finding.seq == seq && finding.severity == Severity::Error)
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Adds a line to those from this place on that are about this call.
    pub fn remark(&mut self, from: usize, seq: Seq, line: &str) {
        for (finding, _) in self.list[from..].iter_mut().filter(|(finding, _)| finding.seq == seq) {
            Arc::make_mut(finding).details.push(line.into());
        }
    }

    fn make_room(&mut self, kind: Kind, severity: Severity) -> bool {
        let (listed, last, left_out) = self.tallies.entry((kind, severity)).or_default();
        let has_room = *listed < MAX_FINDINGS;
        match has_room {
            true => (*listed, *last) = (*listed + 1, self.list.len()),
            false => *left_out += 1,
        }
        has_room
    }

    /// By severity, and then by the place of their kind in `kinds`.
    pub fn sorted(self, kinds: &[Kind]) -> Vec<Finding> {
        let counted = |(finding, count)| Finding { count, ..Arc::unwrap_or_clone(finding) };
        let mut list: Vec<_> = self.list.into_iter().map(counted).collect();
        for (_, last, left_out) in self.tallies.into_values().filter(|tally| tally.2 > 0) {
            list[last].details.push(format!("{} more of this kind are not listed.", units::count(left_out)));
        }
        let is_effect = |finding: &Finding| !self.causes.contains(&(finding.kind, finding.seq));
        list.sort_by_key(|finding| (finding.rank(kinds), is_effect(finding), finding.seq));
        list
    }
}
