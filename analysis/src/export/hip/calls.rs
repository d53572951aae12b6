//! Writes each call as a statement, with what came before it and what it left behind.

use super::addresses::{NamedMemory, Provenance};
use super::arguments::Statement;
use super::contents::{Occasion, Statements};
use super::cpp;
use super::program::{PendingExit, Program};
use super::selection::{Choice, fault_of};
use crate::follow::{Change, Ending, Seen};
use anyhow::{Context, Result, bail};
use hiptape_formats::api::{Action, Field, MemoryKind, Model, Purpose, Wait};
use hiptape_formats::trace::{BlocksBuf, Outcome};

impl Program<'_> {
    pub(super) fn enter(&mut self, seen: &Seen, choice: Choice) -> Result<()> {
        let (call, is_inside) = (&seen.call, choice == Choice::Inside);
        for step in seen.steps {
            self.sharing.flags.extend(match step.action {
                Action::WaitsForValue(flag) => Some(seen.process.state.allocations.unalias(flag.base)),
                _ => None,
            });
        }
        let Statements { mut watches, announcements, checks, mut loads, releases } =
            self.contents(call.inputs, Occasion { time_ns: call.start_ns, is_exit: false, is_inside })?;
        if let Some(&Some(outer)) = self.last_calls.get(&call.thread).filter(|_| is_inside && call.depth > 0) {
            self.body.add_before(outer, [&mut watches, &mut loads].map(std::mem::take).concat());
        }
        self.body.add([watches, announcements, checks, loads, releases].concat());

        let (mut index, mut made) = (None, Vec::new());
        if choice == Choice::Made {
            // A call that was turned down has changed nothing, unless it broke a capture or made the program fail.
            let is_harmless = matches!(seen.ending, Ending::Failed(_))
                && self.capturing.is_empty()
                && self.source.trace.facts.end.is_some_and(|end| end.outcome == Outcome::Exited(0));
            let mut lines = match self.statement(seen, &mut made) {
                Err(why) if is_harmless => {
                    vec![cpp::comment(&format!("{} failed here, and is left out: {why:#}", seen.function.name))]
                }
                lines => lines?,
            };
            if let Some(last) = lines.last_mut().filter(|_| seen.whereabouts().is_known()) {
                *last += &format!("  {}", cpp::comment(&seen.whereabouts().to_string()));
            }
            let can_block = call.exit.is_none()
                || seen.steps.iter().any(|step| matches!(step.action, Action::Waits(_) | Action::Copies(_)));
            index = Some(self.body.call(call.thread, lines, can_block));
            self.libraries.insert(seen.function.library);
        }
        if !is_inside {
            self.last_calls.insert(call.thread, index);
        }
        self.follow(seen, &mut made)?;
        let mut outputs = BlocksBuf::new();
        outputs.extend(call.outputs());
        let end_ns = call.exit.map_or(u64::MAX, |exit| exit.end_ns);
        self.exits.insert((end_ns, call.seq), PendingExit { seq: call.seq, call: index, is_inside, made, outputs });
        Ok(())
    }

    /// Ends the calls that had ended by this time.
    pub(super) fn leave_until(&mut self, time_ns: u64) -> Result<()> {
        while let Some(first) = self.exits.first_entry().filter(|first| first.key().0 <= time_ns) {
            let ((time_ns, _), PendingExit { seq, call, is_inside, made, outputs }) = first.remove_entry();
            let places = made.into_iter().map(|memory| self.addresses.add(memory)).collect();
            let Statements { watches, mut announcements, checks, mut loads, releases } = self
                .contents(outputs.blocks(), Occasion { time_ns, is_exit: true, is_inside })
                .with_context(|| format!("call {seq} cannot be exported"))?;
            // Another thread has let a stream go on, which the call may have waited for.
            if !releases.is_empty() {
                announcements.extend(std::mem::take(&mut loads).into_iter().chain(releases));
            }
            match call {
                Some(call) => self.body.returns(call, announcements),
                None => self.body.add(announcements),
            }
            self.body.add([places, watches, checks, loads].concat());
        }
        Ok(())
    }

    /// Takes in what a call changes, beyond the variables that it sets.
    fn follow(&mut self, seen: &Seen, made: &mut Vec<NamedMemory>) -> Result<()> {
        let (call, state) = (&seen.call, &seen.process.state);
        for change in seen.changes {
            if let Change::Freed(allocation) = change {
                self.addresses.free(allocation.address);
                self.sharing.forget(allocation.range());
            }
        }
        for step in seen.steps {
            match step.action {
                action if action.is_work() && step.runs() => self.sharing.work_is_queued(call.start_ns),
                Action::BeginsCapture { .. } => self.capturing.push(step.stream),
                Action::Waits(wait) => {
                    self.longest_wait_ns = self.longest_wait_ns.max(call.duration_ns().unwrap_or(0));
                    if wait == Wait::Device {
                        self.sharing.last_wait_ns = call.start_ns;
                    }
                }
                Action::Unmaps { address, size } => self.sharing.forget(address..address.saturating_add(size)),
                Action::Aliases { alias, address }
                    if alias != address && state.allocations.unalias(alias) == address =>
                {
                    let Some(own) = state.allocations.find(address) else { continue };
                    let start = alias.wrapping_sub(address - own.address);
                    let Some(name) = self.addresses.for_kernel(own.address) else { continue };
                    made.extend(
                        start.checked_add(own.size).map(|end| NamedMemory::new(start..end, name, Provenance::Alias)),
                    );
                }
                _ => {}
            }
        }
        self.capturing.retain(|stream| state.streams.capture_of(*stream).is_some());
        if let Some(fault) = fault_of(seen) {
            self.fault.get_or_insert(status_name(seen, fault)?);
        } else if seen.function.traits.reports_last_error && seen.is_error() && seen.call.depth == 0 {
            // A library that the thread calls next may look at it.
            self.body.call(call.thread, vec![format!("(void){}();", known_name(seen)?)], false);
        }
        Ok(())
    }

    fn statement(&mut self, seen: &Seen, made: &mut Vec<NamedMemory>) -> Result<Vec<String>> {
        let (model, function, name) = (seen.model(), seen.function, known_name(seen)?);
        let mut statement = Statement::new(self, seen);
        let argument =
            |(param, value): (&Field, _)| statement.expression(&param.name, value).with_context(|| param.name.clone());
        let arguments = model.arguments(function, seen.call.args).map(argument).collect::<Result<Vec<_>>>()?;
        for step in seen.steps.iter().filter(|_| !function.is(Purpose::HandsOutPart) && !seen.is_error()) {
            let Action::CreatesArray { array, .. } = step.action else { continue };
            let at_ns = seen.call.exit.map_or(0, |exit| exit.end_ns);
            let name = model.handle_type("hipArray_t").and_then(|ty| statement.handle(ty, array, at_ns));
            statement.after.extend(name.map(|name| format!("mark({name});")));
        }
        let Statement { before, mut after, made: allocated, .. } = statement;
        *made = allocated;
        for change in seen.changes {
            if let Change::Allocated(new) = change
                && new.kind == MemoryKind::Registered
            {
                self.body.declare(format!("char* {new} = nullptr;"));
                after.push(format!("{new} = on_gpu({});", self.addresses.pointer(new.address, false)));
                made.push(NamedMemory::new(new.range(), new.to_string(), Provenance::Allocated(new.kind)));
            }
        }
        let call = format!("{name}({})", arguments.join(", "));
        let check = if function.returns_status { format!("CHECK({call});") } else { format!("{call};") };
        let lines = match seen.ending {
            Ending::Succeeded if function.traits.polls => vec![format!("POLL({call});")],
            Ending::Failed(failure) if fault_of(seen).is_none() => {
                vec![format!("GIVES({}, {call});", status_name(seen, failure)?)]
            }
            Ending::Succeeded | Ending::Failed(_) => vec![check],
            Ending::Threw | Ending::Unfinished => {
                self.unfinished_since_ns.get_or_insert(seen.call.start_ns);
                vec!["never_returned();".into(), check]
            }
        };
        Ok(if before.is_empty() {
            [lines, after].concat()
        } else {
            let inner = before.into_iter().chain(lines).chain(after).map(|line| format!("    {line}"));
            ["{".into()].into_iter().chain(inner).chain(["}".into()]).collect()
        })
    }
}

/// A trace declares its own functions, and could name any.
fn known_name(seen: &Seen) -> Result<&'static str> {
    let model = Model::builtin();
    let known = &model[model.function_named(&seen.function.name).context("this hiptape does not know it")?];
    if let Some(reason) = known.no_replay.as_ref().or(seen.function.no_replay.as_ref()) {
        bail!("{reason}");
    }
    Ok(known.name.trim_end_matches("_cxx").trim_end_matches("_v6"))
}

fn status_name(seen: &Seen, status: u64) -> Result<String> {
    Ok(cpp::identifier(&seen.model().status_name(seen.function.library, status))?.into())
}
