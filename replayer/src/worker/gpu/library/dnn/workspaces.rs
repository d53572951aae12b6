//! Gives a call a workspace of the replayer's own where it needs more here than the program gave it.

use super::state::{Dnn, Owner, Workspaces};
use crate::worker::gpu::library::pending::Pending;
use crate::worker::gpu::runtime::place;
use anyhow::{Context, Result};
use hiptape_formats::api::Purpose;

impl Workspaces {
    /// Memory that only this call's work uses while it runs.
    pub fn scratch(&mut self, call: &Pending, size: u64) -> Result<u64> {
        let stream = [("miopenGetStream", "streamID"), ("hipdnnGetStream", "streamId")]
            .into_iter()
            .filter(|(function, _)| call.function.library.names_entry_point(function))
            .find_map(|(function, answer)| call.ask_for(function, answer, &[]));
        self.get(call, Owner::Stream(call.device, stream.unwrap_or(0)), size)
    }

    fn get(&mut self, call: &Pending, owner: Owner, size: u64) -> Result<u64> {
        let (address, capacity) = self.0.entry(owner).or_default();
        if size > *capacity {
            // Doubling keeps all that were outgrown smaller than the last.
            let (runtime, size) = (call.runtime, size.max(2 * *capacity));
            let allocate = move || {
                let mut address = 0u64;
                // SAFETY: the address's place is valid.
                unsafe { runtime.check("hipMalloc", &[place(&mut address), size]) }.map(|()| address)
            };
            let allocated = runtime.aside(call.device, allocate);
            (*address, *capacity) =
                (allocated.with_context(|| format!("it needs a workspace of {size} bytes here"))?, size);
        }
        Ok(*address)
    }
}

impl Dnn {
    pub fn grow_workspaces(&mut self, call: &mut Pending) -> Result<()> {
        let function = call.function;
        for need in &function.needs {
            let mut sizes = [0; 2];
            if call.caller()(need.query, &function.query_args(need, &call.arguments.bytes, &mut sizes)) {
                let names = [need.pointer, need.size].map(|index| function.params[index].name.as_str());
                self.grow(call, names, sizes[0], need.is_kept)?;
            }
        }
        Ok(())
    }

    pub fn grow(&mut self, call: &mut Pending, [pointer, size]: [&str; 2], needed: u64, is_kept: bool) -> Result<()> {
        if needed <= call.was(size) {
            return Ok(());
        }
        let address = match is_kept {
            true => self.workspaces.get(call, Owner::Buffer(call.was(pointer)), needed)?,
            false => self.workspaces.scratch(call, needed)?,
        };
        // With more room, Find only tries more.
        if call.purpose() != Purpose::FindsAlgorithms {
            self.grew(call, call.was(size), needed);
        }
        call.set(pointer, address);
        call.set(size, needed);
        Ok(())
    }

    pub fn grew(&mut self, call: &Pending, supplied: u64, needed: u64) {
        self.substitutions
            .report(format!("{} gets a workspace of {needed} bytes in place of {supplied}", call.function.name));
    }
}
