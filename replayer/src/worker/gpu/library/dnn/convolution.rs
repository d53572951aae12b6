//! A convolution's algorithm or solver: the recorded one where this machine has it, and else the best that it has.

use super::state::{Dnn, Found, Problem};
use crate::worker::gpu::library::pending::Pending;
use anyhow::{Context, Result};
use hiptape_formats::api::{Model, Pass, Purpose, Tensor, Type};
use hiptape_formats::bytes::{from_words, word, words};

/// More than MIOpen has.
const ALL_ALGORITHMS: usize = 8;
/// Of `miopenConvAlgoPerf_t`.
const RESULT_SIZE: usize = 16;
const ALL_SOLVERS: usize = 64;
/// Of `miopenConvSolution_t`, whose third is the id.
const SOLUTION_WORDS: usize = 4;
/// Tries every solver. The default mode gives only the best of a stored Find.
const FIND_MODE_NORMAL: u64 = 1;
const OTHER_SOLVER: &str = "the results differ only as rounding does, and Find chooses among an algorithm's solvers by timing, so \
                            another may have run here; --tolerance allows for that, and --level hip runs the recorded kernels";

fn problem(call: &Pending, pass: Pass) -> Problem {
    let descriptors = ["xDesc", "dxDesc", "wDesc", "dwDesc", "yDesc", "dyDesc", "convDesc"];
    (pass, call.get("handle"), descriptors.iter().map(|name| call.contents(name)).collect())
}

fn results(bytes: &[u8]) -> Vec<Found> {
    let result = |bytes: &[u8]| Found { algorithm: word(&bytes[..4]), workspace: word(&bytes[8..]) };
    bytes.chunks_exact(RESULT_SIZE).map(result).collect()
}

fn solver_ids(solutions: &[u8]) -> impl Iterator<Item = u64> {
    words(solutions).skip(2).step_by(SOLUTION_WORDS)
}

/// The call, for a reader: its name and its first tensor.
fn subject(call: &Pending) -> String {
    let model = Model::builtin();
    let tensor = model.arguments(call.function, call.recorded.args).find_map(|(_, value)| {
        let &Type::Handle(ty) = value.ty else { return None };
        Tensor::of(model.description(ty, value.word(), &call.recorded.inputs)?)
    });
    tensor.map_or(call.function.name.clone(), |tensor| format!("{} of {tensor}", call.function.name))
}

/// A Find of the replayer's own on the call's tensors, which tries every solver.
fn find_all(call: &Pending, pass: Pass, workspace: [u64; 2]) -> Option<Vec<Found>> {
    let mode = call.ask_for("miopenGetConvolutionFindMode", "findMode", &[]);
    mode.and_then(|_| call.ask("miopenSetConvolutionFindMode", &[("findMode", FIND_MODE_NORMAL)]));
    let mut room = [0u64; ALL_ALGORITHMS * RESULT_SIZE / 8];
    let others = [
        ("requestAlgoCount", ALL_ALGORITHMS as u64),
        ("perfResults", room.as_mut_ptr() as u64),
        ("workSpace", workspace[0]),
        ("workSpaceSize", workspace[1]),
        ("exhaustiveSearch", 0),
    ];
    let count = call.ask_for(&format!("miopenFindConvolution{pass:?}Algorithm"), "returnedAlgoCount", &others);
    mode.and_then(|mode| call.ask("miopenSetConvolutionFindMode", &[("findMode", mode)]));
    Some(results(&from_words(&room)).into_iter().take(count? as usize).collect())
}

impl Dnn {
    pub fn choose_algorithm(&mut self, call: &mut Pending) -> Result<()> {
        let Some(pass) = call.function.traits.pass else { return Ok(()) };
        if call.purpose() == Purpose::FindsAlgorithms {
            call.set("requestAlgoCount", ALL_ALGORITHMS as u64);
            call.make_room("perfResults", ALL_ALGORITHMS * RESULT_SIZE);
            call.make_room("returnedAlgoCount", 4);
        } else if call.purpose() == Purpose::ConvolvesByAlgorithm
            && let Some(Type::Enum(names)) = call.function.param("algo").map(|param| &param.ty)
        {
            let (found, recorded) = (self.found(call, pass)?, call.was("algo"));
            let chosen = *found
                .iter()
                .find(|found| found.algorithm == recorded)
                .or(found.first())
                .context("Find gave nothing")?;
            if chosen.algorithm != recorded {
                let [there, here] =
                    [recorded, chosen.algorithm].map(|algo| Model::builtin()[*names].name_of(algo).unwrap_or("?"));
                self.substitutions.report(format!("{} runs {here}, since Find gave no {there} here", subject(call)));
            }
            self.substitutions.suspect(OTHER_SOLVER);
            call.set("algo", chosen.algorithm);
            self.grow(call, ["workSpace", "workSpaceSize"], chosen.workspace, false)?;
        } else if matches!(call.purpose(), Purpose::GivesSize | Purpose::CompilesSolver | Purpose::ConvolvesBySolver) {
            let (solver, recorded) = (self.solver(call, pass)?, call.was("solution_id"));
            if solver != recorded && call.purpose() == Purpose::ConvolvesBySolver {
                self.substitutions.report(format!(
                    "{} runs solver {solver}, since solver {recorded} does not apply here",
                    subject(call)
                ));
            }
            call.set("solution_id", solver);
        }
        Ok(())
    }

    /// A trimmed trace lacks the Find that MIOpen insists on.
    fn found(&mut self, call: &Pending, pass: Pass) -> Result<Vec<Found>> {
        let problem = problem(call, pass);
        if let Some(found) = self.algorithms.found.get(&problem) {
            return Ok(found.clone());
        }
        let size =
            call.ask_for(&format!("miopenConvolution{pass:?}GetWorkSpaceSize"), "workSpaceSize", &[]).unwrap_or(0);
        let workspace = [self.workspaces.scratch(call, size)?, size];
        let found = find_all(call, pass, workspace).context("Find fails for it here")?;
        Ok(self.algorithms.found.entry(problem).or_insert(found).clone())
    }

    fn solver(&mut self, call: &Pending, pass: Pass) -> Result<u64> {
        let recorded = call.was("solution_id");
        let key = (problem(call, pass), recorded);
        if let Some(&solver) = self.algorithms.solvers.get(&key) {
            return Ok(solver);
        }
        let mut room = [0u64; ALL_SOLVERS * SOLUTION_WORDS];
        let others = [("maxSolutionCount", ALL_SOLVERS as u64), ("solutions", room.as_mut_ptr() as u64)];
        let count = call.ask_for(&format!("miopenConvolution{pass:?}GetSolution"), "solutionCount", &others);
        let listed: Vec<_> = solver_ids(&from_words(&room)).take(count.unwrap_or(0) as usize).collect();
        // MIOpen runs any solver that it is told to, so only its list shows that one applies. A program can also name
        // one that is not listed, which then applies on the same kind of machine.
        let is_programs_choice = !self.algorithms.listed_there.contains(&recorded) && !self.substitutions.has_any();
        let applies = is_programs_choice || listed.contains(&recorded);
        let solver = applies.then_some(recorded).or(listed.first().copied()).context("no solver applies to it here")?;
        Ok(*self.algorithms.solvers.entry(key).or_insert(solver))
    }

    /// Takes in what a call that succeeded has found or listed.
    pub fn note_find(&mut self, call: &Pending) {
        if call.purpose() == Purpose::ListsSolvers {
            self.algorithms.listed_there.extend(solver_ids(call.wrote("solutions")));
        }
        let Some(pass) = call.function.traits.pass.filter(|_| call.purpose() == Purpose::FindsAlgorithms) else {
            return;
        };
        let count = (word(call.read("returnedAlgoCount", 4)) as usize).min(ALL_ALGORITHMS);
        let mut found = results(call.read("perfResults", count * RESULT_SIZE));
        let is_here = |there: &Found| found.iter().any(|here| here.algorithm == there.algorithm);
        if !results(call.wrote("perfResults")).iter().all(is_here) {
            found = find_all(call, pass, [call.get("workSpace"), call.get("workSpaceSize")]).unwrap_or(found);
        }
        self.algorithms.found.insert(problem(call, pass), found);
    }
}
