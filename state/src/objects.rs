//! Which objects end together: a part ends with its owner, and what another holds must outlast that one.

use hiptape_formats::api::Model;
use hiptape_formats::ids::{FunctionId, HandleTypeId};
use rustc_hash::{FxHashMap, FxHashSet};

/// An object, by its type and its handle.
pub type ObjectId = (HandleTypeId, u64);

#[derive(Clone, Debug, Default)]
struct Ties {
    owner: Option<ObjectId>,
    parts: Vec<ObjectId>,
    holds: FxHashSet<ObjectId>,
    holders: usize,
    /// The function that the program has destroyed it with, while others still held it.
    destructor: Option<FunctionId>,
}

#[derive(Clone, Debug, Default)]
pub struct Objects(FxHashMap<ObjectId, Ties>);

impl Objects {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, object: ObjectId) -> bool {
        self.0.contains_key(&object)
    }

    /// A call that was given `given` has handed out an object that was not there before.
    pub fn add(&mut self, model: &Model, object: ObjectId, given: &[ObjectId]) {
        let owner = given.iter().find(|other| model.lifetimes.parts.contains(&[object.0, other.0]));
        let owner = owner.map(|&owner| self.whole(owner)).filter(|&owner| owner != object);
        owner.into_iter().for_each(|owner| self.0.entry(owner).or_default().parts.push(object));
        self.0.insert(object, Ties { owner, ..Ties::default() });
    }

    /// `new` takes over what `old` held.
    pub fn replace(&mut self, old: ObjectId, new: ObjectId) {
        let ties = self.0.remove(&old).unwrap_or_default();
        self.0.insert(new, ties);
    }

    /// A call that makes or changes `holder` is given `given`.
    pub fn hold(&mut self, model: &Model, holder: ObjectId, given: &[ObjectId]) {
        for &held in given.iter().filter(|other| model.lifetimes.holders.contains(&[holder.0, other.0])) {
            let (holder, held) = (self.whole(holder), self.whole(held));
            if holder != held && self.contains(held) && self.0.get_mut(&holder).is_some_and(|it| it.holds.insert(held))
            {
                self.0.entry(held).or_default().holders += 1;
            }
        }
    }

    /// A node is made or set with it. Graphs are cloned, embedded and instantiated, so what a node holds is never released.
    pub fn give_to_graph(&mut self, model: &Model, object: ObjectId) {
        if model.handle_type("hipGraphNode_t").is_some_and(|node| model.lifetimes.holders.contains(&[node, object.0])) {
            self.0.entry(self.whole(object)).and_modify(|held| held.holders += 1);
        }
    }

    pub fn is_held(&self, object: ObjectId) -> bool {
        self.0.get(&object).is_some_and(|ties| ties.holders > 0)
    }

    /// Whether a call of `destructor` would leave a dangling pointer in another object. If that is a holder, the object
    /// ends after it.
    pub fn defer(&mut self, object: ObjectId, destructor: FunctionId) -> bool {
        let Some(ties) = self.0.get_mut(&object) else { return false };
        ties.destructor = (ties.owner.is_none() && ties.holders > 0).then_some(destructor);
        ties.owner.is_some() || ties.holders > 0
    }

    /// Visits it and all that end with it, each with its deferred destructor if it has one.
    pub fn end(&mut self, object: ObjectId, mut visit: impl FnMut(ObjectId, Option<FunctionId>)) {
        let mut gone = vec![(object, None)];
        while let Some((object, destructor)) = gone.pop() {
            visit(object, destructor);
            let Some(Ties { parts, holds, .. }) = self.0.remove(&object) else { continue };
            // One that ended earlier may have passed its handle on.
            let is_still_own = |part: &ObjectId| self.0.get(part).is_some_and(|part| part.owner == Some(object));
            gone.extend(parts.into_iter().filter(is_still_own).map(|part| (part, None)));
            for held in holds {
                let Some(ties) = self.0.get_mut(&held) else { continue };
                ties.holders = ties.holders.saturating_sub(1);
                gone.extend((ties.holders == 0 && ties.destructor.is_some()).then_some((held, ties.destructor)));
            }
        }
    }

    fn whole(&self, object: ObjectId) -> ObjectId {
        self.0.get(&object).and_then(|ties| ties.owner).unwrap_or(object)
    }
}
