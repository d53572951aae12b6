//! HIP refused a launch that asks for more than the GPU or the kernel allows. Its status does not say for what.

use crate::doctor::check::{Check, Known};
use crate::doctor::fault::LAUNCH_FAILURE;
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::refusals::Refusals;
use crate::doctor::visit::Visit;
use crate::follow::Ending;
use crate::units::size;
use hiptape_formats::api::{Action, Detail, Grid};
use hiptape_formats::ids::ThreadId;
use hiptape_formats::status::OUT_OF_MEMORY;
use hiptape_formats::trace::{Circumstance, LaunchLimits};
use rustc_hash::FxHashMap;

pub const KIND: Kind = Kind("bad-launch");

const INVALID_VALUE: u64 = 1;
const INVALID_CONFIGURATION: u64 = 9;
const LAUNCH_OUT_OF_RESOURCES: u64 = 701;
const COOPERATIVE_LAUNCH_TOO_LARGE: u64 = 720;
/// With any other status, a launch has failed for another reason.
const REFUSALS: [u64; 6] = [
    INVALID_VALUE,
    OUT_OF_MEMORY,
    INVALID_CONFIGURATION,
    LAUNCH_OUT_OF_RESOURCES,
    LAUNCH_FAILURE,
    COOPERATIVE_LAUNCH_TOO_LARGE,
];
const AXES: [char; 3] = ['x', 'y', 'z'];
/// For a trace that does not say. Every GPU of AMD's has these, but the newest have more shared memory.
const USUAL: LaunchLimits = LaunchLimits {
    threads: 1024,
    shared_bytes: 64 << 10,
    workgroups: [i32::MAX as u64, 1 << 16, 1 << 16],
    resident_threads: 2048,
};

struct Breach {
    /// As in "it asked for ...".
    text: String,
    advice: &'static str,
    /// There was nothing to compute.
    is_empty: bool,
}

#[derive(Clone, Default)]
pub struct BadLaunches {
    refusals: Refusals,
    /// The refusal that is each thread's last launch.
    open: FxHashMap<ThreadId, usize>,
    configured: FxHashMap<ThreadId, Vec<Grid>>,
}

fn grids(visit: &Visit) -> Vec<Grid> {
    let details = visit.seen.model().details(visit.seen.function, visit.seen.call.args, &visit.seen.call.inputs);
    details.into_iter().filter_map(|detail| if let Detail::Grid(grid) = detail { Some(grid) } else { None }).collect()
}

impl Check for BadLaunches {
    fn hip_call(&mut self, visit: &Visit, _: &Known, _: &mut Findings) {
        let (seen, site) = (visit.seen, visit.site);
        if seen.steps.iter().any(|step| step.action == Action::ConfiguresLaunch) {
            self.configured.insert(site.thread, grids(visit));
        }
        if self.open.is_empty() && !seen.is_error() || !visit.launches_kernel() {
            return;
        }
        if let Some(open) = self.open.remove(&site.thread).map(|index| &mut self.refusals.0[index]) {
            let is_retry = visit.succeeded() && (open.last.symbol, open.last.stack) == (site.symbol, site.stack);
            open.excuse = open.excuse.or(is_retry.then_some("The program then launched it in another way."));
        }
        let (Ending::Failed(status), false) = (seen.ending, visit.is_absorbed) else { return };
        if !REFUSALS.contains(&status) {
            return;
        }
        let grids = if seen.function.traits.as_configured {
            self.configured.remove(&site.thread).unwrap_or_default()
        } else {
            grids(visit)
        };
        let Some(breach) = grids.iter().find_map(|grid| breach(grid, status, visit)) else { return };
        let message = format!("{} asked for {}.", site.name(visit.source()), breach.text);
        let finding = Finding::new(KIND, Severity::Error, site.seq, message).and(visit.outcome());
        let Some(index) = self.refusals.add(site, finding.call("launched by", site).next(breach.advice)) else {
            return;
        };
        self.refusals.0[index].excuse =
            breach.is_empty.then_some("There was nothing to run, but a later check can still find the error.");
        self.open.insert(site.thread, index);
    }

    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        self.refusals.weighed(end, &known.failures).for_each(|finding| found.push(finding));
    }
}

/// `256`, or `32 x 32 x 2 = 2,048`
fn product(sides: [u64; 3]) -> (u64, String) {
    let all = sides.iter().fold(1u64, |all, &side| all.saturating_mul(side));
    let used = sides.iter().rposition(|&side| side != 1).unwrap_or(0);
    let factors: Vec<_> = sides[..=used].iter().map(u64::to_string).collect();
    (all, if used == 0 { all.to_string() } else { format!("{} = {all}", factors.join(" x ")) })
}

/// The first limit that it breaks.
fn breach(grid: &Grid, status: u64, visit: &Visit) -> Option<Breach> {
    let (source, streams) = (visit.source(), &visit.seen.process.state.streams);
    let (process, device) =
        (source.trace.facts.process_of(visit.site.thread), streams.device_of(visit.seen.steps.first()?.stream));
    let limits = process.circumstances.iter().find_map(|it| match *it {
        Circumstance::Limits { device: own, limits } if own == device => Some(limits),
        _ => None,
    });
    let (limits, notes) =
        (limits.unwrap_or(USUAL), visit.site.symbol.and_then(|it| source.kernel_notes(it)).unwrap_or_default());
    let (block, (threads, threads_text)) = (grid.asked_workgroup, product(grid.asked_workgroup));
    let blocks = [0, 1, 2].map(|axis| grid.threads[axis].div_ceil(block[axis].max(1)));
    let (shared, on_axis) = (grid.shared_bytes.saturating_add(notes.shared_bytes), |breaks: &dyn Fn(usize) -> bool| {
        (0..3).find(|&axis| breaks(axis))
    });
    let found = |text, advice| Some(Breach { text, advice, is_empty: grid.threads.contains(&0) });
    if let Some(axis) = on_axis(&|axis| grid.threads[axis] == 0) {
        [INVALID_VALUE, INVALID_CONFIGURATION].contains(&status).then_some(())?;
        let what = if block[axis] == 0 { "threads per block" } else { "blocks" };
        return found(
            format!("0 {what} in {}, and HIP needs at least 1", AXES[axis]),
            "Skip the launch where there is nothing to do, and round the number of blocks up.",
        );
    }
    if threads > limits.threads {
        return found(
            format!("{threads_text} threads per block, and the GPU's limit is {}", limits.threads),
            "Use smaller blocks, and more of them. Check that the grid and the block are not swapped.",
        );
    }
    if let Some(axis) = on_axis(&|axis| grid.threads[axis] > u32::MAX.into()) {
        let (all, name) = (grid.threads[axis], AXES[axis]);
        let text = format!(
            "{} blocks x {} = {all} threads in {name}, and HIP's limit is {} (2^32 - 1)",
            blocks[axis],
            block[axis],
            u32::MAX
        );
        return found(
            text,
            "Launch fewer blocks, and let each thread loop over the grid's size. CUDA limits the blocks, but HIP the threads.",
        );
    }
    if let Some(bound) = notes.max_threads.filter(|bound| threads > *bound) {
        return found(
            format!("{threads_text} threads per block, and the kernel was compiled for at most {bound}"),
            "Use smaller blocks, or raise the kernel's __launch_bounds__.",
        );
    }
    if shared > limits.shared_bytes {
        let own = if notes.shared_bytes > 0 {
            format!(" ({} of them declared in the kernel)", notes.shared_bytes)
        } else {
            String::new()
        };
        let text = format!(
            "{shared} bytes of shared memory{own}, and the GPU's limit is {} ({})",
            limits.shared_bytes,
            size(limits.shared_bytes)
        );
        return found(
            text,
            "Use smaller tiles. The limit is the device's sharedMemPerBlock, which no attribute raises.",
        );
    }
    if status == COOPERATIVE_LAUNCH_TOO_LARGE {
        let (asked, asked_text) = product(blocks);
        let each = (limits.resident_threads / threads).min(limits.shared_bytes / shared.max(1));
        let most = each.saturating_mul(process.devices.get(device as usize)?.compute_units.into());
        let limit = if asked > most {
            format!("at most {most}")
        } else {
            format!("fewer than {} with this kernel's registers", asked)
        };
        return found(
            format!("{asked_text} blocks that all run at once, and the GPU holds {limit}"),
            "Size a cooperative grid by hipOccupancyMaxActiveBlocksPerMultiprocessor, times the number of multiprocessors.",
        );
    }
    if let Some(axis) = on_axis(&|axis| blocks[axis] > limits.workgroups[axis]) {
        return found(
            format!("{} blocks in {}, and the GPU's limit is {}", blocks[axis], AXES[axis], limits.workgroups[axis]),
            "Put the largest dimension in x, or let each block loop.",
        );
    }
    let axis = on_axis(&|axis| !grid.threads[axis].is_multiple_of(grid.workgroup[axis]) && status == INVALID_VALUE)?;
    found(
        format!(
            "{} threads in {}, which is no multiple of the block's {}",
            grid.threads[axis], AXES[axis], block[axis]
        ),
        "This call counts threads, not blocks. Round their number up to whole blocks.",
    )
}
