//! What a replay must know before its first call, from one pass over the trace.

use super::engine::routine::{Recipe, Repeat, Routine};
use crate::calls::schedule::{Entry, Follower, Schedule, Scope};
use crate::protocol::failure::Failure;
use crate::worker::feeds::Feeds;
use crate::worker::first_pass::FirstPass;
use crate::worker::memory::plan::MemoryPlan;
use anyhow::Result;
use hiptape_formats::api::{Action, Library};
use hiptape_formats::ids::{CodeId, ProcessId, Seq, ThreadId};
use hiptape_formats::status::is_gpu_fault;
use hiptape_formats::trace::{Content, Trace};
use hiptape_state::Step;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Plan {
    pub memory: MemoryPlan,
    pub failure: Failure,
    pub feeds: Feeds,
    pub last_calls: FxHashMap<ThreadId, Seq>,
    pub devices: BTreeSet<u32>,
    /// The code that was used with success on each device.
    pub code: BTreeSet<(CodeId, u32)>,
    /// The replay will need to know when queued work has finished.
    pub needs_fences: bool,
    /// Those whose functions are called.
    pub libraries: BTreeSet<Library>,
}

impl Plan {
    pub fn new(trace: &'static Trace, process: ProcessId, scope: Scope) -> Result<Self> {
        let (mut plan, mut pass) = (Self::default(), FirstPass::new(trace));
        let mut schedule = Schedule::new(trace, process, scope)?.reading_ahead();
        // Since the last call that was no routine. To launch one of these again tells nothing new.
        let mut launched = FxHashSet::default();
        loop {
            let (mut last, mut seen) = (None, [(Repeat::default(), None); Repeat::SLOTS]);
            schedule.take_run(|call, id| {
                let recipe = Recipe::of(id)?;
                let (repeat, launch) = &mut seen[id.index() % Repeat::SLOTS];
                if std::mem::replace(repeat, Repeat::of(call)) != Repeat::of(call) {
                    let Routine { kernel, arguments: (_, arguments), .. } = recipe.read(call, &pass.follower.state)?;
                    pass.memory.named.name_pointers(arguments);
                    kernel.is_none_or(|kernel| launched.contains(&kernel)).then_some(())?;
                    *launch =
                        kernel.map(|(id, _)| pass.feeds.launch(trace, id, arguments, &pass.follower.state.allocations));
                }
                launch.iter().for_each(|&launch| pass.feeds.repeat(launch));
                last = Some((call.thread, call.seq));
                Some(())
            })?;
            plan.last_calls.extend(last);
            let Some(turn) = schedule.take()? else { break };
            pass.take(trace, &turn, |follower, entry, steps| {
                let recipe = entry.id.filter(|_| entry.within.is_none()).and_then(Recipe::of);
                match recipe.and_then(|recipe| recipe.read(&entry.call(), &follower.state)) {
                    Some(routine) => launched.extend(routine.kernel),
                    None => launched.clear(),
                }
                plan.observe(trace, follower, entry, steps);
            });
        }
        Ok(Self { memory: pass.memory, failure: pass.finder.finish(trace, process), feeds: pass.feeds, ..plan })
    }

    fn observe(&mut self, trace: &Trace, follower: &Follower, entry: &Entry, steps: &[Step]) {
        let (call, streams) = (entry.call(), &follower.state.streams);
        let (is_issued, library) = (entry.within.is_none(), trace.model[call.function].library);
        if is_issued && !entry.is_host_function() {
            self.last_calls.insert(call.thread, call.seq);
        }
        self.libraries.extend((library != Library::Hip && !library.is_networked()).then_some(library));
        let device = steps.first().map_or(streams.current_device(call.thread), |step| streams.device_of(step.stream));
        let succeeded = entry.status() == Some(0);
        // A kernel can fault before its own launch returns.
        let has_run = succeeded || entry.status().is_some_and(is_gpu_fault);
        self.devices.extend(steps.iter().filter(|_| has_run).map(|step| match step.action {
            Action::SetsDevice { device } => device as u32,
            _ => device,
        }));
        for block in call.inputs.iter().chain(call.outputs().iter()) {
            match block.content {
                Content::Symbol(id) if has_run && is_issued => {
                    self.code.extend(trace.facts.symbols.get(&id).map(|symbol| (symbol.code, device)))
                }
                Content::Code(id) if has_run && is_issued => _ = self.code.insert((id, device)),
                Content::Changed(_) => self.needs_fences = true,
                _ => {}
            }
        }
    }
}
