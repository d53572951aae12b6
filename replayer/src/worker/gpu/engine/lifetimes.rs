//! Tells [`crate::handles`] what each call does to the objects that it is given.

use super::Engine;
use super::issued::{Destruction, Issued};
use crate::worker::gpu::arguments::given;
use hiptape_formats::api::{Action, Library, Model, Role};
use hiptape_formats::ids::FunctionId;
use hiptape_state::Step;

impl Engine {
    pub fn follow_lifetimes(&mut self, id: FunctionId, issued: &mut Issued, steps: &[Step]) {
        let (function, arguments) = (issued.function, &issued.arguments);
        let in_graph = || steps.iter().filter(|step| !step.runs());
        if in_graph().next().is_some() {
            let mut held = given(function, arguments, |_| true);
            held.extend(in_graph().filter_map(|step| match step.action {
                Action::Launches { kernel } => self.handles.kernel(kernel),
                _ => None,
            }));
            self.handles.give_to_graph(&held);
        }
        if function.library != Library::Hip {
            let all = given(function, arguments, |_| true);
            let changed = given(function, arguments, |role| matches!(role, Role::Changed));
            changed.into_iter().for_each(|holder| self.handles.hold(holder, &all));
        }
        let destroys = function.params.iter().any(|param| matches!(param.meaning.role, Role::Destroyed));
        if destroys && let [object] = given(function, arguments, |role| matches!(role, Role::Destroyed))[..] {
            let has_failed = issued.entry.status().is_some_and(|status| status != 0);
            issued.destruction = match has_failed && function.library == Library::Hip {
                true if self.handles.is_held(object) => Destruction::Withheld,
                true => Destruction::ShouldFail(object, id),
                false => self.handles.destroy(object, id).map_or(Destruction::Withheld, Destruction::Releases),
            };
        }
    }

    /// The call has returned.
    pub fn after_destruction(&mut self, issued: &mut Issued) {
        match std::mem::take(&mut issued.destruction) {
            Destruction::Releases(due) => {
                for (destructor, handle) in due {
                    // SAFETY: it takes only a handle, which is alive, and which nothing leads to any more.
                    unsafe { self.runtime.call(&Model::builtin()[destructor].name, &[handle]) };
                }
            }
            Destruction::ShouldFail(object, id) if issued.function.status(&issued.result) == 0 => {
                self.handles.destroy(object, id);
            }
            _ => {}
        }
    }
}
