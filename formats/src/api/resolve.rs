//! Finds a call's effects, in the structs that it is given too, and emits their actions.

use super::effect::{Effect, Emit};
use super::expr::Memory;
use super::meaning::Role;
use super::model::{Function, Model};
use super::types::Type;
use super::value::Value;

struct Resolver<'a> {
    memory: &'a dyn Memory,
    element_size: &'a dyn Fn(u64) -> u64,
    /// The function's stream, which a struct's effects inherit.
    stream: u64,
}

impl Resolver<'_> {
    fn effects(&self, effects: &[Effect], scope: &[u8], emit: Emit) {
        effects.iter().for_each(|effect| effect.emit(scope, self.memory, self.element_size, self.stream, emit));
    }

    fn value(&self, value: Value, emit: Emit) {
        match (value.ty, value.role()) {
            (Type::Struct(id), _) if !value.model[*id].plain => {
                self.effects(&value.model[*id].effects, value.bytes, emit);
                value.members().for_each(|(_, member)| self.value(member, emit));
            }
            (_, Role::Points { direction, .. }) if direction.is_read() => {
                let block = value.pointee_size(self.memory).and_then(|size| self.memory.read(value.word(), size));
                value.pointees(block.unwrap_or_default()).for_each(|element| self.value(element, emit));
            }
            _ => {}
        }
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
        let stream = function.stream.as_ref().and_then(|stream| stream.eval(args, memory));
        let resolver = Resolver { memory, element_size, stream: stream.unwrap_or(0) };
        self.arguments(function, args).for_each(|(_, value)| resolver.value(value, emit));
        resolver.effects(&function.effects, args, emit);
    }
}

#[cfg(test)]
mod tests {
    use super::super::Action;
    use super::*;
    use crate::bytes::from_words;

    #[test]
    fn a_streams_priority_keeps_its_sign() {
        let (model, mut actions) = (Model::builtin(), Vec::new());
        let function = &model[model.function_named("hipStreamCreateWithPriority").unwrap()];
        let args = from_words(&[0, 1, u32::MAX.into()]);
        model.for_each_action(function, &args, &(), &|_| 1, &mut |_, action| actions.push(action));
        assert_eq!(actions, [Action::CreatesStream { stream: 0, blocking: false, priority: -1 }]);
    }
}
