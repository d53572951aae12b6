//! What is worked out once for each function, so that the commonest calls need no walk of their arguments.

use hiptape_formats::api::{Action, Expr, Function, Library, Model, Purpose, Role, Type};
use hiptape_formats::bytes::word;
use hiptape_formats::trace::Call;
use hiptape_state::handles::changes_handles;
use hiptape_state::{State, Step};

#[derive(Clone, Copy)]
pub(super) struct Profile {
    pub changes_handles: bool,
    pub is_hip: bool,
    acts: bool,
    /// Where the kernel and the stream lie among the arguments, if all that it does is launch the one in the other.
    launch: Option<[usize; 2]>,
}

impl Profile {
    pub fn of(model: &Model, function: &Function) -> Self {
        Self {
            // That one gives back the stream that the launch was configured with, even a destroyed one.
            changes_handles: !function.is(Purpose::PopsConfiguration)
                && (matches!(function.result.ty, Type::Handle(_))
                    || function.params.iter().any(|param| changes_handles(model, &param.ty, &param.meaning))),
            is_hip: function.library == Library::Hip,
            acts: function.acts,
            launch: plain_launch(model, function),
        }
    }

    /// The same as [`State::steps`].
    #[inline(always)]
    pub fn steps(&self, state: &State, model: &Model, function: &Function, call: &Call, steps: &mut Vec<Step>) {
        if let Some(offsets) = self.launch {
            let [kernel, stream] = offsets.map(|offset| word(&call.args[offset..]));
            steps.push(state.step(call.thread, function, stream, Action::Launches { kernel }));
        } else if self.acts {
            steps.extend(state.steps_of(model, function, call));
        }
    }
}

/// Asks the model what a call does whose every argument is its own offset.
fn plain_launch(model: &Model, function: &Function) -> Option<[usize; 2]> {
    let can_hold_effects = |ty: &Type, role: &Role| {
        matches!(role, Role::Points { .. }) || matches!(ty, Type::Struct(_)) && !model.is_plain(ty)
    };
    let kernel = function.params.iter().find(|param| matches!(param.meaning.role, Role::Kernel) && param.size == 8)?;
    let Some(Expr::Place { offset: stream, size: 8, then, .. }) = &function.stream else { return None };
    if !then.is_empty() || function.params.iter().any(|param| can_hold_effects(&param.ty, &param.meaning.role)) {
        return None;
    }
    let args: Vec<u8> = (0..function.args_size as u64).step_by(8).flat_map(u64::to_le_bytes).collect();
    let mut actions = Vec::new();
    model.for_each_action(function, &args, &(), &|_| 1, &mut |stream, action| actions.push((stream, action)));
    (actions == [(*stream as u64, Action::Launches { kernel: kernel.offset as u64 })])
        .then_some([kernel.offset, *stream])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_launches_that_do_nothing_else_take_the_short_way() {
        let model = Model::builtin();
        let is_short = |name| plain_launch(model, &model[model.function_named(name).unwrap()]).is_some();
        assert!(["hipLaunchKernel", "hipLaunchKernel_spt", "hipModuleLaunchKernel"].into_iter().all(is_short));
        let others = ["hipExtModuleLaunchKernel", "hipLaunchKernelExC", "hipLaunchByPtr", "hipGraphAddKernelNode"];
        assert!(!others.into_iter().any(is_short));
    }
}
