//! What is worked out once for each function, so that the commonest calls need no walk of their arguments.

use hiptape_formats::api::{Action, Function, Library, Model, Plain, Purpose, Type};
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
            launch: match Plain::of(model, function) {
                Some(Plain::Launch(launch)) if launch.events.is_empty() => Some([launch.kernel, launch.stream]),
                _ => None,
            },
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
