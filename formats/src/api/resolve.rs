//! Finds a call's effects, in the structs that it is given too, and emits their actions.

use super::detail::{Detail, DetailNote};
use super::effect::{Effect, Emit};
use super::expr::Memory;
use super::meaning::Role;
use super::model::{Function, Model, Struct};
use super::types::Type;
use super::value::Value;

/// Visits each struct that a value is or leads to, with its bytes.
fn for_each_struct(value: Value, memory: &dyn Memory, visit: &mut dyn FnMut(&Struct, &[u8])) {
    match (value.ty, value.role()) {
        (Type::Struct(id), _) if !value.model[*id].plain => {
            visit(&value.model[*id], value.bytes);
            value.members().for_each(|(_, member)| for_each_struct(member, memory, visit));
        }
        (_, Role::Points { direction, .. }) if direction.is_read() => {
            let block = value.pointee_size(memory).and_then(|size| memory.read(value.word(), size));
            value.pointees(block.unwrap_or_default()).for_each(|element| for_each_struct(element, memory, visit));
        }
        _ => {}
    }
}

impl Model {
    /// Emits what a call does: first the work in the structs that it is given, then its own effects.
    /// `State::steps` adds what depends on earlier calls.
    pub fn for_each_action(
        &self,
        function: &Function,
        args: &[u8],
        memory: &dyn Memory,
        element_size: &dyn Fn(u64) -> u64,
        emit: Emit,
    ) {
        let stream = function.stream.as_ref().and_then(|stream| stream.eval(args, memory)).unwrap_or(0);
        let mut apply = |effects: &[Effect], scope: &[u8]| {
            effects.iter().for_each(|effect| effect.emit(scope, memory, element_size, stream, emit))
        };
        for (_, value) in self.arguments(function, args) {
            for_each_struct(value, memory, &mut |given, bytes| apply(&given.effects, bytes));
        }
        apply(&function.effects, args);
    }

    /// In the same order as the actions.
    pub fn details(&self, function: &Function, args: &[u8], memory: &dyn Memory) -> Vec<Detail> {
        let mut all = Vec::new();
        let mut add =
            |notes: &[DetailNote], scope: &[u8]| all.extend(notes.iter().filter_map(|it| it.eval(scope, memory)));
        for (_, value) in self.arguments(function, args).filter(|_| function.acts) {
            for_each_struct(value, memory, &mut |given, bytes| add(&given.details, bytes));
        }
        add(&function.details, args);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::super::Action;
    use super::*;
    use crate::bytes::from_words;

    #[test]
    fn a_fill_repeats_as_many_bytes_of_its_value_as_it_takes() {
        let model = Model::builtin();
        let pattern = |name| {
            let function = &model[model.function_named(name).unwrap()];
            model.details(function, &from_words(&[0, 0xfedc_ba98, 0, 0]), &())
        };
        assert_eq!(pattern("hipMemset"), [Detail::Pattern(0x9898_9898_9898_9898)]);
        assert_eq!(pattern("hipMemsetD32Async"), [Detail::Pattern(0xfedc_ba98_fedc_ba98)]);
    }

    #[test]
    fn each_launch_has_a_grid_and_each_fill_a_pattern() {
        let model = Model::builtin();
        for function in model.functions.iter().filter(|it| it.library == super::super::Library::Hip) {
            let is_given = function.params.iter().any(|param| param.name == "config") || function.traits.as_configured;
            let needs = function.does(|action| matches!(action, Action::Launches { .. } | Action::Fills(_)));
            assert!(!needs || is_given || !function.details.is_empty(), "{}", function.name);
        }
    }

    #[test]
    fn a_streams_priority_keeps_its_sign() {
        let (model, mut actions) = (Model::builtin(), Vec::new());
        let function = &model[model.function_named("hipStreamCreateWithPriority").unwrap()];
        let args = from_words(&[0, 1, u32::MAX.into()]);
        model.for_each_action(function, &args, &(), &|_| 1, &mut |_, action| actions.push(action));
        assert_eq!(actions, [Action::CreatesStream { stream: 0, blocking: false, priority: -1 }]);
    }
}
