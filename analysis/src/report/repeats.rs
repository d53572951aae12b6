//! Most calls repeat the last one of their function, and then need not be decoded again.

use crate::follow::Seen;
use hiptape_formats::api::{Action, Library};
use hiptape_formats::ids::ProcessId;
use hiptape_state::Step;

/// What was made of each function's last call.
#[derive(Default)]
pub struct Repeats<T> {
    last: Vec<Last<T>>,
    /// Counts the calls that can have changed what a handle or an address stands for.
    changes: u64,
    /// A call that began before the last of those had ended can mean what was there before.
    settled_ns: u64,
}

#[derive(Default)]
struct Last<T> {
    /// `None` where it holds for no other call.
    setting: Option<(ProcessId, u64)>,
    bytes: [Vec<u8>; 4],
    made: T,
}

fn keeps_meanings(seen: &Seen) -> bool {
    let computes = |step: &Step| {
        step.runs() && matches!(step.action, Action::Launches { .. } | Action::Copies(_) | Action::Fills(_))
    };
    seen.function.library == Library::Hip && !seen.changes_handles && seen.steps.iter().all(computes)
}

impl<T: Default> Repeats<T> {
    /// Must see every call.
    pub fn follow(&mut self, seen: &Seen) {
        if !keeps_meanings(seen) {
            self.changes += 1;
            self.settled_ns = self.settled_ns.max(seen.call.exit.map_or(seen.call.start_ns, |exit| exit.end_ns));
        }
    }

    /// `make` overwrites what it is given, from nothing but the call's decoded arguments and result.
    pub fn of(&mut self, seen: &Seen, make: impl FnOnce(&mut T)) -> &T {
        let call = &seen.call;
        if self.last.len() <= call.function.index() {
            self.last.resize_with(call.function.index() + 1, Last::default);
        }
        let last = &mut self.last[call.function.index()];
        let exit = call.exit.filter(|_| call.start_ns > self.settled_ns);
        let setting = exit.map(|_| (seen.process_id, self.changes));
        let bytes = exit.map(|exit| [call.args, call.inputs.0, exit.result, exit.outputs.0]).unwrap_or_default();
        if setting.is_none() || setting != last.setting || last.bytes != bytes {
            last.setting = setting;
            last.bytes.iter_mut().zip(bytes).for_each(|(kept, bytes)| bytes.clone_into(kept));
            make(&mut last.made);
        }
        &last.made
    }
}
