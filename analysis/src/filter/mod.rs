//! The one filter syntax of `view`, `dump`, `stats` and `export`. docs/reading.md describes it.

mod error;
mod names;
mod parse;
mod place;

pub use error::FilterError;

use crate::arguments::Decoded;
use crate::follow::{Ending, Seen, StreamId, Subject, Work};
use crate::ranges::Range;
use hiptape_formats::ids::SymbolId;
use hiptape_formats::text::printable;
use hiptape_formats::trace::Trace;
use place::SourcePlace;
use std::ops::RangeInclusive;
use wildmatch::WildMatch;

/// Matches in any letter case: the whole text if it has a wildcard, else any part.
#[derive(Clone, Debug)]
enum Pattern {
    Part(String),
    Whole(WildMatch),
}

impl Pattern {
    fn new(text: &str) -> Self {
        match names::has_wildcard(text) {
            true => Self::Whole(WildMatch::new_case_insensitive(text)),
            false => Self::Part(text.into()),
        }
    }

    /// Only then is it held against a kernel's parameters, or `float` would name most kernels.
    fn has_parenthesis(&self) -> bool {
        match self {
            Self::Part(part) => part.contains('('),
            Self::Whole(pattern) => pattern.pattern_chars().contains(&'('),
        }
    }

    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Part(part) => text.as_bytes().windows(part.len()).any(|at| at.eq_ignore_ascii_case(part.as_bytes())),
            Self::Whole(pattern) => pattern.matches(text),
        }
    }
}

#[derive(Clone, Debug)]
enum Test {
    /// A function's or a kernel's name.
    AnyName(Pattern),
    Name(Pattern),
    Kernel(Pattern),
    /// Its number in the viewer, or its id in the system.
    Thread(u64),
    ThreadName(Pattern),
    Pid(u64),
    /// 0 is the null stream.
    Stream(u64),
    Library(hiptape_formats::api::Library),
    Caller(Pattern),
    Uses(String),
    /// The name of a roctx range around the call.
    Range(Pattern),
    Where(SourcePlace),
    Errors,
    Unfinished,
    Checkpoint,
    /// The call begins at this time or later, whenever its work runs.
    Since(u64),
    Duration(RangeInclusive<u64>),
    Time(RangeInclusive<u64>),
    Seq(RangeInclusive<u64>),
    Depth(RangeInclusive<u64>),
}

#[derive(Clone, Debug)]
struct Term {
    negated: bool,
    alternatives: Vec<Test>,
}

/// All of its terms must hold. The default one passes everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    text: String,
    terms: Vec<Term>,
}

impl Filter {
    pub fn text(&self) -> &str {
        &self.text
    }

    /// With the other's terms too.
    pub fn and(mut self, other: Self) -> Self {
        self.terms.extend(other.terms);
        Self { text: format!("{} {}", self.text, other.text).trim().into(), ..self }
    }

    /// Leaves out the calls of a trace's checkpoints, which are no part of the run, unless it asks about those.
    pub fn of_the_run(mut self, trace: &Trace) -> Self {
        let is_asked =
            self.terms.iter().flat_map(|term| &term.alternatives).any(|test| matches!(test, Test::Checkpoint));
        if trace.facts.has_checkpoint() && !is_asked {
            self.terms.push(Term { negated: true, alternatives: vec![Test::Checkpoint] });
        }
        self
    }

    /// Only the calls of the run that begin at this time or later.
    pub fn since(mut self, start_ns: u64) -> Self {
        self.terms.push(Term { negated: true, alternatives: vec![Test::Checkpoint] });
        self.terms.push(Term { negated: false, alternatives: vec![Test::Since(start_ns)] });
        self
    }

    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn passes_call(&self, seen: &Seen) -> bool {
        self.passes(seen, None)
    }

    /// Work has its own kernel, stream and times, and is like its call in all else.
    pub fn passes_work(&self, seen: &Seen, work: &Work) -> bool {
        self.passes(seen, Some(work))
    }

    /// A range has its own name, thread and times, and is like the call that ended it in all else.
    pub fn passes_range(&self, seen: &Seen, range: &Range) -> bool {
        self.satisfies(|test| test.holds_for_range(seen, range))
    }

    /// Whether the call passes, or any work that it queued.
    pub fn passes_either(&self, seen: &Seen) -> bool {
        self.passes_call(seen) || seen.work.iter().any(|work| self.passes_work(seen, work))
    }

    fn passes(&self, seen: &Seen, work: Option<&Work>) -> bool {
        self.satisfies(|test| test.holds(seen, work))
    }

    fn satisfies(&self, holds: impl Fn(&Test) -> bool) -> bool {
        self.terms.iter().all(|term| term.alternatives.iter().any(&holds) != term.negated)
    }
}

impl Test {
    fn holds_for_range(&self, seen: &Seen, range: &Range) -> bool {
        let thread = &seen.source.trace.facts.threads[range.thread.index()];
        match self {
            Self::AnyName(pattern) => pattern.matches(&range.name),
            Self::Thread(number) => [u64::from(range.thread.0) + 1, thread.tid.into()].contains(number),
            Self::ThreadName(pattern) => pattern.matches(&thread.name),
            Self::Duration(sought) => range.duration_ns().is_some_and(|duration| sought.contains(&duration)),
            Self::Time(sought) => {
                range.start_ns <= *sought.end() && range.end_ns.unwrap_or(u64::MAX) >= *sought.start()
            }
            _ => self.holds(seen, None),
        }
    }

    fn holds(&self, seen: &Seen, work: Option<&Work>) -> bool {
        let (call, facts) = (&seen.call, &seen.source.trace.facts);
        let thread = &facts.threads[call.thread.index()];
        let ran = work.and_then(|work| work.ran_ns.as_ref());
        match self {
            Self::AnyName(pattern) => {
                let names_range =
                    || seen.process.ranges.changed_by(call.seq).is_some_and(|range| pattern.matches(&range.name));
                pattern.matches(&seen.function.name) || has_kernel(pattern, seen, work) || names_range()
            }
            Self::Name(pattern) => pattern.matches(&seen.function.name),
            Self::Kernel(pattern) => has_kernel(pattern, seen, work),
            Self::Thread(number) => [u64::from(call.thread.0) + 1, thread.tid.into()].contains(number),
            Self::ThreadName(pattern) => pattern.matches(&thread.name),
            Self::Pid(pid) => u64::from(facts.process_of(call.thread).pid) == *pid,
            Self::Stream(sought) => {
                let is_sought = |stream| match stream {
                    StreamId::Null { .. } => *sought == 0,
                    StreamId::Created { number, .. } => *sought != 0 && u64::from(number) == *sought,
                    StreamId::PerThread { .. } => false,
                };
                work.map_or_else(|| seen.streams().any(is_sought), |work| is_sought(work.stream))
            }
            Self::Library(library) => seen.function.library == *library,
            Self::Caller(pattern) => pattern.matches(seen.source.caller(call.caller)),
            Self::Uses(sought) => Decoded::of(seen).mentions(|name, _| name.eq_ignore_ascii_case(sought)),
            Self::Range(pattern) => {
                let ranges = &seen.process.ranges;
                ranges.around(call.thread).chain(ranges.changed_by(call.seq)).any(|range| pattern.matches(&range.name))
            }
            Self::Where(place) => {
                let frames = [seen.own_frame(), work.and_then(|work| seen.frame_of(work))];
                frames.into_iter().flatten().any(|frame| place.holds(frame))
            }
            Self::Errors => seen.is_error(),
            Self::Since(start_ns) => seen.call.start_ns >= *start_ns,
            Self::Checkpoint => seen.is_in_checkpoint(),
            Self::Unfinished => seen.ending == Ending::Unfinished,
            Self::Duration(range) => {
                work.map_or(call.duration_ns(), Work::duration_ns).is_some_and(|duration| range.contains(&duration))
            }
            Self::Time(range) => {
                let own = call.start_ns..call.exit.map_or(u64::MAX, |exit| exit.end_ns);
                let time = ran.unwrap_or(&own);
                time.start <= *range.end() && time.end >= *range.start()
            }
            Self::Seq(range) => range.contains(&call.seq.0),
            Self::Depth(range) => range.contains(&call.depth.into()),
        }
    }
}

fn has_kernel(pattern: &Pattern, seen: &Seen, work: Option<&Work>) -> bool {
    let fits = |symbol: SymbolId| {
        let signature = seen.source.signature(symbol);
        let mangled = || seen.source.trace.facts.symbols.get(&symbol).map_or("", |symbol| &symbol.name);
        let is_mangled =
            matches!(pattern, Pattern::Part(part) if part.starts_with("_Z") && mangled().starts_with(part));
        let names = [&signature.name, &signature.short].into_iter();
        let mut names = names.chain(pattern.has_parenthesis().then_some(&signature.full));
        is_mangled || names.any(|name| pattern.matches(&printable(name)))
    };
    let runs = |work: &Work| match work.subject {
        Subject::Kernel(Some(symbol)) => fits(symbol),
        Subject::Collective(function) => pattern.matches(&seen.model()[function].name),
        _ => false,
    };
    work.map_or_else(|| seen.kernels().any(fits) || seen.work.iter().any(runs), runs)
}
