//! From each recorded handle to the object that stands for it. ROCm trusts a handle, and a made-up trace can fill freed
//! memory with what it likes, so none may lead to an object that has been destroyed, by any way.

use hiptape_formats::api::Model;
use hiptape_formats::ids::{FunctionId, HandleTypeId};
use rustc_hash::{FxHashMap, FxHashSet};

/// Stream handles up to this one are constants.
const LAST_CONSTANT: u64 = 2;

/// An object, by its handle here.
pub type Live = (HandleTypeId, u64);

#[derive(Default)]
struct Object {
    /// The recorded handles that have stood for it.
    names: FxHashSet<u64>,
    owner: Option<Live>,
    parts: Vec<Live>,
    holds: FxHashSet<Live>,
    holders: usize,
    /// The function that the program has destroyed it with, while others still held it.
    destructor: Option<FunctionId>,
}

pub struct Handles {
    live: FxHashMap<(HandleTypeId, u64), u64>,
    objects: FxHashMap<Live, Object>,
    /// A `hipKernel_t` is passed for a `hipFunction_t`, so both go by the type of the first here.
    kernel_types: [HandleTypeId; 2],
}

impl Default for Handles {
    fn default() -> Self {
        let kernel_types = ["hipFunction_t", "hipKernel_t"].map(|name| Model::builtin().handle_type(name));
        let (live, objects) = Default::default();
        Self { live, objects, kernel_types: kernel_types.map(|ty| ty.expect("HIP declares it")) }
    }
}

impl Handles {
    #[inline]
    fn key(&self, ty: HandleTypeId, handle: u64) -> Live {
        (if ty == self.kernel_types[1] { self.kernel_types[0] } else { ty }, handle)
    }

    #[inline]
    pub fn get(&self, ty: HandleTypeId, recorded: u64) -> Option<u64> {
        if recorded <= LAST_CONSTANT { Some(recorded) } else { self.live.get(&self.key(ty, recorded)).copied() }
    }

    /// A kernel's, of either type.
    #[inline]
    pub fn function(&self, recorded: u64) -> Option<u64> {
        self.get(self.kernel_types[0], recorded)
    }

    pub fn kernel(&self, recorded: u64) -> Option<Live> {
        Some((self.kernel_types[0], self.function(recorded)?))
    }

    pub fn named(&self, type_name: &str, recorded: u64) -> Option<u64> {
        self.get(Model::builtin().handle_type(type_name)?, recorded)
    }

    /// A call that was given `given` has handed out `live`, where it handed out `recorded`.
    pub fn bind(&mut self, ty: HandleTypeId, recorded: u64, live: u64, given: &[Live]) {
        let (key, parts) = (self.key(ty, live), &Model::builtin().lifetimes.parts);
        if !self.objects.contains_key(&key) {
            let owner = given.iter().find(|other| parts.contains(&[ty, other.0])).map(|&other| self.whole(other));
            owner.and_then(|owner| self.objects.get_mut(&owner)).into_iter().for_each(|owner| owner.parts.push(key));
            self.objects.insert(key, Object { owner, ..Object::default() });
            self.hold(key, given);
        }
        self.objects.entry(key).or_default().names.insert(recorded);
        self.live.insert((key.0, recorded), live);
    }

    /// `old` has been destroyed by the replayer, and `live` takes over its name and what it held.
    pub fn replace(&mut self, old: Live, recorded: u64, live: u64) {
        self.unname(old);
        let object = self.objects.remove(&old).unwrap_or_default();
        self.objects.insert((old.0, live), object);
        self.bind(old.0, recorded, live, &[]);
    }

    /// A call is about to change `holder`, and is given `given`.
    pub fn hold(&mut self, holder: Live, given: &[Live]) {
        let held = given.iter().filter(|other| Model::builtin().lifetimes.holders.contains(&[holder.0, other.0]));
        for &held in held {
            let (holder, held) = (self.whole(holder), self.whole(held));
            if holder != held
                && self.objects.contains_key(&held)
                && self.objects.get_mut(&holder).is_some_and(|holder| holder.holds.insert(held))
            {
                self.objects.entry(held).or_default().holders += 1;
            }
        }
    }

    /// A node is about to be made or set with these. Graphs are cloned, embedded and instantiated, so what a node holds
    /// is never released.
    pub fn give_to_graph(&mut self, given: &[Live]) {
        let model = Model::builtin();
        let node = model.handle_type("hipGraphNode_t").expect("HIP declares it");
        for &(ty, live) in given.iter().filter(|other| model.lifetimes.holders.contains(&[node, other.0])) {
            self.objects.entry(self.whole(self.key(ty, live))).and_modify(|held| held.holders += 1);
        }
    }

    pub fn is_held(&self, key: Live) -> bool {
        self.objects.get(&key).is_some_and(|object| object.holders > 0)
    }

    /// A call of `destructor` is about to destroy the object. `None` if it must not be made, because others hold the
    /// object or it is a part of another. Else the objects that were waiting for this one, to be destroyed after it.
    pub fn destroy(&mut self, key: Live, destructor: FunctionId) -> Option<Vec<(FunctionId, u64)>> {
        self.unname(key);
        match self.objects.get_mut(&key) {
            Some(Object { owner: Some(_), .. }) => None,
            Some(object) if object.holders > 0 => {
                object.destructor = Some(destructor);
                None
            }
            _ => Some(self.remove(key)),
        }
    }

    /// The object is gone. Returns those that were waiting for that.
    fn remove(&mut self, key: Live) -> Vec<(FunctionId, u64)> {
        let (mut gone, mut due) = (vec![key], Vec::new());
        while let Some(key) = gone.pop() {
            self.unname(key);
            let Some(Object { parts, holds, .. }) = self.objects.remove(&key) else { continue };
            gone.extend(parts);
            for key in holds {
                let Some(held) = self.objects.get_mut(&key) else { continue };
                held.holders = held.holders.saturating_sub(1);
                if let (0, Some(destructor)) = (held.holders, held.destructor) {
                    due.push((destructor, key.1));
                    gone.push(key);
                }
            }
        }
        due
    }

    fn whole(&self, key: Live) -> Live {
        self.objects.get(&key).and_then(|object| object.owner).unwrap_or(key)
    }

    fn unname(&mut self, (ty, live): Live) {
        let names = self.objects.get_mut(&(ty, live)).map(|object| std::mem::take(&mut object.names));
        for name in names.into_iter().flatten() {
            if self.live.get(&(ty, name)) == Some(&live) {
                self.live.remove(&(ty, name));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DESTROY: FunctionId = FunctionId(7);

    fn ty(name: &str) -> HandleTypeId {
        Model::builtin().handle_type(name).unwrap()
    }

    #[test]
    fn an_object_loses_all_its_names_but_those_that_have_passed_to_another() {
        let (mut handles, graph) = (Handles::default(), ty("hipGraph_t"));
        [(10, 100), (11, 100), (12, 100), (12, 200)]
            .into_iter()
            .for_each(|(old, live)| handles.bind(graph, old, live, &[]));
        assert_eq!(handles.destroy((graph, 100), DESTROY), Some(Vec::new()));
        assert_eq!([10, 11, 12].map(|recorded| handles.get(graph, recorded)), [None, None, Some(200)]);
    }

    #[test]
    fn a_part_ends_with_its_owner_and_is_never_destroyed_by_itself() {
        let (mut handles, descriptor) = (Handles::default(), ty("miopenBackendDescriptor_t"));
        handles.bind(descriptor, 10, 100, &[]);
        handles.bind(descriptor, 11, 110, &[(descriptor, 100)]);
        handles.bind(descriptor, 12, 120, &[(descriptor, 110)]);
        assert_eq!(handles.destroy((descriptor, 110), DESTROY), None);
        assert_eq!(handles.get(descriptor, 12), Some(120));
        assert_eq!(handles.destroy((descriptor, 100), DESTROY), Some(Vec::new()));
        assert!(handles.live.is_empty() && handles.objects.is_empty());
    }

    #[test]
    fn what_is_held_is_destroyed_after_its_last_holder() {
        let (mut handles, descriptor, handle) =
            (Handles::default(), ty("hipdnnBackendDescriptor_t"), ty("hipdnnHandle_t"));
        handles.bind(handle, 10, 100, &[]);
        handles.bind(descriptor, 11, 110, &[(handle, 100)]);
        handles.bind(descriptor, 12, 120, &[]);
        handles.hold((descriptor, 120), &[(descriptor, 120), (descriptor, 110)]);
        assert_eq!([(handle, 100), (descriptor, 110)].map(|key| handles.destroy(key, DESTROY)), [None, None]);
        assert_eq!(handles.get(handle, 10), None);
        assert_eq!(handles.destroy((descriptor, 120), DESTROY), Some(vec![(DESTROY, 110), (DESTROY, 100)]));
        assert!(handles.live.is_empty() && handles.objects.is_empty());
    }
}
