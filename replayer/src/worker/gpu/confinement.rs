//! Checks a call's arguments as HIP will get them. HIP takes an address that it does not know for host memory, and
//! trusts every count, so a made-up trace could otherwise have it write anywhere in this process.

use super::arguments::Arguments;
use crate::worker::memory::addresses::Bound;
use anyhow::{Result, ensure};
use hiptape_formats::api::{Action, Function, Memory, MemoryKind, Model, Region, Role, Transfer, Value};
use rustc_hash::FxHashMap;

/// Below this, HIP's own arithmetic on a copy's size cannot wrap around.
const MAX_SPAN: u64 = 1 << 62;
/// No array or variable is this large.
const MAX_ARRAY: u64 = 1 << 40;

#[derive(Default)]
pub struct Confinement {
    /// By the arrays' handles here.
    element_sizes: FxHashMap<u64, u64>,
}

impl Confinement {
    /// What a call does, by its arguments here.
    pub fn actions(&self, function: &Function, arguments: &Arguments) -> Vec<Action> {
        let (mut actions, element_size) = (Vec::new(), |array| self.element_sizes.get(&array).copied().unwrap_or(1));
        Model::builtin().for_each_action(function, &arguments.bytes, arguments, &element_size, &mut |_, action| {
            actions.push(action)
        });
        actions
    }

    /// Follows a call that has succeeded.
    pub fn observe(&mut self, actions: &[Action]) {
        for action in actions {
            if let &Action::CreatesArray { array, element_size } = action {
                self.element_sizes.insert(array, element_size);
            }
        }
    }

    pub fn check(&self, function: &Function, arguments: &Arguments, has_failed: bool) -> Result<()> {
        for (param, value) in Model::builtin().arguments(function, &arguments.bytes) {
            ensure!(has_room(value, arguments), "{} holds less than its count says", param.name);
        }
        let bound = |pointer| arguments.bounds.iter().find(|bound| bound.pointer == pointer);
        for action in self.actions(function, arguments) {
            match action {
                Action::Copies(transfer) => {
                    ensure!(is_confined(transfer, &bound), "it copies past the end of the memory that the program had")
                }
                // We map the other kinds ourselves, and would go on using them.
                Action::Frees { address } if !has_failed => ensure!(
                    bound(address).and_then(|bound| bound.kind).is_none_or(|kind| matches!(
                        kind,
                        MemoryKind::Reserved | MemoryKind::Imported | MemoryKind::Registered
                    )),
                    "it frees memory of another kind"
                ),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Whether each of our buffers that the value leads to is as long as HIP will take it to be.
fn has_room(value: Value, arguments: &Arguments) -> bool {
    let mut has = true;
    value.for_each_reference(&mut |pointer| {
        // Any other pointer is null, the guard, or a texture's home.
        if matches!(pointer.role(), Role::Points { .. }) && arguments.read(pointer.word(), 0).is_some() {
            let Some(size) = pointer.capacity(arguments) else { return };
            let block = arguments.read(pointer.word(), size);
            has &= block.is_some_and(|block| pointer.pointees(block).all(|element| has_room(element, arguments)));
        }
    });
    has
}

fn is_confined<'a>(transfer: Transfer, bound: &dyn Fn(u64) -> Option<&'a Bound>) -> bool {
    // An array or a variable has no address, and HIP refuses a null pointer.
    let sides = [transfer.dst, transfer.src].into_iter().filter(|side| side.base != 0 && side.bytes() > 0);
    let mut overrunning =
        sides.filter(|side| bound(side.base).is_none_or(|bound| side.span().end > bound.range.end)).peekable();
    let is_refused = |side: Region| {
        let is_one_row = side.corner == [0; 3] && side.extent[1..] == [1, 1];
        let is_sane = is_one_row || [transfer.dst, transfer.src].iter().all(|side| side.span().end < MAX_SPAN);
        is_sane && bound(side.base).is_some_and(|bound| bound.is_checked_by_hip)
    };
    let overruns_array = [transfer.dst, transfer.src].iter().any(|side| side.base == 0 && side.bytes() >= MAX_ARRAY);
    overruns_array || overrunning.peek().is_none() || overrunning.any(is_refused)
}
