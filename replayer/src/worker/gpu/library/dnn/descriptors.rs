//! Holds each descriptor against what it held in the recording. They differ where the program filled one past MIOpen's
//! setters, and where a solution stands for another.

use super::state::Dnn;
use crate::worker::gpu::handles::Handles;
use crate::worker::gpu::library::pending::{Pending, member};
use crate::worker::gpu::runtime::{Runtime, place};
use anyhow::{Result, ensure};
use hiptape_formats::api::{Function, Memory, Model, Purpose, Role, Type};
use hiptape_formats::trace::Call;

pub const SOLUTION: &str = "miopenSolution_t";

/// C++ clients pass tensor descriptors that no call created. Each gets one of the replayer's, to be filled at each use.
pub fn supply_tensors(function: &Function, call: Call, handles: &mut Handles, runtime: &Runtime) {
    let (model, memory) = (Model::builtin(), call.memory());
    model.for_each_reference(function, call.args, &memory, &mut |value, _| {
        let (&Type::Handle(ty), recorded, mut live) = (value.ty, value.word(), 0u64) else { return };
        if model[ty] == "miopenTensorDescriptor_t"
            && handles.get(ty, recorded).is_none()
            && memory.description(recorded).is_some()
            // SAFETY: the handle's place is valid.
            && unsafe { runtime.check("miopenCreateTensorDescriptor", &[place(&mut live)]) }.is_ok()
        {
            handles.bind(ty, recorded, live, &[]);
        }
    });
}

impl Dnn {
    pub fn restore_descriptors(&mut self, call: &Pending) -> Result<()> {
        let (model, inputs) = (Model::builtin(), call.recorded.inputs);
        let mut given = Vec::new();
        model.for_each_reference(call.function, call.recorded.args, &inputs, &mut |value, direction| {
            if let (&Type::Handle(ty), Role::Plain, true) = (value.ty, value.role(), direction.is_read()) {
                given.push((ty, value.word()));
            }
        });
        given.sort_unstable();
        given.dedup();
        for (ty, recorded) in given {
            let Some((descriptor, live)) = model.descriptors.get(&ty).zip(call.handles.get(ty, recorded)) else {
                continue;
            };
            let Some(present) = call.describe(ty, live) else {
                // The sizes of the call's arrays may depend on it.
                let has_arrays = descriptor.members.iter().any(|member| member.count.is_some());
                ensure!(live == 0 || !has_arrays, "its {} has too many dimensions", model[ty]);
                continue;
            };
            match inputs.description_of(recorded) {
                Some(wanted) if wanted.starts_with(&present) => {}
                None => {
                    self.substitutions.caveat("the trace lacks what descriptors held, since MIOpen's logging was on")
                }
                Some(wanted) if model[ty] == SOLUTION => {
                    let [there, here] = [wanted, &present].map(|bytes| member(SOLUTION, bytes, "solver").unwrap_or(0));
                    if there != here && call.purpose() == Purpose::RunsSolution {
                        self.substitutions.report(format!(
                            "{} runs solver {here}, since Find gave no solver {there} here",
                            call.function.name
                        ));
                    }
                }
                Some(wanted) => {
                    descriptor.write(live, &present, wanted, &call.caller());
                    let is_restored = call.describe(ty, live).is_some_and(|present| wanted.starts_with(&present));
                    ensure!(is_restored, "its {} was filled past MIOpen's setters, and cannot be here", model[ty]);
                }
            }
        }
        Ok(())
    }
}
