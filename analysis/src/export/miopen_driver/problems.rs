//! Operations that are put together over several calls: Find 2.0's convolutions, and fusion plans.

use super::convolution::command;
use super::template::dimensions;
use super::types::type_suffix;
use crate::arguments::Arguments;
use crate::operations::convolution::{Convolution, Convolved};
use hiptape_formats::api::{Pass, Purpose, Role, Tensor};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::ProcessId;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

/// The values of `CBAInfer -J`, by the plan's operations: convolution, bias, normalisation, activation.
const FUSIONS: [&str; 7] = ["cbna", "cna", "na", "cn", "cba", "ca", "cb"];

#[derive(Clone, Default)]
struct Problem {
    convolution: Option<Convolution>,
    /// x, w and y.
    tensors: [Option<Tensor>; 3],
    direction: usize,
    /// A letter for each operation of a fusion plan, and their options.
    operations: String,
    options: String,
}

/// By the handle of a problem, a solution or a plan, or by the hash of a saved solution.
#[derive(Default)]
pub struct Problems(FxHashMap<(ProcessId, u64), Problem>);

impl Problem {
    fn convolved(&self) -> Option<Convolved> {
        let [x, w, y] = self.tensors.clone();
        let pass = *[Pass::Forward, Pass::BackwardData, Pass::BackwardWeights].get(self.direction)?;
        Some(Convolved { convolution: self.convolution.clone()?, tensors: [x?, w?, y?], pass })
    }

    fn fusion(&self) -> Option<String> {
        let (x, mode) = (self.tensors[0].as_ref()?, FUSIONS.iter().position(|letters| *letters == self.operations)?);
        let shape = match &self.convolution {
            Some(convolution) => convolution.options(x, self.tensors[1].as_ref()?)?,
            None => dimensions(x, false)?,
        };
        Some(format!("CBAInfer{} {shape} -J {mode}{}", type_suffix(x)?, self.options))
    }

    fn add(&mut self, arguments: Arguments) {
        let option = |flag, name| arguments.word(name).map(|value| format!(" {flag} {value}"));
        let (letter, option) = match arguments.function.traits.purpose {
            Purpose::FusesConvolution => {
                (self.convolution, self.tensors[1]) =
                    (arguments.description("convDesc").and_then(Convolution::of), arguments.tensor("wDesc"));
                ('c', None)
            }
            Purpose::FusesBias => ('b', None),
            Purpose::FusesBatchnormInference => ('n', option("-M", "bn_mode")),
            Purpose::FusesActivation => ('a', option("-m", "mode")),
            Purpose::FusesActivationBackward | Purpose::FusesBatchnorm | Purpose::FusesBatchnormBackward => ('?', None),
            _ => return,
        };
        self.operations.push(letter);
        self.options.extend(option);
    }
}

impl Problems {
    /// The convolution that the call's solution is for.
    pub fn solved(&self, process: ProcessId, arguments: Arguments) -> Option<Convolved> {
        self.0.get(&(process, arguments.word("solution")?))?.convolved()
    }

    /// Returns the command if the call runs such an operation.
    pub fn follow(&mut self, process: ProcessId, arguments: Arguments) -> Option<String> {
        let key = |name| Some((process, arguments.first(name)?.word()));
        let purpose = arguments.function.traits.purpose;
        match purpose {
            Purpose::CreatesConvolutionProblem => {
                let (convolution, direction) =
                    (Convolution::of(arguments.description("operatorDesc")?), arguments.word("direction")? as usize);
                self.0.insert(key("problem")?, Problem { convolution, direction, ..Problem::default() });
            }
            Purpose::SetsProblemTensor => {
                let place =
                    self.0.get_mut(&key("problem")?)?.tensors.get_mut(arguments.word("id")?.checked_sub(1)? as usize)?;
                *place = arguments.tensor("descriptor");
            }
            Purpose::FindsSolutions => {
                let problem = self.0.get(&key("problem")?)?.clone();
                let solutions = arguments.written("solutions").unwrap_or_default();
                self.0.extend(solutions.chunks(8).map(|handle| ((process, word(handle)), problem.clone())));
                return command(&problem.convolved()?);
            }
            Purpose::SavesSolution | Purpose::LoadsSolution => {
                let bytes = arguments.written("data").or(arguments.read("data"))?;
                let (saved, solution) = ((process, xxh3_64(bytes)), key("solution")?);
                let [from, to] = if purpose == Purpose::SavesSolution { [solution, saved] } else { [saved, solution] };
                self.0.insert(to, self.0.get(&from)?.clone());
            }
            Purpose::RunsSolution => return command(&self.solved(process, arguments)?),
            Purpose::CreatesFusionPlan => {
                self.0.insert(
                    key("fusePlanDesc")?,
                    Problem { tensors: [arguments.tensor("inputDesc"), None, None], ..Problem::default() },
                );
            }
            Purpose::ExecutesFusionPlan => return self.0.get(&key("fusePlanDesc")?)?.fusion(),
            Purpose::FusesProblems => _ = self.0.remove(&key("problem1")?),
            _ if let Some(gone) =
                arguments.function.params.iter().find(|it| matches!(it.meaning.role, Role::Destroyed)) =>
            {
                self.0.remove(&key(&gone.name)?);
            }
            _ => self.0.get_mut(&key("fusePlanDesc")?)?.add(arguments),
        }
        None
    }
}
