//! The adapter for rocBLAS and hipBLASLt. A program can name the kernel for a product, by an index that means something
//! only to one build on one model of GPU. Anywhere else, the library chooses.

use super::adapter::{Adapter, Substitutions};
use super::pending::Pending;
use anyhow::Result;
use hiptape_formats::api::{Library, Model, Purpose};
use hiptape_formats::bytes::word;

/// Of `hipblasLtMatmulHeuristicResult_t`, which starts with the algorithm.
const RESULT_SIZE: usize = 56;
/// What rocBLAS returns while it is only asked how much workspace its calls need.
const SIZE_ANSWERS: [&str; 2] = ["rocblas_status_size_increased", "rocblas_status_size_unchanged"];

pub struct Blas(pub &'static Substitutions);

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

impl Blas {
    fn leave_the_choice(&self, call: &mut Pending) -> Option<()> {
        let (index, names) = chosen_solution(call)?;
        names.iter().for_each(|name| call.set(name, 0));
        let (function, recorded) = (call.function, call.recorded);
        let product = Model::builtin().product(function, recorded.args, &recorded.inputs);
        let subject = product.map_or(function.name.clone(), |product| format!("{}({product})", function.name));
        self.0.report(format!("{subject} runs what the library chooses here, in place of solution {}", index as i32));
        Some(())
    }

    fn compare_algorithms(&self, call: &Pending) {
        let there = call.wrote("heuristicResultsArray");
        let count = word(call.read("returnAlgoCount", 4)).min(call.get("requestedAlgoCount")) as usize;
        let lists = [there, call.read("heuristicResultsArray", count * RESULT_SIZE)];
        let [there, here] = lists.map(|list| Vec::from_iter(list.chunks(RESULT_SIZE).map(index_of)));
        if !there.iter().all(|index| here.contains(index)) {
            self.0.report("hipBLASLt offers other algorithms here".into());
        }
    }
}

impl Adapter for Blas {
    fn serves(&self, library: Library) -> bool {
        [Library::Rocblas, Library::Hipblaslt].contains(&library)
    }

    fn before(&mut self, call: &mut Pending) -> Result<()> {
        if self.0.has_any() {
            self.leave_the_choice(call);
        }
        Ok(())
    }

    fn after(&mut self, call: &mut Pending, status: u64) -> u64 {
        let (model, recorded) = (Model::builtin(), call.recorded.status(call.function).unwrap_or(0));
        let is_size = |status| SIZE_ANSWERS.contains(&model.status_name(call.function.library, status).as_str());
        match status {
            0 if call.purpose() == Purpose::ListsAlgorithms => self.compare_algorithms(call),
            0 => {}
            _ if is_size(status) && is_size(recorded) => return recorded,
            _ if self.leave_the_choice(call).and_then(|()| call.ask(&call.function.name, &[])).is_some() => return 0,
            _ => {}
        }
        status
    }
}
