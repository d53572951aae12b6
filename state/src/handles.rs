//! The lives of handles, and their short names, such as `stream1`, which are the same in every run of a program.

use crate::objects::{ObjectId, Objects};
use hiptape_formats::api::{Direction, Meaning, Model, Role, Type, Value};
use hiptape_formats::ids::{HandleTypeId, Seq};
use hiptape_formats::trace::Call;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Destroyed handles keep their names, to show a later use, until there are this many.
const MAX_DESTROYED: usize = 1 << 14;

/// What a call does with a handle among its arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HandleUse {
    Creates,
    /// It gives the program the handle of an object that may have been there before.
    HandsOut,
    Uses,
    Changes,
    Destroys,
}

impl HandleUse {
    /// `None` for a value that is no handle, or null. `direction` is that of the pointer which leads to it.
    #[inline]
    pub fn of(value: Value, direction: Direction) -> Option<(HandleTypeId, Self)> {
        let &Type::Handle(ty) = value.ty else { return None };
        let usage = match value.role() {
            Role::New => Self::Creates,
            Role::Changed => Self::Changes,
            Role::Destroyed => Self::Destroys,
            _ if direction.is_written() => Self::HandsOut,
            _ => Self::Uses,
        };
        (value.word() != 0).then_some((ty, usage))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Handle {
    /// Counts the process's handles of this type, from 1.
    pub number: u32,
    pub created_by: Seq,
    /// The call that destroyed it or its owner, and when that began.
    pub destroyed: Option<(Seq, u64)>,
}

impl Handle {
    /// The call that had destroyed it by then.
    pub fn destroyed_before(&self, at_ns: u64) -> Option<Seq> {
        self.destroyed.filter(|&(_, destroyed_ns)| destroyed_ns < at_ns).map(|(by, _)| by)
    }
}

#[derive(Clone, Copy, Debug)]
struct HandleHistory {
    handle: Handle,
    created_ns: u64,
    /// Another thread may destroy the value's last owner while this one is being created.
    previous: Option<Handle>,
}

#[derive(Clone, Debug, Default)]
pub struct Handles {
    /// Copies share it until it changes, which in a program's main loop it seldom does.
    slots: Arc<FxHashMap<ObjectId, HandleHistory>>,
    /// Only parts and their owners.
    objects: Arc<Objects>,
    counts: FxHashMap<HandleTypeId, u32>,
    destroyed: usize,
}

impl Handles {
    #[inline]
    pub fn get(&self, ty: HandleTypeId, value: u64, at_ns: u64) -> Option<Handle> {
        let slot = self.slots.get(&(ty, value))?;
        Some(slot.previous.filter(|_| at_ns < slot.created_ns).unwrap_or(slot.handle))
    }

    /// This copy's share. An entry is large, and a graph node has another entry in the state.
    pub fn weight(&self) -> usize {
        4 * self.slots.len() / Arc::strong_count(&self.slots)
            + 2 * self.objects.count() / Arc::strong_count(&self.objects)
    }

    /// How many of each type have been named.
    pub(super) fn counts(&self) -> impl Iterator<Item = (HandleTypeId, u32)> {
        self.counts.iter().map(|(ty, count)| (*ty, *count))
    }

    /// For a call of a checkpoint, before it is followed: names go on from where the calls that are left out had got to.
    pub fn resume_counts(&mut self, model: &Model, call: &Call) {
        let typed = |(kind, count)| Some((model.handle_type(str::from_utf8(kind).ok()?)?, count));
        self.counts.extend(call.inputs.counts().filter_map(typed));
    }

    /// Names what a successful call handed out, and notes what it destroyed.
    pub fn follow(&mut self, model: &Model, call: &Call) {
        let function = &model[call.function];
        model.arguments(function, call.args).for_each(|(_, value)| self.visit(value, call, Direction::In));
        call.result(function)
            .into_iter()
            .for_each(|result| self.visit(model.result(function, result), call, Direction::Out));
    }

    fn visit(&mut self, value: Value, call: &Call, direction: Direction) {
        value.for_each_reference(&mut |value| match (HandleUse::of(value, direction), value.role()) {
            (Some((ty, HandleUse::Destroys)), _) => self.destroy((ty, value.word()), call),
            (Some((ty, usage)), _) if direction.is_written() => {
                self.name(value.model, (ty, value.word()), usage == HandleUse::Creates, call)
            }
            (None, Role::Points { direction, .. }) if direction.is_written() && value.word() != 0 => {
                let block = call.outputs().pointee(value.word()).unwrap_or_default();
                value.pointees(block).for_each(|element| self.visit(element, call, *direction));
            }
            _ => {}
        });
    }

    fn name(&mut self, model: &Model, key: ObjectId, is_new: bool, call: &Call) {
        let previous = self.slots.get(&key).map(|slot| slot.handle);
        // The small values stand for the default streams.
        if key.1 > 2 && (is_new || previous.is_none_or(|handle| handle.destroyed.is_some())) {
            let number = self.counts.entry(key.0).or_default();
            *number = number.wrapping_add(1);
            let handle = Handle { number: *number, created_by: call.seq, destroyed: None };
            let created_ns = call.exit.map_or(0, |exit| exit.end_ns);
            Arc::make_mut(&mut self.slots).insert(key, HandleHistory { handle, created_ns, previous });
            if model.lifetimes.parts.iter().any(|[part, _]| *part == key.0) {
                let handle = |(_, it): (_, Value)| HandleUse::of(it, Direction::In).map(|(ty, _)| (ty, it.word()));
                let given: Vec<_> = model.arguments(&model[call.function], call.args).filter_map(handle).collect();
                Arc::make_mut(&mut self.objects).add(model, key, &given);
            }
        }
    }

    fn destroy(&mut self, key: ObjectId, call: &Call) {
        let slots = Arc::make_mut(&mut self.slots);
        self.destroyed += 1;
        if self.destroyed > MAX_DESTROYED.max(slots.len() / 2) {
            slots.retain(|_, slot| slot.handle.destroyed.is_none());
            self.destroyed = 0;
        }
        if slots.get(&key).is_some_and(|slot| slot.created_ns > call.start_ns) {
            return;
        }
        let mut end = |key, _| {
            slots.entry(key).and_modify(|slot| _ = slot.handle.destroyed.get_or_insert((call.seq, call.start_ns)));
        };
        match self.objects.contains(key) {
            true => Arc::make_mut(&mut self.objects).end(key, end),
            false => end(key, None),
        }
    }
}

/// Whether a value of this type can hand out or destroy a handle.
pub fn changes_handles(model: &Model, ty: &Type, meaning: &Meaning) -> bool {
    match (ty, &meaning.role) {
        (_, Role::Destroyed) => true,
        (Type::Pointer { to, .. }, Role::Points { direction, .. }) => direction.is_written() && !model.is_plain(to),
        _ => meaning.cases.iter().any(|case| changes_handles(model, &case.ty, &case.meaning)),
    }
}

/// `hipStream_t` is `stream`, and `miopenTensorDescriptor_t` is `tensorDescriptor`.
pub fn prefix(type_name: &str) -> String {
    let bare = match type_name {
        "hipGraphNode_t" => "node",
        "hipGraphExec_t" => "exec",
        "hipMemPool_t" => "pool",
        "hipCtx_t" => "context",
        "hipMemGenericAllocationHandle_t" => "physical",
        "miopenHandle_t" => "miopen",
        "hipdnnHandle_t" => "hipdnn",
        "rocblas_handle" => "rocblas",
        "hipblasHandle_t" => "hipblas",
        "hipblasLtHandle_t" => "hipblaslt",
        "ncclComm_t" => "comm",
        "ncclWindow_t" => "window",
        "hiprtcProgram" => "program",
        "hiprtcLinkState" => "link",
        _ => ["hipblasLt", "hipdnn", "hip", "miopen"]
            .iter()
            .find_map(|library| type_name.strip_prefix(library))
            .unwrap_or(type_name),
    };
    let mut letters = bare.trim_end_matches("_t").chars();
    letters.next().map(|first| first.to_ascii_lowercase()).into_iter().chain(letters).collect()
}
