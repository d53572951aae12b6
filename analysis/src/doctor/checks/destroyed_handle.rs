//! A stream, an event, a graph or another object was used after it had been destroyed.

use crate::doctor::finding::{Findings, Kind, Severity};
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use hiptape_formats::api::{Action, Library, Purpose, Role, Type};
use hiptape_formats::ids::{HandleTypeId, Seq};
use hiptape_formats::status::is_gpu_fault;
use hiptape_state::handles::{HandleUse, prefix};
use rustc_hash::FxHashMap;

/// Beyond this many, the older half is forgotten.
const MAX_DESTROYED: usize = 1 << 14;

/// These go with their owner, or are counted by reference.
const OWNED: [&str; 4] =
    ["hipGraphNode_t", "miopenFusionOpDescriptor_t", "hipUserObject_t", "hipMemGenericAllocationHandle_t"];

type Key = (HandleTypeId, u64);

#[derive(Clone, Default)]
pub struct Handles {
    /// The call that created each handle that a program should destroy.
    alive: FxHashMap<Key, Site>,
    /// The call that destroyed each, and the one that had created it.
    destroyed: FxHashMap<Key, (Site, Option<Site>)>,
    /// The calls that unloaded modules.
    unloaders: FxHashMap<Seq, Site>,
}

impl Handles {
    pub fn alive(&self) -> impl Iterator<Item = (HandleTypeId, &Site)> {
        self.alive.iter().map(|((ty, _), site)| (*ty, site))
    }

    pub fn examine(&mut self, visit: &Visit, found: &mut Findings) {
        let (seen, model) = (visit.seen, visit.seen.model());
        let matters = |ty: &Type, role: &Role| match (ty, role) {
            (Type::Handle(_), _) => !self.destroyed.is_empty() || matches!(role, Role::Destroyed),
            (Type::Pointer { to, .. }, Role::Points { direction, element, .. }) if !model.is_plain(to) => {
                matches!(element.role, Role::New) || !direction.is_written() && !self.destroyed.is_empty()
            }
            _ => false,
        };
        if seen.function.params.iter().any(|param| matters(&param.ty, &param.meaning.role)) {
            model.for_each_reference(seen.function, seen.call.args, &seen.call.memory(), &mut |value, direction| {
                if let Some((ty, usage)) = HandleUse::of(value, direction) {
                    self.follow(visit, (ty, value.word()), usage, found);
                }
            });
        }
        seen.steps.iter().for_each(|step| self.follow_modules(visit, &step.action, found));
    }

    fn follow(&mut self, visit: &Visit, key: Key, usage: HandleUse, found: &mut Findings) {
        match usage {
            HandleUse::Creates
                if visit.succeeded()
                    && !visit.seen.is_enclosed
                    && !OWNED.contains(&visit.seen.model()[key.0].as_str()) =>
            {
                self.alive.insert(key, visit.site);
            }
            HandleUse::Creates | HandleUse::HandsOut => {}
            // HIP passes itself handles that no call has made, such as that of a thread's own stream.
            _ if visit.seen.is_enclosed => {}
            HandleUse::Uses | HandleUse::Changes => self.check(visit, key, false, found),
            HandleUse::Destroys => {
                self.check(visit, key, true, found);
                if visit.succeeded() {
                    self.destroy(visit, key);
                }
            }
        }
    }

    /// The follower knows whether the value has been handed out again, by whichever call.
    fn is_destroyed(visit: &Visit, (ty, value): Key) -> Option<u32> {
        let start_ns = visit.seen.call.start_ns;
        let handle = visit.seen.process.handles.get(ty, value, start_ns)?;
        handle.destroyed_before(start_ns).map(|_| handle.number)
    }

    fn destroy(&mut self, visit: &Visit, key: Key) {
        // Another thread's call, which began earlier and ends later, may have been given the same value.
        let handle = visit.seen.process.handles.get(key.0, key.1, u64::MAX);
        if handle.is_some_and(|handle| handle.destroyed.is_none()) || Self::is_destroyed(visit, key).is_some() {
            return;
        }
        if self.destroyed.len() >= MAX_DESTROYED {
            let mut seqs: Vec<_> = self.destroyed.values().map(|(site, _)| site.seq).collect();
            let median = *seqs.select_nth_unstable(MAX_DESTROYED / 2).1;
            self.destroyed.retain(|_, (site, _)| site.seq > median);
        }
        self.destroyed.insert(key, (visit.site, self.alive.remove(&key)));
    }

    fn check(&self, visit: &Visit, key: Key, destroys: bool, found: &mut Findings) {
        let Some((destroyer, creator)) = self.destroyed.get(&key) else { return };
        let Some(number) = Self::is_destroyed(visit, key).filter(|_| !visit.status.is_some_and(is_gpu_fault)) else {
            return;
        };
        // The launch that follows is the call to name.
        if visit.seen.function.is(Purpose::PushesConfiguration) {
            return;
        }
        // The other libraries also hand out handles through untyped pointers.
        let is_sure = !visit.succeeded() || visit.seen.function.library == Library::Hip;
        found.add((Kind::DestroyedHandle, Severity::error_if(is_sure)), (&visit.site, Some(destroyer)), |new| {
            let (source, name) = (visit.source(), format!("{}{number}", prefix(&visit.seen.model()[key.0])));
            let (call, verb) = (visit.site.call(source), if destroys { "destroys" } else { "uses" });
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

    fn follow_modules(&mut self, visit: &Visit, action: &Action, found: &mut Findings) {
        match *action {
            Action::Launches { kernel } if !self.unloaders.is_empty() => {
                let Some(unloader) = unloaded_by(visit, kernel).and_then(|seq| self.unloaders.get(&seq)) else {
                    return;
                };
                found.add((Kind::DestroyedHandle, Severity::Error), (&visit.site, Some(unloader)), |new| {
                    let (call, unload) = (visit.site.call(visit.source()), unloader.call(visit.source()));
                    new(format!("{call} launches a kernel of a module that {unload} had unloaded."))
                        .details([visit.outcome()])
                        .call("used by", visit.site)
                        .call("unloaded by", *unloader)
                        .next("Keep the module loaded, or get the kernel again from the module that replaced it.")
                });
            }
            Action::UnloadsModule { .. } if visit.succeeded() => {
                if self.unloaders.len() >= MAX_DESTROYED {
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
