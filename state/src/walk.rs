//! Feeds a process's recorded calls into its state, in the order of their entries.

use crate::nesting::{Maker, Nesting};
use crate::state::State;
use crate::step::Step;
use hiptape_formats::api::Model;
use hiptape_formats::trace::Call;

#[derive(Clone, Debug, Default)]
pub struct Walk {
    pub state: State,
    nesting: Nesting,
}

impl Walk {
    /// Shows the next call's steps to `visit` before the state takes them in. A call that HIP made itself has none.
    pub fn take(&mut self, model: &Model, call: &Call, visit: impl FnOnce(&State, Option<&[Step]>)) {
        let function = &model[call.function];
        if self.nesting.enter(call, function, |_| false) == Maker::Hip {
            return visit(&self.state, None);
        }
        let steps = self.state.steps_of(model, function, call);
        visit(&self.state, Some(&steps));
        self.state.follow(call, &steps, call.status(function).unwrap_or(u64::MAX));
    }
}
