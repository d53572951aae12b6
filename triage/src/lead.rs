//! A finding, with how it was found.

use crate::kinds;
use anyhow::Result;
use hiptape_analysis::doctor::observed::mentions;
use hiptape_analysis::doctor::{Finding, Kind, Mention, Severity};
use hiptape_analysis::source::Source;
use hiptape_formats::ids::{Seq, SymbolId};
use hiptape_formats::trace::StackFrame;
use hiptape_replayer::Culprit;

const LAUNCHED: &str = "launched by";
const NODE: &str = "node set by";

/// A way to look at a trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Doctor {
        hang_after_ns: u64,
    },
    Check,
    /// Waits after each operation, for a failure of this kind.
    Sync(Kind),
    Nans,
    Guard,
    Fills,
    Orders,
    Graphs,
    Repeat,
    Pools,
}

/// A launch, and the call that described it, which is another for a graph's node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launch {
    pub seq: Seq,
    pub described_by: Seq,
}

impl Launch {
    pub fn of(culprit: &Culprit) -> Self {
        Self { seq: culprit.seq, described_by: culprit.described_by }
    }

    pub fn node(self) -> Option<Seq> {
        (self.described_by != self.seq).then_some(self.described_by)
    }

    pub fn calls_as(self, role: &'static str) -> Vec<(&'static str, Seq)> {
        [(role, self.seq)].into_iter().chain(self.node().map(|node| (NODE, node))).collect()
    }

    pub fn calls(self) -> Vec<(&'static str, Seq)> {
        self.calls_as(LAUNCHED)
    }
}

#[derive(Clone, Debug)]
pub struct Lead {
    /// An error has been shown, and a warning is only suspected.
    pub finding: Finding,
    pub method: Method,
    /// What shows it, as a sentence.
    pub evidence: String,
    /// The one launch in which it happens.
    pub launch: Option<Launch>,
}

impl Lead {
    pub fn new(finding: Finding, method: Method, evidence: impl Into<String>) -> Self {
        let seq_of = |role| finding.calls.iter().find(|call| call.role == role).map(|call| call.site.seq);
        let launch = seq_of(LAUNCHED).map(|seq| Launch { seq, described_by: seq_of(NODE).unwrap_or(seq) });
        Self { finding, method, evidence: evidence.into(), launch }
    }

    pub fn kind(&self) -> Kind {
        self.finding.kind
    }

    pub fn is_shown(&self) -> bool {
        self.finding.severity == Severity::Error
    }

    /// It is about a call that should not block, and is stuck behind another thread's wait.
    pub fn is_held_up(&self) -> bool {
        self.finding.calls.iter().any(|call| call.role == "behind")
    }

    pub fn seqs(&self) -> impl Iterator<Item = Seq> {
        self.finding.calls.iter().map(|call| call.site.seq)
    }

    /// The call whose line the user should look at. A graph's node has the line that captured it.
    pub fn main_call<'a>(&'a self, source: &Source) -> Option<&'a Mention> {
        let calls = &self.finding.calls;
        // The CPU's side of a race has no call of its own.
        let is_own = |call: &Mention| match self.finding.race().filter(|_| self.kind() == kinds::HOST_RACE) {
            Some([first, _]) => call.site.seq == first.site.seq,
            None => call.site.seq == self.finding.seq,
        };
        let own = calls.iter().position(is_own).unwrap_or(0);
        let node = calls.get(own + 1).filter(|call| call.role == NODE && call.site.own_frame(source).is_some());
        node.or(calls.get(own))
    }

    pub fn frame<'a>(&self, source: &'a Source) -> Option<&'a StackFrame> {
        self.main_call(source)?.site.own_frame(source)
    }

    /// Of the kernel that it is about. Traces that are made from another keep those ids.
    pub fn kernel(&self) -> Option<SymbolId> {
        let described_by = self.launch?.described_by;
        self.finding.calls.iter().find(|call| call.site.seq == described_by)?.site.symbol
    }

    /// Whether it is the same mistake, in this trace or in a smaller one.
    pub fn is_like(&self, other: &Self) -> bool {
        let kernels = self.kernel().zip(other.kernel()).filter(|_| !kinds::is_race(self.kind()));
        self.kind() == other.kind() && kernels.is_none_or(|(own, other)| own == other)
    }
}

/// Gives a finding its calls, each with its role.
pub fn with_calls(finding: Finding, source: &Source, calls: &[(&'static str, Seq)]) -> Result<Finding> {
    Ok(Finding { calls: mentions(source, calls)?, ..finding })
}

/// `kernel scale (#12)`, or `kernel scale (#7), a node of hipGraphLaunch (#12)`. The calls are those of a [`Launch`].
pub fn name_of_launch(calls: &[Mention], source: &Source) -> String {
    match calls {
        [launch, node, ..] if node.role == NODE => {
            format!("{}, a node of {},", node.site.name(source), launch.site.call(source))
        }
        _ => calls.first().map(|launch| launch.site.name(source)).unwrap_or_default(),
    }
}
