//! Saved plans and solutions can hold GPU code. One that the program loads again is replaced by what was saved here.

use crate::worker::gpu::library::pending::Pending;
use anyhow::{Context, Result};
use hiptape_formats::api::Purpose;
use hiptape_formats::bytes::word;
use rustc_hash::FxHashMap;

/// From recorded bytes to those that stand for them.
#[derive(Default)]
pub struct Saved(FxHashMap<Vec<u8>, Vec<u8>>);

fn solution_size(call: &Pending, solution: u64) -> Option<usize> {
    call.ask_for("miopenGetSolutionSize", "size", &[("solution", solution)]).map(|size| size as usize)
}

pub fn save_solution(call: &Pending, solution: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0u8; solution_size(call, solution)?];
    call.ask("miopenSaveSolution", &[("solution", solution), ("data", bytes.as_mut_ptr() as u64)])?;
    Some(bytes)
}

fn last_two_parameters(call: &Pending) -> Option<[&'static str; 2]> {
    Some(call.function.params.last_chunk()?.each_ref().map(|param| param.name.as_str()))
}

/// For a call of hipDNN's that saves into a buffer: that parameter, and where the size goes.
fn output(call: &Pending) -> Option<[&'static str; 2]> {
    let saves = matches!(call.purpose(), Purpose::SavesGraph | Purpose::SavesPlan | Purpose::SavesGraphAndPlan);
    let [size, buffer] = last_two_parameters(call).filter(|_| saves)?;
    (call.was(buffer) != 0 && call.was(size) != 0).then_some([buffer, size])
}

/// For a call that loads: its parameters, and what it was given.
fn loaded<'a>(call: &Pending<'a>) -> Option<([&'static str; 2], &'a [u8])> {
    let loads = matches!(call.purpose(), Purpose::LoadsSolution | Purpose::LoadsPlan);
    let [buffer, size] = last_two_parameters(call).filter(|_| loads)?;
    Some(([buffer, size], call.recorded.inputs.pointee(call.was(buffer))?))
}

impl Saved {
    pub fn before(&self, call: &mut Pending) -> Result<()> {
        if call.purpose() == Purpose::SavesSolution && call.was("data") != 0 {
            // It takes no capacity, so it must never get a buffer of the recorded size.
            let size = solution_size(call, call.get("solution")).context("the solution has no size here")?;
            call.make_room("data", size);
        } else if let Some([buffer, size]) = output(call).filter(|_| !call.has_failed()) {
            let size = call.ask_for(&call.function.name, size, &[(buffer, 0), ("requestedByteSize", 0)]).unwrap_or(0);
            call.make_room(buffer, size as usize);
            call.set("requestedByteSize", size);
        } else if let Some(([buffer, size], recorded)) = loaded(call)
            && let Some(live) = self.0.get(recorded)
        {
            let address = call.arguments.keep(live);
            call.set(buffer, address);
            call.set(size, live.len() as u64);
        }
        Ok(())
    }

    pub fn after(&mut self, call: &Pending) {
        if call.purpose() == Purpose::SavesSolution {
            self.0.extend(save_solution(call, call.get("solution")).map(|live| (call.wrote("data").into(), live)));
        } else if let Some([buffer, size]) = output(call).filter(|_| call.purpose() != Purpose::SavesGraph) {
            let size = word(call.read(size, 8)).min(call.get("requestedByteSize"));
            self.0.insert(call.wrote(buffer).into(), call.read(buffer, size as usize).into());
        }
    }

    /// Whether the call loads what no call in the trace saved.
    pub fn is_foreign(&self, call: &Pending) -> bool {
        loaded(call).is_some_and(|(_, recorded)| !self.0.contains_key(recorded))
    }
}
