//! Find 2.0 ranks by time, so its solutions are paired with the recorded ones by solver, not by place.

use super::descriptors::SOLUTION;
use super::saved::save_solution;
use crate::worker::gpu::library::pending::{Pending, member};
use hiptape_formats::api::Purpose;
use hiptape_formats::bytes::{word, words};

/// More than apply to any problem.
const ALL_SOLUTIONS: usize = 64;

pub fn ask_for_all(call: &mut Pending) {
    if call.purpose() == Purpose::FindsSolutions {
        call.set("maxSolutions", ALL_SOLUTIONS as u64);
        call.make_room("solutions", 8 * ALL_SOLUTIONS);
        call.make_room("numSolutions", 8);
    }
}

/// Leaves the outputs with one solution for each recorded one: its solver's, or else a copy of the best.
pub fn pair(call: &mut Pending) {
    if call.purpose() != Purpose::FindsSolutions {
        return;
    }
    let count = (word(call.read("numSolutions", 8)) as usize).min(ALL_SOLUTIONS);
    let mut found: Vec<u64> = words(call.read("solutions", 8 * count)).collect();
    let best = found.first().copied();
    let solver_of = |solution| call.ask_for("miopenGetSolutionSolverId", "solverId", &[("solution", solution)]);
    let copy = |solution| {
        let saved = save_solution(call, solution)?;
        call.ask_for("miopenLoadSolution", "solution", &[("data", saved.as_ptr() as u64), ("size", saved.len() as u64)])
    };
    let stand_in = |recorded| {
        let solver =
            call.recorded.outputs().description_of(recorded).and_then(|bytes| member(SOLUTION, bytes, "solver"));
        match found.iter().position(|&solution| solver.is_some() && solver_of(solution) == solver) {
            Some(same) => Some(found.remove(same)),
            None => copy(best?),
        }
    };
    let paired: Vec<u64> = words(call.wrote("solutions")).take(ALL_SOLUTIONS).map_while(stand_in).collect();
    found.into_iter().for_each(|unused| _ = call.ask("miopenDestroySolution", &[("solution", unused)]));
    let (solutions, count) = (call.get("solutions"), call.get("numSolutions"));
    call.arguments.put_word_at(count, paired.len() as u64);
    paired
        .into_iter()
        .zip((solutions..).step_by(8))
        .for_each(|(solution, at)| call.arguments.put_word_at(at, solution));
}
