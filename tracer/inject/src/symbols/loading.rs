//! Has HIP load code that we cannot read, just before the call that would load it anyway. A launch is recorded before
//! it runs, and only the loaded code says what its arguments are.

use super::arrivals::{self, Arrival};
use crate::hook::LibraryCopy;
use crate::live::Live;
use std::sync::{Arc, OnceLock};

/// What came of loading a registered bundle.
pub type Loaded = Arc<OnceLock<Outcome>>;

pub enum Outcome {
    Arrived(Arc<Arrival>),
    /// HIP could not load it, or had done so before.
    Nothing,
    /// HIP refuses every call, as it does after a fault or without a GPU.
    Broken,
}

/// A bundle to load. That takes long and calls HIP, so it is done without the lock.
pub struct Load {
    pub loaded: Loaded,
    /// What registering the bundle returned.
    pub handle: u64,
    /// The symbol that the program is about to use.
    pub address: u64,
    pub name: String,
    pub is_kernel: bool,
}

impl Load {
    pub fn run(self, copy: &LibraryCopy, live: &Live) {
        self.loaded.get_or_init(|| {
            let was_untouched = live.word(self.handle) == Some(0);
            let question = if self.is_kernel { "hipFuncGetAttributes" } else { "hipGetSymbolSize" };
            let (succeeded, heard) = ask(copy, question, self.address);
            if !succeeded && was_untouched && heard.is_empty() {
                // The handle points at what HIP made of the bundle. Only its first try gives the true cause of a failure,
                // and that try must be the program's.
                // SAFETY: HIP has just written there, and every other user of the bundle is waiting for us.
                unsafe { (self.handle as *mut u64).write(0) };
            }
            match defining(heard, &self.name) {
                Some(arrival) => Outcome::Arrived(arrival),
                None if ask(copy, "hipGetDevice", 0).0 => Outcome::Nothing,
                None => Outcome::Broken,
            }
        });
    }
}

pub fn defining(heard: Vec<Arc<Arrival>>, name: &str) -> Option<Arc<Arrival>> {
    heard.into_iter().find(|arrival| arrival.contents.defines(name))
}

/// HIP loads a library's code at the first question about it.
pub fn load_library(copy: &LibraryCopy, library: u64) -> Vec<Arc<Arrival>> {
    ask(copy, "hipLibraryGetKernelCount", library).1
}

/// Calls a function that writes an answer, about its second argument if it has one. Returns whether it succeeded, and what it loaded.
fn ask(copy: &LibraryCopy, question: &str, subject: u64) -> (bool, Vec<Arc<Arrival>>) {
    let mut answer = [0u64; 64];
    // SAFETY: the place has room for any of the answers, and the program is passing HIP the same subject.
    unsafe {
        let had_no_error = copy.probe("hipPeekAtLastError", &[]);
        arrivals::listen();
        let succeeded = copy.probe(question, &[answer.as_mut_ptr() as u64, subject]);
        if had_no_error && !succeeded {
            copy.probe("hipGetLastError", &[]);
        }
        (succeeded, arrivals::heard())
    }
}
