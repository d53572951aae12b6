//! A stream, an event, a graph or another object was used after it had been destroyed.

use crate::doctor::check::{Check, Known};
use crate::doctor::finding::{Findings, Kind, Severity};
use crate::doctor::handles::StaleUse;
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use hiptape_formats::api::{Action, Library, Purpose};
use hiptape_formats::ids::Seq;
use hiptape_formats::status::is_gpu_fault;
use hiptape_state::handles::prefix;
use rustc_hash::FxHashMap;

pub const KIND: Kind = Kind("destroyed-handle");

/// With more calls that unloaded modules, all are forgotten.
const MAX_UNLOADERS: usize = 1 << 14;

#[derive(Clone, Default)]
pub struct DestroyedHandles {
    unloaders: FxHashMap<Seq, Site>,
}

impl Check for DestroyedHandles {
    fn after(&mut self, visit: &Visit, known: &Known, found: &mut Findings) {
        known.handles.stale.iter().for_each(|stale| report(visit, stale, found));
        if !visit.seen.is_enclosed {
            visit.seen.steps.iter().for_each(|step| self.follow_modules(visit, &step.action, found));
        }
    }
}

impl DestroyedHandles {
    fn follow_modules(&mut self, visit: &Visit, action: &Action, found: &mut Findings) {
        match *action {
            Action::Launches { kernel } if !self.unloaders.is_empty() => {
                let Some(unloader) = unloaded_by(visit, kernel).and_then(|seq| self.unloaders.get(&seq)) else {
                    return;
                };
                found.add((KIND, Severity::Error), (&visit.site, Some(unloader)), |new| {
                    let (call, unload) = (visit.site.call(visit.source()), unloader.call(visit.source()));
                    new(format!("{call} launches a kernel of a module that {unload} had unloaded."))
                        .details([visit.outcome()])
                        .call("used by", visit.site)
                        .call("unloaded by", *unloader)
                        .next("Keep the module loaded, or get the kernel again from the module that replaced it.")
                });
            }
            Action::UnloadsModule { .. } if visit.succeeded() => {
                if self.unloaders.len() >= MAX_UNLOADERS {
                    self.unloaders.clear();
                }
                self.unloaders.insert(visit.site.seq, visit.site);
            }
            _ => {}
        }
    }
}

/// A launch takes a kernel's handle of either type, so the one that was handed out last counts.
fn unloaded_by(visit: &Visit, kernel: u64) -> Option<Seq> {
    let (seen, start_ns) = (visit.seen, visit.seen.call.start_ns);
    let handle = |name| seen.process.handles.get(seen.model().handle_type(name)?, kernel, start_ns);
    let handles = ["hipFunction_t", "hipKernel_t"].into_iter().filter_map(handle);
    handles.max_by_key(|handle| handle.created_by)?.destroyed_before(start_ns)
}

fn report(visit: &Visit, StaleUse { ty, number, destroys, destroyer, creator }: &StaleUse, found: &mut Findings) {
    // The launch that follows is the call to name.
    if visit.seen.function.is(Purpose::PushesConfiguration) || visit.status.is_some_and(is_gpu_fault) {
        return;
    }
    // The other libraries also hand out handles through untyped pointers.
    let is_sure = !visit.succeeded() || visit.seen.function.library == Library::Hip;
    found.add((KIND, Severity::error_if(is_sure)), (&visit.site, Some(destroyer)), |new| {
        let (source, name) = (visit.source(), format!("{}{number}", prefix(&visit.seen.model()[*ty])));
        let (call, verb) = (visit.site.call(source), if *destroys { "destroys" } else { "uses" });
        new(format!("{call} {verb} {name}, which {} had destroyed.", destroyer.call(source)))
            .and(if is_sure { "" } else { "It succeeded, so the value may have been handed out again unseen." })
            .details([visit.outcome()])
            .call("used by", visit.site)
            .call("destroyed by", *destroyer)
            .call("created by", *creator)
            .next("Destroy it once, after its last use.")
            .command(format!("dump --filter uses:{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "")))
    });
}
