//! What a call needs around it because HIP is timing work, so that the program cannot tell.

use super::handlers;
use super::progress::Tick;
use crate::hook::Hook;
use crate::process::{Shared, shared};
use crate::thread::shielded;
use hiptape_formats::api::abi::Registers;
use hiptape_formats::api::{Action, Function, NodeTarget};
use hiptape_formats::status::NOT_READY;
use hiptape_state::order::{Awaited, Scope};
use hiptape_state::{Destination, Step};

pub struct TimedCall {
    entered: Tick,
    awaited: Vec<Awaited>,
    /// It frees something that a report reads.
    needs_reports: bool,
}

impl TimedCall {
    pub fn new(function: &Function, steps: &[Step], shared: &mut Shared) -> Option<Self> {
        let (entered, needs_reports) = (shared.progress.enter(steps), steps.iter().any(frees_names));
        let awaited = shared.state.awaited_by(function, steps, &|_| true);
        (!awaited.is_empty() || needs_reports).then_some(Self { entered, awaited, needs_reports })
    }

    /// Runs just before the real function, with no lock held.
    pub fn before(&self) {
        if self.needs_reports {
            shielded(handlers::catch_up);
        }
        handlers::take_last_registered();
    }

    pub fn after(self, hook: &Hook, registers: &mut Registers) -> Option<()> {
        let status = &mut registers.results[0];
        shielded(|| {
            if hook.function.traits.polls && u64::from(*status as u32) == NOT_READY {
                self.outwait_marker()?;
                // HIP remembers each thread's last status.
                // SAFETY: the place takes the device's number.
                unsafe { hook.copy.probe("hipGetDevice", &[std::ptr::from_mut(&mut 0u32) as u64]) };
                *status = 0;
            }
            let Shared { progress, state, .. } = &mut *shared();
            let awaited = self.awaited.iter().filter(|_| *status as u32 == 0);
            awaited.for_each(|awaited| progress.has_waited(awaited.scope, self.entered, &state.streams));
            Some(())
        })?
    }

    /// `Some` if a stream was busy only with the query's own marker, and that has finished now.
    fn outwait_marker(&self) -> Option<()> {
        let scope @ (Scope::Stream(stream) | Scope::Before(stream)) = self.awaited.first()?.scope else { return None };
        let marker = handlers::take_last_registered()?;
        {
            let Shared { progress, state, .. } = &mut *shared();
            progress.has_only(marker, scope, self.entered, &state.streams).then_some(())?;
        }
        marker.finishes_soon().then_some(()).or_else(|| {
            // It has work that we do not know of.
            shared().progress.queue(stream);
            None
        })
    }
}

/// The report of a graph's kernels borrows their names from their modules, and the list of them from the graph.
fn frees_names(step: &Step) -> bool {
    matches!(step.destination, Destination::Node(NodeTarget::Changed { exec: 1.., .. }))
        || matches!(
            step.action,
            Action::UnloadsModule { .. } | Action::ResetsDevice | Action::Updates { .. } | Action::EnablesNode { .. }
        )
}
