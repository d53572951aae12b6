//! The tables of `stats`, and what is folded out of them: what a healthy run has too, and most of a long name.

use crate::doctor::{Failed, Unhandled};
use crate::filter::Filter;
use crate::follow::{Seen, Subject};
use crate::names::{Kernel, short_names};
use crate::phrase::{Phrase, Tone};
use crate::ranges::Range;
use crate::source::Source;
use crate::totals::{Row, Totals};
use crate::units;
use hiptape_formats::api::Library;
use hiptape_formats::ids::{FunctionId, SymbolId};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Takes a trace's calls in order.
#[derive(Clone, Default)]
pub struct Tables {
    totals: Totals,
    failures: FxHashMap<Failed, u64>,
    /// For each thread, its last call of depth 0, if that was a library's.
    outermost: Vec<Option<FunctionId>>,
    launchers: FxHashMap<SymbolId, FunctionId>,
    /// The operator that launched each kernel, as long as no other has.
    operators: FxHashMap<SymbolId, Option<Box<str>>>,
    checkpoint_calls: u64,
}

/// The short name of each kernel that ran, by its whole name.
#[derive(Clone, Debug, Default)]
pub struct Names(FxHashMap<String, String>);

impl Names {
    pub fn of(&self, subject: Subject, source: &Source) -> String {
        self.0.get(&subject.name(source)).cloned().unwrap_or_else(|| subject.short_name(source))
    }

    pub fn shorten(&self, phrase: &Phrase) -> Phrase {
        phrase.parts().fold(Phrase::default(), |short, (tone, text)| {
            short.and(tone, self.0.get(text).filter(|_| tone == Tone::Kernel).map_or(text, String::as_str))
        })
    }
}

pub struct Rows {
    pub all: Vec<Row>,
    /// The same with short names, and without registrations and the failures that were handled.
    pub folded: Vec<Row>,
    pub names: Arc<Names>,
    /// How many of each function's failures were.
    pub handled: FxHashMap<FunctionId, u64>,
    /// They are no part of the run, and in no row.
    pub checkpoint_calls: u64,
    registrations: u64,
}

impl Rows {
    /// `7,650 registrations and 18 handled failures`, if there are any.
    pub fn left_out(&self) -> Option<String> {
        let counts = [(self.registrations, "registration"), (self.handled.values().sum(), "handled failure")];
        let parts: Vec<_> = counts.iter().filter(|it| it.0 > 0).map(|it| units::counted(it.0, it.1)).collect();
        (!parts.is_empty()).then(|| units::listed(parts.into_iter()))
    }
}

impl Tables {
    #[inline(always)]
    pub fn add(&mut self, seen: &Seen, filter: &Filter) {
        let (call, thread) = (&seen.call, seen.call.thread.index());
        if seen.is_in_checkpoint() {
            return self.checkpoint_calls += 1;
        }
        self.totals.add(seen, filter);
        if seen.is_error() && filter.passes_call(seen) {
            *self.failures.entry(Failed::of(seen)).or_default() += 1;
        }
        if self.outermost.len() <= thread {
            self.outermost.resize(thread + 1, None);
        }
        if call.depth == 0 {
            let is_librarys = seen.function.library != Library::Hip && seen.function.is_entry_point();
            self.outermost[thread] = is_librarys.then_some(call.function);
        } else if let Some(launcher) = self.outermost[thread] {
            seen.kernels().for_each(|kernel| _ = self.launchers.entry(kernel).or_insert(launcher));
        }
        if seen.process.ranges.has_had_nested() {
            self.note_operator(seen);
        }
    }

    fn note_operator(&mut self, seen: &Seen) {
        for kernel in seen.kernels() {
            if let Some(operator) = seen.process.ranges.innermost(seen.call.thread).and_then(Range::operator) {
                let known = self.operators.entry(kernel).or_insert_with(|| Some(operator.into()));
                known.take_if(|known| **known != *operator);
            }
        }
    }

    pub fn rows(&self, source: &Source, unhandled: &Unhandled) -> Rows {
        let (all, model) = (self.totals.rows(source), &source.trace.model);
        let (names, mut handled, mut registrations) = (self.names(&all, source), FxHashMap::default(), 0);
        for (failed, count) in self.failures.iter().filter(|(failed, _)| unhandled.spares(**failed, model)) {
            *handled.entry(failed.function).or_default() += count;
        }
        let mut folded = all.clone();
        folded.retain_mut(|row| match row.subject {
            Subject::Function(function) => {
                row.total.errors = row.total.errors.saturating_sub(handled.get(&function).copied().unwrap_or(0));
                let is_routine = model[function].traits.registers && row.total.timed == row.total.count;
                registrations += if is_routine { row.total.count } else { 0 };
                !is_routine
            }
            _ => {
                names.0.get(&row.name).into_iter().for_each(|short| row.name.clone_from(short));
                true
            }
        });
        Rows { all, folded, names: names.into(), handled, checkpoint_calls: self.checkpoint_calls, registrations }
    }

    fn names(&self, rows: &[Row], source: &Source) -> Names {
        let symbol = |row: &Row| if let Subject::Kernel(symbol) = row.subject { symbol } else { None };
        let mut signatures: Vec<_> = rows.iter().filter_map(symbol).map(|it| (it, source.signature(it))).collect();
        signatures.sort_by(|a, b| a.1.name.cmp(&b.1.name));
        let launcher = |symbol| {
            let function = self.launchers.get(symbol).map(|function| source.trace.model[*function].name.as_str());
            function.or_else(|| self.operators.get(symbol)?.as_deref())
        };
        let kernels: Vec<_> =
            signatures.iter().map(|(symbol, signature)| Kernel { signature, launcher: launcher(symbol) }).collect();
        Names(signatures.iter().map(|(_, signature)| signature.name.clone()).zip(short_names(&kernels)).collect())
    }
}
