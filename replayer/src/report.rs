//! What a replay found.

use crate::experiments::{Culprit, KernelTime};
use crate::library::Level;
use hiptape_formats::ids::Seq;
use hiptape_formats::text::printable;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Match,
    Reproduced,
    Diverged,
    Incomplete,
}

impl Verdict {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Match | Self::Reproduced => 0,
            Self::Diverged => 1,
            Self::Incomplete => 3,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Difference {
    /// The call whose result differs. For bytes, the copy that fetched them.
    pub seq: Seq,
    pub call: String,
    /// `status`, `bytes`, or the name of an output.
    pub what: String,
    pub recorded: String,
    pub replayed: String,
    /// What an experiment found, if this is its finding and no difference from the recording.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(flatten)]
    pub bytes: Option<ByteDifference>,
}

impl Difference {
    /// Whether two replays have differed in the same way.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let digest = |it: &Self| it.bytes.as_ref().and_then(|bytes| bytes.excerpt.as_ref()).map(|it| it.digest);
        match digest(self) {
            Some(own) => self.seq == other.seq && Some(own) == digest(other),
            // A fault shows at whichever call comes after it, and times differ.
            None => self.what == other.what,
        }
    }
}

/// The bytes around a difference, on their way to becoming [`Numbers`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    /// Where the compared block starts, and where these bytes do.
    pub block: u64,
    pub address: u64,
    pub recorded: Vec<u8>,
    pub replayed: Vec<u8>,
    /// Of the replayed bytes that differ, but for those that new memory may have been filled with.
    pub digest: u64,
}

/// The first number that differs, and a few after it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Numbers {
    #[serde(rename = "type")]
    pub element: String,
    pub recorded: Vec<String>,
    pub replayed: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ByteDifference {
    /// Where the first of them lay in the recorded process's host memory.
    pub host_address: u64,
    pub differing_bytes: u64,
    /// The allocation that they came from.
    pub buffer: String,
    pub buffer_offset: u64,
    /// From the start of the copy.
    pub offset: u64,
    pub last_kernel: Option<String>,
    pub last_kernel_seq: Option<Seq>,
    /// Where the trace has the buffer's type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numbers: Option<Numbers>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<Excerpt>,
    /// The other allocations that the last kernel was handed, and that no earlier call can have written.
    #[serde(skip)]
    pub unwritten_inputs: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    pub level: Level,
    /// How many calls were replayed.
    pub calls: u64,
    /// How many bytes of the GPU's results were compared.
    pub checked_bytes: u64,
    /// How many launches can have fed one of those bytes, and how many cannot. Known once every call was replayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked_launches: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked_launches: Option<u64>,
    pub same_statuses: u64,
    pub same_outputs: u64,
    /// How many numbers the tolerance let through, and the largest of their errors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerated: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_error: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_difference: Option<Difference>,
    /// The recorded failure that happened again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub culprit: Option<Culprit>,
    /// Why it is incomplete.
    pub causes: Vec<String>,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timing: Vec<KernelTime>,
    /// The files that experiments wrote.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub written: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verdict = format!("{:?}", self.verdict).to_lowercase();
        writeln!(f, "{verdict}: {} calls replayed, {} bytes compared", self.calls, self.checked_bytes)?;
        let mut line = |label: &str, text: &str| writeln!(f, "  {label}{}", printable(text));
        self.failure.iter().try_for_each(|failure| line("", failure))?;
        if let Some((can, cannot)) = self.checked_launches.zip(self.unchecked_launches) {
            let (statuses, outputs) = (self.same_statuses, self.same_outputs);
            line("", &format!("launches that can have fed a compared byte: {can}; that cannot: {cannot}"))?;
            line("", &format!("the same as recorded: {statuses} statuses and {outputs} outputs"))?;
        }
        self.causes.iter().try_for_each(|cause| line("cause: ", cause))?;
        if let Some(Difference { seq, call, message: Some(message), .. }) = &self.first_difference {
            line("found: ", &format!("call {seq} ({call}): {message}"))?;
        } else if let Some(Difference { seq, call, what, recorded, replayed, bytes, .. }) = &self.first_difference {
            let place = bytes.as_ref().map_or(what.clone(), |bytes| {
                let ByteDifference { offset, buffer, buffer_offset, differing_bytes, .. } = bytes;
                format!("offset {offset}, which is {buffer}+{buffer_offset:#x}; {differing_bytes} bytes differ")
            });
            line("first difference: ", &format!("call {seq} ({call}), {place}"))?;
            line("  recorded: ", recorded)?;
            line("  replayed: ", replayed)?;
            if let Some(Numbers { element, recorded, replayed }) = bytes.as_ref().and_then(|it| it.numbers.as_ref()) {
                line(&format!("  recorded as {element}: "), &recorded.join(", "))?;
                line(&format!("  replayed as {element}: "), &replayed.join(", "))?;
            }
            if let Some(ByteDifference { last_kernel: Some(kernel), last_kernel_seq: Some(seq), .. }) = bytes {
                line("  last kernel that was handed the buffer: ", &format!("{kernel}, call {seq}"))?;
            }
        }
        if let Some(Culprit { seq, described_by, or_up_to, call, .. }) = &self.culprit {
            let node =
                if described_by == seq { String::new() } else { format!(", in the node of call {described_by}") };
            line("culprit: ", &format!("call {seq}{node}: {call}"))?;
            or_up_to.iter().try_for_each(|last| {
                line("  ", &format!("or a later one up to call {last}: it could not be waited for by itself"))
            })?;
        }
        self.written.iter().try_for_each(|file| line("wrote ", file))?;
        self.notes.iter().try_for_each(|note| line("note: ", note))?;
        if !self.timing.is_empty() {
            line("", &format!("{:>8} {:>10} {:>10} {:>7}  kernel", "launches", "recorded", "replayed", "ratio"))?;
        }
        for KernelTime { kernel, launches, recorded_ns, replayed_ns } in &self.timing {
            let show = |ns: u64| format!("{:.1?}", std::time::Duration::from_nanos(ns));
            let (recorded, replayed) = (recorded_ns.map_or("-".into(), show), show(*replayed_ns));
            let ratio = recorded_ns
                .filter(|&ns| ns > 0)
                .map_or("-".into(), |ns| format!("{:.2}x", *replayed_ns as f64 / ns as f64));
            line("", &format!("{launches:>8} {recorded:>10} {replayed:>10} {ratio:>7}  {kernel}"))?;
        }
        Ok(())
    }
}
