//! Nesting does not always tell whose a HIP call is. A library loads code on threads of its own, and unloads it at exit;
//! rocBLAS loads a module once, inside a call of MIOpen's, for all its callers; and rocSOLVER's kernels use the
//! workspace of a handle of rocBLAS's.

use super::schedule::{Entry, Scope, walk_level};
use crate::protocol::level::Called;
use anyhow::Result;
use hiptape_formats::api::{Action, Library, Model, Role};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::Trace;
use hiptape_state::handles::HandleUse;
use hiptape_state::{Step, pointers};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

struct Allocated {
    end: u64,
    within: Option<Seq>,
    /// The call that made it, and the fills that went with that. Empty once the program has used it.
    calls: Vec<Seq>,
}

#[derive(Default)]
struct Owners {
    /// The handles that are a library's, each with the call that made it and the handles that it was made from.
    handles: FxHashMap<u64, (Seq, Vec<u64>)>,
    /// The same for allocations, by their starts.
    allocations: BTreeMap<u64, Allocated>,
    exceptions: FxHashSet<Seq>,
}

pub fn scope(trace: &Trace, process: ProcessId, called: Called) -> Result<Scope> {
    let exceptions = (called != Called::Hip).then(|| exceptions(trace, process, called.clone())).transpose()?;
    Ok(Scope { called, exceptions: exceptions.unwrap_or_default().into(), has_tensors: false })
}

/// The calls that are replayed though they are nested, or left to the library though they are not.
fn exceptions(trace: &Trace, process: ProcessId, called: Called) -> Result<FxHashSet<Seq>> {
    let name = |path: &str| path.rsplit('/').next().and_then(|name| name.split(".so").next()).map(String::from);
    let libraries = trace.facts.processes[process.index()].libraries.iter();
    let names: Vec<_> = libraries
        .filter(|(library, _)| *library != Library::Hip && called.includes(*library))
        .map(|(_, path)| name(path))
        .collect();
    let is_library: Vec<bool> = trace.facts.callers.iter().map(|path| names.contains(&name(path))).collect();
    let mut owners = Owners::default();
    walk_level(trace, process, Scope { called, ..Scope::default() }, |_, entry, steps| {
        owners.follow(entry, steps, is_library.get(entry.call().caller.index()) == Some(&true));
        true
    })?;
    Ok(owners.exceptions)
}

impl Owners {
    fn toggle(&mut self, seq: Seq) {
        if !self.exceptions.remove(&seq) {
            self.exceptions.insert(seq);
        }
    }

    /// The program uses it, so the calls that made it are replayed after all.
    fn adopt(&mut self, mut handles: Vec<u64>) {
        while let Some(handle) = handles.pop() {
            if let Some((maker, parts)) = self.handles.remove(&handle) {
                self.handles.retain(|_, (other, _)| *other != maker);
                self.toggle(maker);
                handles.extend(parts);
            }
        }
    }

    fn allocation(&mut self, address: u64) -> Option<&mut Allocated> {
        self.allocations.range_mut(..=address).next_back().map(|(_, found)| found).filter(|found| address < found.end)
    }

    /// The same for memory.
    fn adopt_memory(&mut self, address: u64) {
        let calls = self.allocation(address).map(|found| std::mem::take(&mut found.calls));
        calls.into_iter().flatten().for_each(|seq| self.toggle(seq));
    }

    fn follow(&mut self, entry: &Entry, steps: &[Step], is_called_by_library: bool) {
        let Some(function) = entry.function().filter(|_| entry.status() == Some(0)) else { return };
        let (call, is_nested) = (entry.call(), entry.within.is_some());
        let (mut used, mut made, mut addresses, mut is_librarys) = (Vec::new(), Vec::new(), Vec::new(), false);
        Model::builtin().for_each_reference(function, call.args, &call.memory(), &mut |value, direction| {
            match HandleUse::of(value, direction) {
                Some((_, HandleUse::Destroys)) => is_librarys |= self.handles.remove(&value.word()).is_some(),
                Some((_, HandleUse::Creates | HandleUse::HandsOut)) => made.push(value.word()),
                usage if usage.is_some() || matches!(value.role(), Role::Kernel) => used.push(value.word()),
                _ if matches!(value.role(), Role::Address | Role::Scalar(_)) => addresses.push(value.word()),
                _ => {}
            }
        });
        is_librarys |= is_called_by_library && !made.is_empty() && function.library == Library::Hip;
        for step in steps {
            match step.action {
                Action::Allocates { address, size, .. } if is_nested => {
                    let (end, calls) = (address.saturating_add(size), vec![call.seq]);
                    self.allocations.insert(address, Allocated { end, within: entry.within, calls });
                }
                Action::Fills(region) => {
                    let new =
                        self.allocation(region.base).filter(|it| it.within == entry.within && !it.calls.is_empty());
                    new.into_iter().for_each(|new| new.calls.push(call.seq));
                }
                Action::Frees { address } => match self.allocations.remove(&address) {
                    Some(adopted) if adopted.calls.is_empty() => self.exceptions.extend(is_nested.then_some(call.seq)),
                    freed => is_librarys |= freed.is_some(),
                },
                _ => {}
            }
        }
        if is_nested || is_librarys {
            self.handles.extend(made.into_iter().map(|handle| (handle, (call.seq, used.clone()))));
            self.exceptions.extend((!is_nested).then_some(call.seq));
        } else {
            self.adopt(used);
            addresses.extend(pointers::in_arguments(call.inputs).map(|(_, address)| address));
            addresses.into_iter().for_each(|address| self.adopt_memory(address));
            made.iter().for_each(|handle| _ = self.handles.remove(handle));
        }
    }
}
