//! From each recorded handle to the object that stands for it. ROCm trusts a handle, and a made-up trace can fill freed
//! memory with what it likes, so none may lead to an object that has been destroyed, by any way.

use hiptape_formats::api::Model;
use hiptape_formats::ids::{FunctionId, HandleTypeId};
use hiptape_state::{ObjectId, Objects};
use rustc_hash::{FxHashMap, FxHashSet};

/// Stream handles up to this one are constants.
const LAST_CONSTANT: u64 = 2;

/// An object, by its handle here.
pub type Live = ObjectId;

pub struct Handles {
    live: FxHashMap<(HandleTypeId, u64), u64>,
    /// The recorded handles that have stood for each.
    names: FxHashMap<Live, FxHashSet<u64>>,
    objects: Objects,
    /// A `hipKernel_t` is passed for a `hipFunction_t`, so both go by the type of the first here.
    kernel_types: [HandleTypeId; 2],
    /// The same for a handle of rocBLAS's, which one of hipBLAS's is too.
    blas_types: [HandleTypeId; 2],
}

impl Default for Handles {
    fn default() -> Self {
        let [kernel_types, blas_types] = [["hipFunction_t", "hipKernel_t"], ["rocblas_handle", "hipblasHandle_t"]]
            .map(|names| names.map(|name| Model::builtin().handle_type(name).expect("the model declares it")));
        let (live, names, objects) = Default::default();
        Self { live, names, objects, kernel_types, blas_types }
    }
}

impl Handles {
    #[inline]
    fn key(&self, ty: HandleTypeId, handle: u64) -> Live {
        let pair = [self.kernel_types, self.blas_types].into_iter().find(|[_, second]| ty == *second);
        (pair.map_or(ty, |[first, _]| first), handle)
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
        let key = self.key(ty, live);
        if !self.objects.contains(key) {
            self.objects.add(Model::builtin(), key, given);
            self.hold(key, given);
        }
        self.names.entry(key).or_default().insert(recorded);
        self.live.insert((key.0, recorded), live);
    }

    /// `old` has been destroyed by the replayer, and `live` takes over its name and what it held.
    pub fn replace(&mut self, old: Live, recorded: u64, live: u64) {
        self.unname(old);
        self.objects.replace(old, (old.0, live));
        self.bind(old.0, recorded, live, &[]);
    }

    /// A call is about to change `holder`, and is given `given`.
    pub fn hold(&mut self, holder: Live, given: &[Live]) {
        self.objects.hold(Model::builtin(), holder, given);
    }

    /// A node is about to be made or set with these.
    pub fn give_to_graph(&mut self, given: &[Live]) {
        given.iter().for_each(|&(ty, live)| self.objects.give_to_graph(Model::builtin(), self.key(ty, live)));
    }

    pub fn is_held(&self, key: Live) -> bool {
        self.objects.is_held(key)
    }

    /// A call of `destructor` is about to destroy the object. `None` if it must not be made, because others hold the
    /// object or it is a part of another. Else the objects that were waiting for this one, to be destroyed after it.
    pub fn destroy(&mut self, (ty, live): Live, destructor: FunctionId) -> Option<Vec<(FunctionId, u64)>> {
        let key = self.key(ty, live);
        self.unname(key);
        if self.objects.defer(key, destructor) {
            return None;
        }
        let mut ended = Vec::new();
        self.objects.end(key, |object, destructor| ended.push((object, destructor)));
        ended.iter().for_each(|&(object, _)| self.unname(object));
        Some(ended.into_iter().filter_map(|((_, live), destructor)| Some((destructor?, live))).collect())
    }

    fn unname(&mut self, (ty, live): Live) {
        for name in self.names.remove(&(ty, live)).into_iter().flatten() {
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
        assert!(handles.live.is_empty() && handles.names.is_empty() && handles.objects.count() == 0);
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
        assert!(handles.live.is_empty() && handles.names.is_empty() && handles.objects.count() == 0);
    }
}
