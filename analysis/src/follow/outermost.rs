//! Remembers each thread's outermost call, whose source line the calls inside it share.

use hiptape_formats::ids::{StackId, ThreadId};
use hiptape_formats::trace::Chunk;

/// Few calls enclose others, so a stack is looked up only when it is needed, or its chunk ends.
#[derive(Clone, Copy)]
enum Call {
    InChunk(usize),
    Known(Option<StackId>),
}

#[derive(Clone, Default)]
pub struct Outermost(Vec<Call>);

impl Outermost {
    pub fn make_room(&mut self, threads: usize) {
        self.0.resize(threads, Call::Known(None));
    }

    #[inline]
    pub fn enter(&mut self, thread: ThreadId, index: usize) {
        self.0[thread.index()] = Call::InChunk(index);
    }

    /// What runs on the thread now is the program's own code again, as in a host function.
    pub fn forget(&mut self, thread: ThreadId) {
        self.0[thread.index()] = Call::Known(None);
    }

    pub fn stack(&self, thread: ThreadId, chunk: &Chunk) -> Option<StackId> {
        match self.0[thread.index()] {
            Call::InChunk(index) => chunk.call(index).stack(),
            Call::Known(stack) => stack,
        }
    }

    pub fn end_chunk(&mut self, chunk: &Chunk) {
        for index in 0..self.0.len() {
            self.0[index] = Call::Known(self.stack(ThreadId(index as u32), chunk));
        }
    }
}
