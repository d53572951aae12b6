//! Walks forward through one process of a trace, as far as it is asked to.

use crate::state::State;
use crate::walk::Walk;
use anyhow::Result;
use hiptape_formats::api::Library;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::{Chunk, Trace};

pub struct Cursor<'a> {
    trace: &'a Trace,
    process: ProcessId,
    walk: Walk,
    chunk: Chunk,
    next_chunk: usize,
    next_index: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(trace: &'a Trace, process: ProcessId) -> Self {
        Self { trace, process, walk: Walk::default(), chunk: Chunk::default(), next_chunk: 0, next_index: 0 }
    }

    /// `None` if the process announced no tensor.
    pub fn for_tensors(trace: &'a Trace, process: ProcessId) -> Option<Self> {
        let mut libraries = trace.facts.processes[process.index()].libraries.iter();
        libraries.any(|(library, _)| *library == Library::Tensors).then(|| Self::new(trace, process))
    }

    /// The state as this call began. It never goes back, so for a call that it has passed the state is a later one.
    pub fn before(&mut self, seq: Seq) -> Result<&State> {
        loop {
            if self.next_index < self.chunk.len() {
                let call = self.chunk.call(self.next_index);
                if call.seq >= seq {
                    break;
                }
                if self.trace.facts.threads[call.thread.index()].process == self.process {
                    self.walk.take(&self.trace.model, &call, |_, _| {});
                }
                self.next_index += 1;
            } else if self.next_chunk < self.trace.chunks.len() {
                (self.chunk, self.next_index) = (self.trace.read_chunk(self.next_chunk)?, 0);
                self.next_chunk += 1;
            } else {
                break;
            }
        }
        Ok(&self.walk.state)
    }
}
