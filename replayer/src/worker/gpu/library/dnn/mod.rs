//! The adapter for MIOpen and hipDNN, which share one design of descriptors.

pub mod backend;
pub mod convolution;
pub mod descriptors;
pub mod engines;
pub mod saved;
pub mod solutions;
pub mod state;
pub mod workspaces;

use crate::worker::gpu::handles::Handles;
use crate::worker::gpu::library::adapter::Adapter;
use crate::worker::gpu::library::pending::Pending;
use crate::worker::gpu::runtime::Runtime;
use anyhow::Result;
use descriptors::supply_tensors;
use hiptape_formats::api::{Function, Library};
use hiptape_formats::trace::Call;
use state::Dnn;

impl Adapter for Dnn {
    fn serves(&self, library: Library) -> bool {
        [Library::Miopen, Library::Hipdnn].contains(&library)
    }

    fn supply(&self, function: &Function, call: Call, handles: &mut Handles, runtime: &Runtime) {
        supply_tensors(function, call, handles, runtime);
    }

    /// A call that failed is left as it is, so that it can fail again.
    fn before(&mut self, call: &mut Pending) -> Result<()> {
        self.restore_descriptors(call)?;
        self.saved.before(call)?;
        if call.has_failed() {
            return Ok(());
        }
        self.choose_algorithm(call)?;
        solutions::ask_for_all(call);
        self.prefer_engine(call);
        self.repack(call)?;
        self.grow_workspaces(call)
    }

    fn after(&mut self, call: &mut Pending, status: u64) -> u64 {
        self.backend.destroy_temporaries(call);
        match status {
            _ if call.has_failed() => status,
            0 => {
                self.note_find(call);
                solutions::pair(call);
                self.saved.after(call);
                self.backend.follow(call);
                self.prepare_replacement(call);
                engines::fill_results(call);
                0
            }
            _ if self.replace_engine(call).is_some() => 0,
            _ => {
                if self.saved.is_foreign(call) {
                    self.substitutions.caveat(
                        "the program loads a plan or a solution that another run saved, and that does not fit here",
                    );
                }
                status
            }
        }
    }
}
