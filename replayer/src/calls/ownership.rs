//! Nesting does not always tell whose a HIP call is. A library loads code on threads of its own, and unloads it at exit;
//! and rocBLAS loads a module once, inside a call of MIOpen's, for all its callers.

use super::schedule::{Entry, Scope, walk_level};
use crate::protocol::level::Called;
use anyhow::Result;
use hiptape_formats::api::{Action, Library, Model, Role};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::Trace;
use hiptape_state::Step;
use hiptape_state::handles::HandleUse;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
struct Owners {
    /// The handles that are a library's, each with the call that made it and the handles that it was made from.
    handles: FxHashMap<u64, (Seq, Vec<u64>)>,
    allocations: FxHashSet<u64>,
    exceptions: FxHashSet<Seq>,
}

pub fn scope(trace: &Trace, process: ProcessId, called: Called) -> Result<Scope> {
    let exceptions = (called != Called::Hip).then(|| exceptions(trace, process, called.clone())).transpose()?;
    Ok(Scope { called, exceptions: exceptions.unwrap_or_default().into() })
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

    fn follow(&mut self, entry: &Entry, steps: &[Step], is_called_by_library: bool) {
        let Some(function) = entry.function().filter(|_| entry.status() == Some(0)) else { return };
        let (call, is_nested) = (entry.call(), entry.within.is_some());
        let (mut used, mut made, mut is_librarys) = (Vec::new(), Vec::new(), false);
        Model::builtin().for_each_reference(function, call.args, &call.memory(), &mut |value, direction| {
            match HandleUse::of(value, direction) {
                Some((_, HandleUse::Destroys)) => is_librarys |= self.handles.remove(&value.word()).is_some(),
                Some((_, HandleUse::Creates | HandleUse::HandsOut)) => made.push(value.word()),
                usage if usage.is_some() || matches!(value.role(), Role::Kernel) => used.push(value.word()),
                _ => {}
            }
        });
        is_librarys |= is_called_by_library && !made.is_empty() && function.library == Library::Hip;
        for step in steps {
            match step.action {
                Action::Allocates { address, .. } if is_nested => _ = self.allocations.insert(address),
                Action::Frees { address } => is_librarys |= self.allocations.remove(&address),
                _ => {}
            }
        }
        if is_nested || is_librarys {
            self.handles.extend(made.into_iter().map(|handle| (handle, (call.seq, used.clone()))));
            self.exceptions.extend((!is_nested).then_some(call.seq));
        } else {
            self.adopt(used);
            made.iter().for_each(|handle| _ = self.handles.remove(handle));
        }
    }
}
