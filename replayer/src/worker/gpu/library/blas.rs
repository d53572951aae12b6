//! The adapter for rocBLAS and hipBLASLt. A program can name the kernel for a product, by an index that means something
//! only to one build on one model of GPU. Anywhere else, the library chooses.

use super::adapter::{Adapter, Substitutions};
use super::pending::Pending;
use crate::worker::gpu::runtime::place;
use anyhow::Result;
use hiptape_formats::api::{Library, Model, Purpose};
use hiptape_formats::bytes::{from_words, word};
use rustc_hash::FxHashSet;

/// Of `hipblasLtMatmulHeuristicResult_t`, which starts with the algorithm.
const RESULT_SIZE: usize = 56;
/// More than a build has for one problem.
const ALL_ALGORITHMS: usize = 4096;

pub struct Blas {
    substitutions: &'static Substitutions,
    /// The solutions that hipBLASLt has listed here. It may not have loaded any other, and crashes on such a one.
    listed: FxHashSet<u64>,
}

/// An algorithm starts with its solution's index.
fn index_of(algorithm: &[u8]) -> u64 {
    algorithm.get(..4).map_or(0, word)
}

/// The index that the call names, if any, and the arguments that leave the choice to the library when they are 0.
fn chosen_solution(call: &Pending) -> Option<(u64, &'static [&'static str])> {
    match call.purpose() {
        _ if call.has_failed() || call.get("algo") == 0 => None,
        Purpose::MultipliesByAlgorithm => Some((index_of(call.recorded.inputs.pointee(call.was("algo"))?), &["algo"])),
        _ => (call.get("solution_index") != 0).then(|| (call.get("solution_index"), &["algo", "solution_index"][..])),
    }
}

/// What the heuristic finds for a product's problem and workspace.
fn all_algorithms(call: &Pending) -> Option<Vec<u8>> {
    const MAX_WORKSPACE_BYTES: u64 = 1;
    let preference = ("pref", call.ask_for("hipblasLtMatmulPreferenceCreate", "pref", &[])?);
    let (mut workspace, mut results) = (call.get("workspaceSizeInBytes"), vec![0; ALL_ALGORITHMS * RESULT_SIZE / 8]);
    let limit = [preference, ("attr", MAX_WORKSPACE_BYTES), ("buf", place(&mut workspace)), ("sizeInBytes", 8)];
    let room = ("heuristicResultsArray", results.as_mut_ptr() as u64);
    let count = call.ask("hipblasLtMatmulPreferenceSetAttribute", &limit).and_then(|()| {
        let others = [preference, ("requestedAlgoCount", ALL_ALGORITHMS as u64), room];
        call.ask_for("hipblasLtMatmulAlgoGetHeuristic", "returnAlgoCount", &others)
    });
    call.ask("hipblasLtMatmulPreferenceDestroy", &[preference]);
    results.truncate(count? as usize * RESULT_SIZE / 8);
    Some(from_words(&results))
}

impl Blas {
    pub fn new(substitutions: &'static Substitutions) -> Self {
        Self { substitutions, listed: FxHashSet::default() }
    }

    /// A program also gets algorithms through the C++ API, and a trimmed trace has lost the call that listed them.
    fn has_solution(&mut self, call: &Pending) -> bool {
        let chosen = chosen_solution(call).filter(|_| call.purpose() == Purpose::MultipliesByAlgorithm);
        let Some((index, _)) = chosen else { return true };
        if !self.listed.contains(&index) {
            self.listed.extend(all_algorithms(call).unwrap_or_default().chunks(RESULT_SIZE).map(index_of));
        }
        self.listed.contains(&index)
    }

    fn leave_the_choice(&self, call: &mut Pending) -> Option<()> {
        let (index, names) = chosen_solution(call)?;
        names.iter().for_each(|name| call.set(name, 0));
        let (function, recorded) = (call.function, call.recorded);
        let product = Model::builtin().product(function, recorded.args, &recorded.inputs);
        let subject = product.map_or(function.name.clone(), |product| format!("{}({product})", function.name));
        self.substitutions
            .report(format!("{subject} runs what the library chooses here, in place of solution {}", index as i32));
        Some(())
    }

    fn compare_algorithms(&mut self, call: &Pending) {
        let there = call.wrote("heuristicResultsArray");
        let count = word(call.read("returnAlgoCount", 4)).min(call.get("requestedAlgoCount")) as usize;
        let lists = [there, call.read("heuristicResultsArray", count * RESULT_SIZE)];
        let [there, here] = lists.map(|list| Vec::from_iter(list.chunks(RESULT_SIZE).map(index_of)));
        if !there.iter().all(|index| here.contains(index)) {
            self.substitutions.report("hipBLASLt offers other algorithms here".into());
        }
        self.listed.extend(here);
    }
}

impl Adapter for Blas {
    fn serves(&self, library: Library) -> bool {
        [Library::Rocblas, Library::Hipblaslt].contains(&library)
    }

    fn before(&mut self, call: &mut Pending) -> Result<()> {
        if self.substitutions.has_any() || !self.has_solution(call) {
            self.leave_the_choice(call);
        }
        Ok(())
    }

    fn after(&mut self, call: &mut Pending, status: u64) -> u64 {
        let recorded = call.recorded.status(call.function).unwrap_or(0);
        match status {
            0 if call.purpose() == Purpose::ListsAlgorithms => self.compare_algorithms(call),
            0 => {}
            _ if call.function.is_answer(status) && call.function.is_answer(recorded) => return recorded,
            _ if self.leave_the_choice(call).and_then(|()| call.ask(&call.function.name, &[])).is_some() => return 0,
            _ => {}
        }
        status
    }
}
