//! A call between its two turns.

use crate::calls::schedule::Entry;
use crate::worker::gpu::arguments::Arguments;
use crate::worker::gpu::fences::Fence;
use crate::worker::gpu::handles::Live;
use crate::worker::gpu::hsa::steering::steered;
use crate::worker::gpu::memory::Request;
use crate::worker::gpu::runtime::{Callable, Runtime};
use hiptape_formats::api::{Action, Function, Region};
use hiptape_formats::ids::FunctionId;
use hiptape_formats::status::NOT_READY;
use hiptape_state::Step;
use std::time::{Duration, Instant};

/// What becomes of a call that destroys an object.
#[derive(Default)]
pub enum Destruction {
    #[default]
    None,
    /// It is made, and then so are these calls, which were withheld.
    Releases(Vec<(FunctionId, u64)>),
    /// It gets its recorded status without being made, since the library would go on using the object.
    Withheld,
    /// It failed in the recording, so the object lives on if it fails here too.
    ShouldFail(Live, FunctionId),
}

pub struct Issued {
    pub entry: Entry,
    pub function: &'static Function,
    pub callable: &'static Callable,
    pub steps: Vec<Step>,
    pub arguments: Arguments,
    pub requests: Vec<Request>,
    /// To be recorded once it has returned.
    pub fences: Vec<Fence>,
    pub result: Vec<u8>,
    pub took: Duration,
    pub destruction: Destruction,
}

impl Issued {
    pub fn new(entry: Entry, function: &'static Function, callable: &'static Callable, arguments: Arguments) -> Self {
        let (steps, requests, fences, result, took, destruction) = Default::default();
        Self { entry, function, callable, steps, arguments, requests, fences, result, took, destruction }
    }

    pub fn is_wait(&self) -> bool {
        self.entry.call().exit.is_some()
            && self.steps.iter().all(|step| matches!(step.action, Action::Waits(_)))
            && !self.steps.is_empty()
    }

    /// The call is not made, and has this status.
    pub fn give(&mut self, status: u64) {
        self.result = status.to_le_bytes()[..self.function.result.size].into();
    }

    pub fn record_fences(&mut self, runtime: &Runtime) {
        if self.function.status(&self.result) == 0 {
            self.fences.iter_mut().for_each(|fence| fence.record(runtime));
        }
    }

    /// A poll that succeeded in the recording is a wait here.
    pub fn invoke(&mut self, runtime: &Runtime) {
        let withheld = matches!(self.destruction, Destruction::Withheld).then(|| self.entry.status().unwrap_or(0));
        if withheld.is_some() && self.steps.iter().any(|step| matches!(step.action, Action::Waits(_))) {
            // SAFETY: the call has no arguments. The program may have relied on the wait in the one that is withheld.
            _ = unsafe { runtime.check("hipDeviceSynchronize", &[]) };
        }
        if let Some(status) = withheld {
            return self.give(status);
        }
        let started = self.entry.call().exit.is_none().then(Instant::now);
        let waits = self.function.traits.polls && self.entry.status() != Some(NOT_READY);
        loop {
            // SAFETY: the builder has made every pointer valid, or as invalid as it was in a call that failed.
            let call = || unsafe { self.callable.call(&self.arguments.bytes) };
            self.result = match self.requests.first_mut() {
                Some(request) => steered(&mut request.aim, call),
                None => call(),
            };
            if !waits || self.function.status(&self.result) != NOT_READY {
                break;
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        self.took = started.map(|started| started.elapsed()).unwrap_or_default();
    }
}

/// The memory that a step copies or fills.
pub fn regions(step: &Step) -> impl Iterator<Item = Region> + use<> {
    match step.action {
        Action::Copies(transfer) => [Some(transfer.dst), Some(transfer.src)],
        Action::Fills(region) => [Some(region), None],
        _ => [None, None],
    }
    .into_iter()
    .flatten()
}
