//! `trim --only`: takes memory from a replay, and tries new traces until one replays as the call did.

use crate::isolate::{Isolated, Location, Portion, Saved};
use anyhow::{Context, Result, bail};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Trace;
use hiptape_replayer::{Buffer, Level, Options, Origin, Replay, Report, Stop, Verdict, Wanted, snapshot};
use hiptape_state::{Cursor, Tensors};
use memmap2::Mmap;
use std::fs::File;
use std::path::Path;
use std::process::Command;
use tempfile::NamedTempFile;

/// How much is first kept from each pointer on. It doubles until the replay is right.
const FIRST_REACH: u64 = 1 << 20;
/// What the rest of a buffer holds. A failure must happen with both, so that it is not these bytes that cause it.
const FILLS: [u8; 2] = [0xa5, 0];

#[derive(Clone, Copy)]
pub struct Choices {
    /// Keep only the node that this call described, of the graph that is launched.
    pub node: Option<Seq>,
    /// Keep all of each allocation that the call can reach.
    pub whole_buffers: bool,
    /// Keep the new trace even if its replay gives other results.
    pub unchecked: bool,
}

pub struct Written {
    pub calls: u64,
    /// How many bytes of memory it holds, and how many the call can reach.
    pub kept: u64,
    pub reachable: u64,
    /// What the user should know.
    pub notes: Vec<String>,
}

/// Memory at one moment of a replay.
struct Moment<'a>(Vec<(&'a Buffer, Mmap)>);

impl<'a> Moment<'a> {
    fn of(buffers: &'a [Buffer]) -> Result<Self> {
        // SAFETY: the files lie in the snapshot's private folder, and nothing writes to them any more.
        let map = |buffer: &'a Buffer| Ok((buffer, unsafe { Mmap::map(&File::open(&buffer.file)?) }?));
        buffers.iter().map(map).collect::<Result<_>>().map(Self)
    }

    fn buffers(&self) -> impl Iterator<Item = Saved<'_>> {
        self.0.iter().map(|(buffer, map)| {
            let place = match buffer.origin.clone() {
                Origin::Memory { kind, address } => Location::Memory { kind, address },
                Origin::Variable { code, name } => Location::Variable { code, name },
            };
            Saved { place, device: buffer.device, before: map, after: None }
        })
    }
}

struct Trial {
    file: NamedTempFile,
    calls: u64,
    kept: u64,
    report: Report,
}

struct Trials<'a> {
    isolated: &'a Isolated<'a>,
    /// Those that are alive at the call.
    tensors: &'a Tensors,
    worker: &'a dyn Fn() -> Command,
    options: Options,
    whole_buffers: bool,
}

impl Trials<'_> {
    fn replay(&self, path: &Path) -> Result<Report> {
        let (trace, options) = (&Trace::open(path)?, self.options.clone());
        Replay { trace, path, options, worker: self.worker, show_progress: &mut |_, _| {} }.run()
    }

    fn run(&self, buffers: &[Saved], portion: &Portion, fill: u8, fails: bool) -> Result<Trial> {
        let file = NamedTempFile::new().context("cannot make a temporary file")?;
        let calls = self.isolated.write(file.as_file(), buffers, portion, fill, fails)?;
        let report = self.replay(file.path())?;
        Ok(Trial { file, calls, kept: portion.bytes(), report })
    }

    /// The first that replays rightly with only a part of the memory, if any does.
    fn smaller(&self, buffers: &[Saved], fails: bool) -> Result<Option<Trial>> {
        let (total, mut tried) = (Portion::whole(buffers).bytes(), None);
        let unknown = Tensors::default();
        let by_reach = (0..32).map(|doublings| (FIRST_REACH << doublings, &unknown));
        for (reach, tensors) in
            [(FIRST_REACH, self.tensors)].into_iter().chain(by_reach).filter(|_| !self.whole_buffers)
        {
            let portion = Portion::near(buffers, self.isolated.addresses(), reach, tensors);
            if portion.bytes() >= total / 2 {
                break;
            }
            if tried.replace(portion.bytes()) == Some(portion.bytes()) {
                continue;
            }
            if !fails || is_right(&self.run(buffers, &portion, FILLS[0], fails)?, fails) {
                let trial = self.run(buffers, &portion, FILLS[1], fails)?;
                if is_right(&trial, fails) {
                    return Ok(Some(trial));
                }
            }
        }
        Ok(None)
    }

    fn whole(&self, buffers: &[Saved], fails: bool) -> Result<Trial> {
        self.run(buffers, &Portion::whole(buffers), 0, fails)
    }
}

fn is_right(trial: &Trial, fails: bool) -> bool {
    trial.report.verdict == Verdict::Reproduced || !fails && trial.report.verdict == Verdict::Match
}

pub fn write(replay: &mut Replay, seq: Seq, choices: Choices, mut out: &File) -> Result<Written> {
    let (trace, stops) = (replay.trace, [Stop::Before(seq), Stop::After(seq)]);
    let isolated = Isolated::new(trace, seq, choices.node)?;
    let wanted = Wanted {
        addresses: isolated.allocations(),
        variables_of: isolated.codes(),
        follow_pointers: true,
        node: choices.node,
    };
    let snapshot = snapshot(replay, &stops, &wanted)?;
    let moment = |index: usize| {
        let missed =
            || format!("the replay does not reach the point {}: {}", stops[index], snapshot.report.on_one_line());
        Moment::of(snapshot.buffers.get(index).with_context(missed)?)
    };
    let (before, options) = (moment(0)?, replay.options.clone());
    let mut cursor = Cursor::new(trace, isolated.process);
    let tensors = &cursor.before(seq)?.tensors;
    let mut trials =
        Trials { isolated: &isolated, tensors, worker: replay.worker, options, whole_buffers: choices.whole_buffers };
    // One rank of a job replays on a machine with one GPU.
    let is_a_rank = trace.facts.processes[isolated.process.index()].has_network();
    if let Some(&device @ 1..) = isolated.devices().first().filter(|_| !is_a_rank) {
        trials.options.device_map = format!("0={device}").parse()?;
    }

    if isolated.is_library() && isolated.was_refused() {
        trials.options.level = Some(Level::Library);
    }

    let mut buffers: Vec<_> = before.buffers().collect();
    let failure = isolated.may_have_failed().then(|| trials.whole(&buffers, true)).transpose()?;
    let after;
    let trial = match failure.filter(|trial| is_right(trial, true)) {
        Some(whole) => trials.smaller(&buffers, true)?.unwrap_or(whole),
        None => {
            after = moment(1)?;
            for buffer in &mut buffers {
                buffer.after = after.buffers().find(|later| later.place == buffer.place).map(|later| later.before);
            }
            trials.smaller(&buffers, false)?.map_or_else(|| trials.whole(&buffers, false), Ok)?
        }
    };
    if !is_right(&trial, false) && !choices.unchecked {
        bail!(
            "the call alone does not replay as it did in the whole trace ({}); --tolerance or --unchecked lets that pass",
            trial.report.on_one_line()
        );
    }
    std::io::copy(&mut trial.file.reopen()?, &mut out)?;

    let mut notes = vec![format!("its replay: {}", trial.report.on_one_line())];
    if isolated.is_library() && trials.options.level.is_none() {
        // Whoever maintains the library will replay it so.
        trials.options.level = Some(Level::Library);
        notes.push(format!("with --level library: {}", trials.replay(trial.file.path())?.on_one_line()));
    }
    if trial.report.verdict == Verdict::Match && buffers.iter().all(|buffer| buffer.after == Some(buffer.before)) {
        notes.push(
            "the call changed no byte, as when a Find has left the same results, so a match proves little".into(),
        );
    }
    notes.extend(snapshot.report.first_difference.as_ref().filter(|first| first.seq < seq).map(|first| {
        format!(
            "the replay here differs from the recording at call {}, so the inputs may not be the recorded ones",
            first.seq
        )
    }));
    notes.extend(trace.facts.gaps.iter().map(|gap| format!("the inputs may not be the recorded ones: {gap}")));
    Ok(Written { calls: trial.calls, kept: trial.kept, reachable: Portion::whole(&buffers).bytes(), notes })
}
