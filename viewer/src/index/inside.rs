//! The device work that a thread queued inside a range, or inside a library's call.

use hiptape_analysis::follow::{Seen, Subject};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::source::Source;
use hiptape_analysis::tables::Names;
use hiptape_analysis::units;
use hiptape_formats::ids::{Seq, ThreadId};
use std::collections::BTreeMap;

/// A thread's calls from one of them on, until a time.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub thread: ThreadId,
    pub first: Seq,
    pub end_ns: u64,
}

impl Stretch {
    /// A call, and the calls that it encloses.
    pub fn of_call(seen: &Seen) -> Self {
        let call = &seen.call;
        Self { thread: call.thread, first: call.seq, end_ns: call.exit.map_or(u64::MAX, |exit| exit.end_ns) }
    }
}

#[derive(Debug, Default)]
pub struct WorkInside {
    /// How often each ran, and for how long in all.
    subjects: BTreeMap<Subject, (u64, u64)>,
    untimed: u64,
}

impl WorkInside {
    pub(super) fn add(&mut self, seen: &Seen) {
        for work in seen.work {
            let (count, total_ns) = self.subjects.entry(work.subject).or_default();
            (*count, *total_ns) = (*count + 1, total_ns.saturating_add(work.duration_ns().unwrap_or(0)));
            self.untimed += u64::from(work.ran_ns.is_none());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.subjects.is_empty()
    }

    /// `2 kernels and 1 transfer in 40.0 us`
    pub fn total(&self) -> Phrase {
        let count = |is_kernel| {
            let alike = self
                .subjects
                .iter()
                .filter(|(subject, _)| matches!(subject, Subject::Kernel(_) | Subject::Collective(_)) == is_kernel);
            alike.map(|(_, (count, _))| count).sum::<u64>()
        };
        let (kernels, transfers) = (count(true), count(false));
        let mut total =
            Phrase::from(match (units::counted(kernels, "kernel"), units::counted(transfers, "transfer")) {
                (kernels, _) if transfers == 0 => kernels,
                (_, transfers) if kernels == 0 => transfers,
                (kernels, transfers) => format!("{kernels} and {transfers}"),
            });
        if self.untimed < kernels + transfers {
            let total_ns = self.subjects.values().map(|(_, total_ns)| *total_ns).fold(0, u64::saturating_add);
            total = total.and(Tone::Faint, " in ").and(Tone::Number, units::duration(total_ns));
        }
        total.and(
            Tone::Warning,
            if self.untimed > 0 { format!(", {} untimed", units::count(self.untimed)) } else { "".into() },
        )
    }

    /// A line for each kernel or kind of transfer that has a time, the longest first.
    pub fn longest(&self, source: &Source, names: &Names, limit: usize) -> Vec<Phrase> {
        let mut subjects: Vec<_> = self.subjects.iter().filter(|(_, (_, total_ns))| *total_ns > 0).collect();
        subjects.sort_by_key(|(_, (_, total_ns))| std::cmp::Reverse(*total_ns));
        let line = |(subject, &(count, total_ns)): (&Subject, &(u64, u64))| {
            let time = Phrase::of(Tone::Number, format!("{:>8} ", units::duration(total_ns)));
            time.and(Tone::Kernel, names.of(*subject, source)).and(Tone::Faint, format!(" x {}", units::count(count)))
        };
        subjects.into_iter().take(limit).map(line).collect()
    }
}
