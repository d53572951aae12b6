//! What a replay found.

use crate::protocol::difference::{ByteDifference, Difference, Numbers};
use crate::protocol::level::Level;
use hiptape_formats::ids::Seq;
use hiptape_formats::text::printable;
use hiptape_formats::whereabouts::Whereabouts;
use serde::Serialize;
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

/// The operation that an experiment points at.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Culprit {
    pub seq: Seq,
    /// The call that holds its arguments, which is another one for a graph's node.
    pub described_by: Seq,
    /// It could not be waited for by itself, so any operation up to this one may be to blame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub or_up_to: Option<Seq>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// The type and shape of the tensor that it wrote, and the call that announced that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tensor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated_by: Option<Seq>,
    /// That call's line, for the caller to fill in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated_at: Option<String>,
    /// `described_by` with its arguments, for the caller to fill in. Until then it is the function's name.
    pub call: String,
    /// For the caller to fill in too. A node has the line that captured it.
    #[serde(flatten)]
    pub whereabouts: Whereabouts,
    #[serde(skip)]
    pub nan_origin: Option<NanOrigin>,
}

/// How a kernel came by its new NaNs.
#[derive(Clone, Debug, PartialEq)]
pub enum NanOrigin {
    /// It was not seen to be handed any. With what stands out about its inputs at the same elements, as sentences.
    Computed(Vec<String>),
    Kernel(Seq),
    Upload(Seq),
    /// They are what new memory was filled with.
    Unwritten,
    /// They are the integers that this launch had left there.
    Leftover(Seq),
}

/// One of the launches that made NaNs.
#[derive(Clone, Debug, Serialize)]
pub struct Hit {
    pub message: String,
    #[serde(flatten)]
    pub culprit: Culprit,
}

/// All the timed launches of one kernel.
#[derive(Clone, Debug, Default, Serialize)]
pub struct KernelTime {
    pub kernel: String,
    pub launches: u64,
    /// `None` unless the trace has a time for each of them.
    pub recorded_ns: Option<u64>,
    pub replayed_ns: u64,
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
    #[serde(skip)]
    pub differs_only_where_unwritten: bool,
    /// The first cause for which it is no faithful replay. The others say only that it proves too little.
    #[serde(skip)]
    pub doubt: Option<String>,
    /// The difference is another, or none, with other bytes in new memory.
    #[serde(skip)]
    pub depends_on_fill: bool,
    /// The first call by which a search for NaNs saw the program read some.
    #[serde(skip)]
    pub nan_read_back: Option<Seq>,
    /// What `--guard` suspects in a pool whose tensors are not known: each launch, and what it changed.
    #[serde(skip)]
    pub strays: Vec<(Culprit, String)>,
    /// The recorded failure that happened again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub culprit: Option<Culprit>,
    /// In a race, what can overtake the culprit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rival: Option<Culprit>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hits: Vec<Hit>,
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
            // The CPU makes no calls.
            if statuses > 0 {
                line("", &format!("the same as recorded: {statuses} statuses and {outputs} outputs"))?;
            }
        }
        self.causes.iter().try_for_each(|cause| line("cause: ", cause))?;
        let known = |place: &Whereabouts| place.is_known().then(|| place.to_string());
        if let Some(Difference { seq, call, message: Some(message), whereabouts, .. }) = &self.first_difference {
            let place = self.culprit.as_ref().map_or(whereabouts, |culprit| &culprit.whereabouts);
            let place = known(place).map(|place| place + ": ").unwrap_or_default();
            line("found: ", &format!("{place}call {seq} ({call}): {message}"))?;
        } else if let Some(Difference { seq, call, what, recorded, replayed, bytes, whereabouts, .. }) =
            &self.first_difference
        {
            let place = bytes.as_ref().map_or(what.clone(), |bytes| {
                let ByteDifference { offset, buffer, buffer_offset, differing_bytes, .. } = bytes;
                format!("offset {offset}, which is {buffer}+{buffer_offset:#x}; {differing_bytes} bytes differ")
            });
            line("first difference: ", &format!("call {seq} ({call}), {place}"))?;
            known(whereabouts).iter().try_for_each(|place| line("  at ", place))?;
            line("  recorded: ", recorded)?;
            line("  replayed: ", replayed)?;
            if let Some(Numbers { element, recorded, replayed }) = bytes.as_ref().and_then(|it| it.numbers.as_ref()) {
                line(&format!("  recorded as {element}: "), &recorded.join(", "))?;
                line(&format!("  replayed as {element}: "), &replayed.join(", "))?;
            }
            if let Some(ByteDifference {
                last_kernel: Some(kernel), last_kernel_seq: Some(seq), last_kernel_at, ..
            }) = bytes
            {
                let place = last_kernel_at.as_ref().and_then(known).map(|place| format!(", at {place}"));
                let text = format!("{kernel}, call {seq}{}", place.unwrap_or_default());
                line("  last kernel that was handed the buffer: ", &text)?;
            }
        }
        for (label, culprit) in [("culprit: ", &self.culprit), ("rival: ", &self.rival)] {
            let Some(Culprit { seq, described_by, or_up_to, call, whereabouts, .. }) = culprit else { continue };
            let node =
                if described_by == seq { String::new() } else { format!(", in the node of call {described_by}") };
            line(label, &format!("call {seq}{node}: {call}"))?;
            known(whereabouts).iter().try_for_each(|place| line("  at ", place))?;
            or_up_to.iter().try_for_each(|last| {
                line("  ", &format!("or a later one up to call {last}: it could not be waited for by itself"))
            })?;
        }
        for Hit { message, culprit: Culprit { seq, described_by, whereabouts, .. } } in &self.hits {
            let place = known(whereabouts).map(|place| place + ": ").unwrap_or_default();
            let node = if described_by == seq { String::new() } else { format!(", node {described_by}") };
            line("hit: ", &format!("{place}call {seq}{node}: {message}"))?;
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

impl Report {
    pub fn on_one_line(&self) -> String {
        self.to_string().lines().map(str::trim).collect::<Vec<_>>().join("; ")
    }
}
