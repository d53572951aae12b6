//! Lays out the new trace.

use super::isolated::Isolated;
use super::memory::{Portion, Saved};
use super::placement::{Home, Placed};
use super::script::Script;
use crate::calls::actions;
use crate::subset::Subset;
use anyhow::Result;
use hiptape_formats::api::{Action, Library, MemoryKind, Purpose};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::ranges::Ranges;
use hiptape_formats::rewrite::{Draft, Rewriter};
use hiptape_formats::trace::*;
use hiptape_state::Allocation;
use std::collections::BTreeSet;
use std::io::Write;

const SIGKILL: i32 = 9;

impl Isolated<'_> {
    /// `fill` is what the buffers hold outside the portion. With `fails`, the trace ends as the recording did, and
    /// otherwise with the call's results. Returns how many calls it has.
    pub fn write(&self, out: impl Write, buffers: &[Saved], portion: &Portion, fill: u8, fails: bool) -> Result<u64> {
        let (trace, chosen) = (self.trace, &self.nest[0]);
        let mut facts = Facts {
            faults: Vec::new(),
            gaps: Vec::new(),
            end: None,
            keeps_ns: None,
            cut_ns: None,
            ..trace.facts.clone()
        };
        let placed = self.place(buffers, portion, &mut facts)?;
        let variables: Vec<_> =
            placed.iter().filter_map(|it| if let Home::Variable(id, _) = it.home { Some(id) } else { None }).collect();
        let mut subset = Subset::default();
        for call in self.setup.iter().chain(&self.nest) {
            subset.add(&Draft { thread: chosen.thread, ..call.clone() }.view());
        }
        subset.add_symbols(&variables);
        let numbering = subset.apply(&mut facts);
        let (devices, recorded) = (self.devices(), &trace.facts.processes[self.process.index()].devices);
        facts.processes[0].devices = devices.iter().map(|&device| recorded[device as usize].clone()).collect();
        (facts.processes[0].ending, facts.processes[0].checkpoint) = (None, None);
        facts.processes[0].circumstances.retain(|it| matches!(it, Circumstance::HostPage { .. }));
        facts.edits.push(format!("trimmed to call {}, with memory and results from a replay", chosen.seq));
        let rewriter = Rewriter::new(trace, out, &trace.header, &facts)?;
        let mut script =
            Script { trace, rewriter, numbering, model_call: chosen, devices, device: 0, now_ns: 1, calls: 0 };

        self.write_setup(&mut script, &placed)?;
        self.write_inputs(&mut script, &placed, &facts, fill)?;
        let moved_ns = self.write_nest(&mut script, &placed)?;
        let end =
            if fails { self.write_failure(&mut script, moved_ns)? } else { self.write_results(&mut script, &placed)? };
        script.rewriter.fact(Fact::End(end));
        script.rewriter.finish()?;
        Ok(script.calls)
    }

    /// What a library did in earlier calls moves into the chosen one, so that a replay that calls the library skips it.
    pub(super) fn belongs_inside(&self, call: &Draft) -> bool {
        self.is_library() && call.depth > self.nest[0].depth && self.trace.model[call.function].library == Library::Hip
    }

    fn write_setup(&self, script: &mut Script<impl Write>, placed: &[Placed]) -> Result<()> {
        let needed: Vec<_> = placed.iter().filter_map(Placed::allocation).collect();
        let mut alive = Vec::new();
        // Nothing may allocate during a capture.
        if self.is_graph {
            self.write_allocations(script, &mut alive, &needed)?;
        }
        for (call, (device, given)) in self.setup.iter().zip(&self.scene.setup) {
            if !self.is_graph {
                self.hold(script, &mut alive, given)?;
            }
            if !self.belongs_inside(call) && !self.configures(call) {
                script.use_device(*device)?;
                put_briefly(script, call)?;
            }
        }
        if self.is_graph { Ok(()) } else { self.write_allocations(script, &mut alive, &needed) }
    }

    /// Leaves just what the call had, and its dangling pointers dangling.
    fn write_allocations(
        &self,
        script: &mut Script<impl Write>,
        alive: &mut Vec<Allocation>,
        needed: &[Allocation],
    ) -> Result<()> {
        self.hold(script, alive, needed)?;
        for old in self.scene.freed.iter().filter(|old| !needed.iter().any(|new| overlaps(old, new))) {
            self.hold(script, alive, &[*old])?;
        }
        let is_spare = |old: &mut Allocation| !needed.iter().any(|new| new.range() == old.range());
        alive.extract_if(.., is_spare).try_for_each(|old| script.free(old.kind, old.address))
    }

    /// Makes those of these allocations that are not alive, after freeing whatever is in their way.
    fn hold(&self, script: &mut Script<impl Write>, alive: &mut Vec<Allocation>, wanted: &[Allocation]) -> Result<()> {
        for new in wanted.iter().filter(|new| !matches!(new.kind, MemoryKind::Variable | MemoryKind::Descriptor)) {
            if alive.iter().any(|old| old.range() == new.range() && old.kind == new.kind) {
                continue;
            }
            alive.extract_if(.., |old| overlaps(old, new)).try_for_each(|old| script.free(old.kind, old.address))?;
            if !new.kind.is_shared() {
                script.use_device(new.device)?;
            }
            match self.scene.special.get(&new.address).filter(|calls| self.makes(&calls[0], new)) {
                Some(calls) => calls.iter().try_for_each(|call| script.again(call))?,
                None => script.allocate(new.kind, new.address, new.size)?,
            }
            alive.push(*new);
        }
        Ok(())
    }

    fn makes(&self, call: &Draft, &Allocation { kind, address, size, .. }: &Allocation) -> bool {
        actions(self.trace, &call.view()).contains(&Action::Allocates { kind, address, size })
    }

    /// It belongs right before the launch.
    fn configures(&self, call: &Draft) -> bool {
        let function = &self.trace.model[call.function];
        function.is(Purpose::AddsArgument) || function.does(|action| *action == Action::ConfiguresLaunch)
    }

    fn write_inputs(&self, script: &mut Script<impl Write>, placed: &[Placed], facts: &Facts, fill: u8) -> Result<()> {
        script.use_device(self.scene.device)?;
        let on_device = || placed.iter().filter(|it| !it.is_shared());
        let peers: BTreeSet<_> =
            on_device().map(|it| it.buffer.device).filter(|device| *device != self.scene.device).collect();
        for peer in peers {
            script.call("hipDeviceEnablePeerAccess", &[script.number(peer).into(), 0], &[], &[])?;
        }
        for it in on_device() {
            if let Home::Variable(symbol, module) = it.home {
                script.locate(symbol, &facts.symbols[&symbol].name, module, it.address, it.size())?;
            }
            for gap in it.kept.outside(0..it.size()) {
                script.call("hipMemset", &[it.address + gap.start, fill.into(), gap.end - gap.start], &[], &[])?;
            }
            it.parts(Some(it.buffer.before)).try_for_each(|(address, bytes)| script.upload(address, bytes))?;
        }
        script.call("hipDeviceSynchronize", &[], &[], &[])?;
        self.setup.iter().filter(|call| self.configures(call)).try_for_each(|call| put_briefly(script, call))
    }

    /// Returns how far the calls inside it were moved in time.
    fn write_nest(&self, script: &mut Script<impl Write>, placed: &[Placed]) -> Result<i64> {
        let mut nest = self.nest.clone();
        let (depth, last) = (nest[0].depth, nest[nest.len() - 1].seq);
        let all_actions = nest.iter().chain(&self.setup).flat_map(|call| actions(self.trace, &call.view()));
        let sides = all_actions
            .flat_map(|action| if let Action::Copies(copy) = action { vec![copy.dst, copy.src] } else { Vec::new() });
        let mut pageable: Ranges = sides.map(|side| side.span()).collect();
        placed.iter().for_each(|it| pageable.remove(it.address..it.address + it.size()));
        for call in &mut nest {
            call.depth -= depth;
            let is_copied = |block: &Block| {
                matches!(block.content, Content::Upload(_) | Content::ReadBack(_))
                    && pageable.outside(block.range()).is_empty()
            };
            call.retain_blocks(|block| !block.content.is_about_buffers() || is_copied(block));
        }
        // A replay of HIP's calls passes over the library's own.
        let first_of_hip = nest.iter().position(|call| actions(self.trace, &call.view()).iter().any(Action::is_work));
        for it in placed.iter().filter(|it| it.is_shared()) {
            for carrier in BTreeSet::from([0, first_of_hip.unwrap_or(0)]) {
                let inputs = &mut nest[carrier].inputs;
                inputs.push(it.address, Content::Watched(it.size()));
                it.parts(Some(it.buffer.before))
                    .for_each(|(address, bytes)| inputs.push(address, Content::Upload(Data::inline(bytes))));
            }
        }

        let inside: Vec<_> = self.setup.iter().filter(|call| self.belongs_inside(call)).collect();
        let (start_ns, spans) = (script.now_ns, self.trace.spans_of(nest[0].seq..Seq(last.0 + 1))?);
        let room_ns = BRIEF_NS * (2 * inside.len() as u64 + 1);
        let moved_ns = (start_ns + room_ns).wrapping_sub(nest[0].start_ns) as i64;
        nest[0].start_ns = nest[0].start_ns.saturating_sub(room_ns);
        for (index, call) in nest.into_iter().enumerate() {
            script.put_moved(call, moved_ns, &spans)?;
            for (call, slot) in inside.iter().zip(0..).filter(|_| index == 0) {
                script.put(&brief(call, 1, start_ns + BRIEF_NS * (2 * slot + 1)))?;
            }
        }
        Ok(moved_ns)
    }

    fn write_results(&self, script: &mut Script<impl Write>, placed: &[Placed]) -> Result<End> {
        if self.was_refused() {
            return Ok(End { time_ns: script.now_ns, outcome: Outcome::Exited(1) });
        }
        let mut settled = Vec::new();
        for it in placed.iter().filter(|it| it.is_shared() && it.buffer.after.is_some()) {
            settled.push((it.address, Content::Given));
            settled.extend(
                it.parts(it.buffer.after).map(|(address, bytes)| (address, Content::Changed(Data::inline(bytes)))),
            );
            settled.push((it.address, Content::Settled));
        }
        script.call("hipDeviceSynchronize", &[], &[], &settled)?;
        for it in placed.iter().filter(|it| !it.is_shared()) {
            it.parts(it.buffer.after).try_for_each(|(address, bytes)| script.read_back(address, bytes))?;
        }
        Ok(End { time_ns: script.now_ns, outcome: Outcome::Exited(0) })
    }

    /// Waits for the call's work, which faults or never ends.
    fn write_failure(&self, script: &mut Script<impl Write>, moved_ns: i64) -> Result<End> {
        let (facts, wait_starts_ns) = (&self.trace.facts, script.now_ns);
        if self.nest[0].exit.is_some() {
            let mut wait = script.draft("hipDeviceSynchronize", &[])?;
            wait.exit = wait.exit.zip(self.fault).map(|(mut exit, status)| {
                exit.result = (status as u32).to_le_bytes().into();
                exit
            });
            script.put(&wait)?;
        }
        for fault in facts.faults.iter().filter(|fault| fault.process == self.process).take(1) {
            let device = fault.device.map(|device| script.number(device));
            script.rewriter.fact(Fact::Fault(GpuFault {
                process: ProcessId(0),
                time_ns: wait_starts_ns + 1,
                device,
                ..*fault
            }));
        }
        let lasted_ns = if self.fault.is_some() { 0 } else { self.trace.duration_ns().saturating_add_signed(moved_ns) };
        let outcome = facts.end.map_or(Outcome::Killed(SIGKILL), |end| end.outcome);
        Ok(End { time_ns: script.now_ns.max(lasted_ns), outcome })
    }
}

/// How long a call of the setup takes in the new trace, which lacks what it did inside.
const BRIEF_NS: u64 = 1000;

fn brief(call: &Draft, depth: u16, start_ns: u64) -> Draft {
    let mut call = Draft { depth, start_ns, ..call.clone() };
    call.exit.iter_mut().for_each(|exit| exit.end_ns = start_ns + BRIEF_NS);
    call.retain_blocks(|block| !block.content.is_about_buffers());
    call
}

fn put_briefly(script: &mut Script<impl Write>, call: &Draft) -> Result<()> {
    script.put(&brief(call, 0, script.now_ns)).map(drop)
}

fn overlaps(a: &Allocation, b: &Allocation) -> bool {
    a.address < b.range().end && b.address < a.range().end
}
