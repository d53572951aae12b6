//! The calls that created and destroyed each handle.

use super::site::Site;
use super::visit::Visit;
use hiptape_formats::api::{Role, Type};
use hiptape_formats::ids::HandleTypeId;
use hiptape_state::ObjectId;
use hiptape_state::handles::HandleUse;
use rustc_hash::FxHashMap;

/// Beyond this many, the older half is forgotten.
const MAX_DESTROYED: usize = 1 << 14;

/// These go with their owner, or are counted by reference.
const OWNED: [&str; 4] =
    ["hipGraphNode_t", "miopenFusionOpDescriptor_t", "hipUserObject_t", "hipMemGenericAllocationHandle_t"];

/// A call's use of a handle that had been destroyed.
#[derive(Clone)]
pub struct StaleUse {
    pub ty: HandleTypeId,
    pub number: u32,
    pub destroys: bool,
    pub destroyer: Site,
    pub creator: Option<Site>,
}

#[derive(Clone, Default)]
pub struct HandleSites {
    /// The call that created each handle that a program should destroy, and its thread's device then.
    alive: FxHashMap<ObjectId, (Site, u32)>,
    /// The call that destroyed each, and the one that had created it.
    destroyed: FxHashMap<ObjectId, (Site, Option<Site>)>,
    /// Those of the last call.
    pub stale: Vec<StaleUse>,
}

impl HandleSites {
    pub fn alive(&self) -> impl Iterator<Item = (HandleTypeId, &Site)> {
        self.alive.iter().map(|((ty, _), (site, _))| (*ty, site))
    }

    /// The call that created one that is alive, and the device that was current.
    pub fn origin(&self, handle: ObjectId) -> Option<(Site, u32)> {
        self.alive.get(&handle).copied()
    }

    pub fn follow(&mut self, visit: &Visit) {
        self.stale.clear();
        // HIP's calls of itself carry its own handles, which can lie where a destroyed one did.
        if visit.seen.is_enclosed || !visit.seen.changes_handles && self.destroyed.is_empty() {
            return;
        }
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
                    self.follow_use(visit, (ty, value.word()), usage);
                }
            });
        }
    }

    fn follow_use(&mut self, visit: &Visit, key: ObjectId, usage: HandleUse) {
        match usage {
            HandleUse::Creates if visit.succeeded() && !OWNED.contains(&visit.seen.model()[key.0].as_str()) => {
                self.alive
                    .insert(key, (visit.site, visit.seen.process.state.streams.current_device(visit.site.thread)));
            }
            HandleUse::Creates | HandleUse::HandsOut => {}
            HandleUse::Uses | HandleUse::Changes => self.check(visit, key, false),
            HandleUse::Destroys => {
                self.check(visit, key, true);
                if visit.succeeded() {
                    self.destroy(visit, key);
                }
            }
        }
    }

    /// The follower knows whether the value has been handed out again, by whichever call.
    fn is_destroyed(visit: &Visit, (ty, value): ObjectId) -> Option<u32> {
        let start_ns = visit.seen.call.start_ns;
        let handle = visit.seen.process.handles.get(ty, value, start_ns)?;
        handle.destroyed_before(start_ns).map(|_| handle.number)
    }

    fn destroy(&mut self, visit: &Visit, key: ObjectId) {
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
        self.destroyed.insert(key, (visit.site, self.alive.remove(&key).map(|(site, _)| site)));
    }

    fn check(&mut self, visit: &Visit, key: ObjectId, destroys: bool) {
        let Some((destroyer, creator)) = self.destroyed.get(&key) else { return };
        if let Some(number) = Self::is_destroyed(visit, key) {
            self.stale.push(StaleUse { ty: key.0, number, destroys, destroyer: *destroyer, creator: *creator });
        }
    }
}
