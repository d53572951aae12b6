//! `trim --only`: takes memory from replays, and tries new traces until one replays as the call did.

use crate::replay::with_replay;
use anyhow::{Context, Result, bail};
use hiptape_analysis::units::size;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Trace;
use hiptape_reduce::isolate::{Buffer, Isolated, Place, Portion};
use hiptape_replayer::{Level, Options, Origin, Report, Snapshot, Stop, Tolerance, Verdict, Wanted, snapshot};
use memmap2::Mmap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tempfile::NamedTempFile;

/// How much is first kept from each pointer on. It doubles until the replay is right.
const FIRST_REACH: u64 = 1 << 20;
/// What the rest of a buffer holds. A failure must happen with both, so that it is not these bytes that cause it.
const FILLS: [u8; 2] = [0xa5, 0];

/// A replay is told of buffers on its command line, whose length the system limits.
const MAX_NAMED: usize = 2000;

#[derive(clap::Args)]
#[group(id = "of_only", requires = "only", multiple = true)]
#[command(next_help_heading = "With --only")]
pub struct Args {
    /// Keep all of each allocation that the call can reach, and not just the parts that it needs
    #[arg(long)]
    whole_buffers: bool,
    /// Let the check's numbers differ, as in `hiptape replay`
    #[arg(long, value_name = "TYPE:LIMIT")]
    tolerance: Option<Tolerance>,
    /// Keep the new trace even if its replay gives other results, as with a race
    #[arg(long)]
    unchecked: bool,
    /// How long without progress reproduces a recorded hang
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = crate::values::time)]
    timeout: Duration,
    /// The libamdhip64.so to use
    #[arg(long, value_name = "FILE")]
    hip_library: Option<PathBuf>,
}

/// Memory at one moment of a replay.
struct Moment {
    snapshot: Snapshot,
    maps: Vec<Mmap>,
}

impl Moment {
    fn at(trace: &Trace, path: &Path, options: &Options, stop: Stop, wanted: &Wanted) -> Result<Self> {
        let snapshot = with_replay(trace, path, options.clone(), |replay| snapshot(replay, stop, wanted))?;
        let buffers = snapshot
            .buffers
            .as_ref()
            .with_context(|| format!("the replay does not reach the point {stop}: {}", why(&snapshot.report)))?;
        // SAFETY: the files lie in the snapshot's private folder, and nothing writes to them any more.
        let maps =
            buffers.iter().map(|buffer| unsafe { Mmap::map(&File::open(&buffer.file)?) }).collect::<Result<_, _>>()?;
        Ok(Self { snapshot, maps })
    }

    fn buffers(&self) -> impl Iterator<Item = Buffer<'_>> {
        self.snapshot.buffers.iter().flatten().zip(&self.maps).map(|(buffer, map)| {
            let place = match buffer.origin.clone() {
                Origin::Memory { kind, address } => Place::Memory { kind, address },
                Origin::Variable { code, name } => Place::Variable { code, name },
            };
            Buffer { place, device: buffer.device, before: map, after: None }
        })
    }
}

/// A report on one line.
fn why(report: &Report) -> String {
    report.to_string().lines().map(str::trim).collect::<Vec<_>>().join("; ")
}

struct Trial {
    file: NamedTempFile,
    calls: u64,
    kept: u64,
    report: Report,
}

struct Trials<'a> {
    isolated: &'a Isolated<'a>,
    options: Options,
    whole_buffers: bool,
}

impl Trials<'_> {
    fn replay(&self, path: &Path) -> Result<Report> {
        with_replay(&Trace::open(path)?, path, self.options.clone(), |replay| replay.run())
    }

    fn run(&self, buffers: &[Buffer], portion: &Portion, fill: u8, fails: bool) -> Result<Trial> {
        let file = NamedTempFile::new().context("cannot make a temporary file")?;
        let calls = self.isolated.write(file.as_file(), buffers, portion, fill, fails)?;
        let report = self.replay(file.path())?;
        Ok(Trial { file, calls, kept: portion.bytes(), report })
    }

    /// The first that replays rightly with only a part of the memory, if any does.
    fn smaller(&self, buffers: &[Buffer], fails: bool) -> Result<Option<Trial>> {
        let (total, mut tried) = (Portion::whole(buffers).bytes(), None);
        for reach in (0..32).map(|doublings| FIRST_REACH << doublings).filter(|_| !self.whole_buffers) {
            let portion = Portion::near(buffers, self.isolated.addresses(), reach);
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

    fn whole(&self, buffers: &[Buffer], fails: bool) -> Result<Trial> {
        self.run(buffers, &Portion::whole(buffers), 0, fails)
    }
}

fn is_right(trial: &Trial, fails: bool) -> bool {
    trial.report.verdict == Verdict::Reproduced || !fails && trial.report.verdict == Verdict::Match
}

/// Returns how many calls it wrote, and what the user should know.
pub fn write(trace: &Trace, path: &Path, seq: Seq, args: &Args, mut out: &File) -> Result<(u64, Vec<String>)> {
    let isolated = Isolated::new(trace, seq)?;
    let options = Options {
        tolerance: args.tolerance,
        hang_timeout: args.timeout,
        hip_library: args.hip_library.clone().map(Into::into),
        ..Options::default()
    };
    let wanted = Wanted { addresses: isolated.allocations(), variables_of: isolated.codes(), follow_pointers: true };
    let before = Moment::at(trace, path, &options, Stop::Before(seq), &wanted)?;
    let mut trials = Trials { isolated: &isolated, options: options.clone(), whole_buffers: args.whole_buffers };
    if let Some(&device @ 1..) = isolated.devices().first() {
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
            // What the call overwrites may have been the only way to a buffer.
            let starts = buffers.iter().filter_map(|buffer| {
                if let Place::Memory { address, .. } = buffer.place { Some(address) } else { None }
            });
            let wanted = Wanted {
                addresses: wanted.addresses.iter().copied().chain(starts.take(MAX_NAMED)).collect(),
                ..wanted
            };
            after = Moment::at(trace, path, &options, Stop::After(seq), &wanted)?;
            for buffer in &mut buffers {
                buffer.after = after.buffers().find(|later| later.place == buffer.place).map(|later| later.before);
            }
            trials.smaller(&buffers, false)?.map_or_else(|| trials.whole(&buffers, false), Ok)?
        }
    };
    if !is_right(&trial, false) && !args.unchecked {
        bail!(
            "the call alone does not replay as it did in the whole trace ({}); --tolerance or --unchecked lets that pass",
            why(&trial.report)
        );
    }
    std::io::copy(&mut trial.file.reopen()?, &mut out)?;

    let mut notes = vec![format!("its replay: {}", why(&trial.report))];
    if isolated.is_library() && trials.options.level.is_none() {
        // Whoever maintains the library will replay it so.
        trials.options.level = Some(Level::Library);
        notes.push(format!("with --level library: {}", why(&trials.replay(trial.file.path())?)));
    }
    if trial.report.verdict == Verdict::Match && buffers.iter().all(|buffer| buffer.after == Some(buffer.before)) {
        notes.push(
            "the call changed no byte, as when a Find has left the same results, so a match proves little".into(),
        );
    }
    let total = Portion::whole(&buffers).bytes();
    notes.extend((trial.kept < total).then(|| {
        format!(
            "it holds {} of the {} that the call can reach, which was enough; --whole-buffers keeps all",
            size(trial.kept),
            size(total)
        )
    }));
    notes.extend(before.snapshot.report.first_difference.as_ref().map(|first| {
        format!(
            "the replay here differs from the recording at call {}, so the inputs may not be the recorded ones",
            first.seq
        )
    }));
    notes.extend(trace.facts.gaps.iter().map(|gap| format!("the inputs may not be the recorded ones: {gap}")));
    Ok((trial.calls, notes))
}
