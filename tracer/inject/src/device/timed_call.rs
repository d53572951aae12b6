//! What a call needs around it because HIP is timing work, so that the program cannot tell.

use super::handlers;
use super::progress::Waiting;
use crate::hook::Hook;
use crate::process::{Shared, shared};
use crate::thread::{shielded, with_thread};
use hiptape_formats::api::abi::Registers;
use hiptape_formats::api::{Action, NodeTarget, Wait};
use hiptape_formats::status::NOT_READY;
use hiptape_state::{Destination, Step};

pub struct TimedCall {
    waiting: Option<Waiting>,
    is_for_stream: bool,
    /// It frees something that a report reads.
    needs_reports: bool,
    /// It waits for a stream, and names that by null.
    is_for_null: bool,
}

impl TimedCall {
    pub(super) fn new(steps: &[Step], shared: &mut Shared) -> Option<Self> {
        let (waiting, needs_reports) = (shared.progress.enter(steps, &shared.state), steps.iter().any(frees_names));
        let is_for_stream = steps.iter().any(|step| step.action == Action::Waits(Wait::Stream));
        (waiting.is_some() || needs_reports).then_some(Self {
            waiting,
            is_for_stream,
            needs_reports,
            is_for_null: false,
        })
    }

    /// Runs just before the real function, with no lock held.
    #[inline]
    pub fn before(hook: &Hook, registers: &Registers) -> Option<Self> {
        if hook.function.traits.registers {
            // A library that is being closed takes its kernels' names with it.
            shielded(handlers::catch_up);
        }
        hook.function.acts.then_some(())?;
        with_thread(|thread| {
            let mut call = thread.device_times.entered.take()?;
            call.needs_reports.then(handlers::catch_up);
            call.is_for_null = call.is_for_stream && registers.args[0] == 0;
            handlers::take_last_registered();
            Some(call)
        })?
    }

    pub fn after(self, hook: &Hook, registers: &mut Registers) -> Option<()> {
        let (function, waiting, status) = (hook.function, self.waiting?, &mut registers.results[0]);
        shielded(|| {
            if function.traits.polls && self.is_for_stream && u64::from(*status as u32) == NOT_READY {
                self.outwait_marker(waiting)?;
                // HIP remembers each thread's last status.
                // SAFETY: the place takes the device's number.
                unsafe { hook.copy.probe("hipGetDevice", &[std::ptr::from_mut(&mut 0u32) as u64]) };
                *status = 0;
            }
            let Shared { progress, state, .. } = &mut *shared();
            (*status as u32 == 0).then(|| progress.succeeded(waiting, function, self.is_for_null, &state.streams))
        })?
    }

    /// `Some` if the stream was busy only with the query's own marker, and that has finished now.
    fn outwait_marker(&self, query: Waiting) -> Option<()> {
        let marker = handlers::take_last_registered()?;
        {
            let Shared { progress, state, .. } = &mut *shared();
            progress.has_only(marker, query, self.is_for_null, &state.streams).then_some(())?;
        }
        marker.finishes_soon().then_some(()).or_else(|| {
            shared().progress.is_still_busy(query);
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
