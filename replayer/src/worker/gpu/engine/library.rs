//! The engine's part in a call of MIOpen or hipDNN, and in the HIP calls inside one.

use super::Engine;
use super::issued::Issued;
use crate::calls::schedule::Entry;
use crate::worker::gpu::host_bytes::Moment;
use crate::worker::gpu::library::Libraries;
use crate::worker::gpu::library::nested::proves_completion;
use crate::worker::gpu::library::pending::Pending;
use anyhow::Result;
use hiptape_formats::api::Library;
use hiptape_formats::trace::Blocks;

impl Engine {
    fn with_pending<T>(&mut self, issued: &mut Issued, visit: impl FnOnce(&mut Libraries, &mut Pending) -> T) -> T {
        let recorded = issued.entry.call();
        let mut pending = Pending {
            function: issued.function,
            recorded,
            arguments: &mut issued.arguments,
            handles: &mut self.handles,
            addresses: &self.memory.addresses,
            runtime: self.runtime,
            device: self.follower.state.streams.current_device(recorded.thread),
        };
        visit(&mut self.libraries, &mut pending)
    }

    pub fn before_library_call(&mut self, issued: &mut Issued) -> Result<()> {
        self.with_pending(issued, Libraries::before)
    }

    pub fn finish_library_call(&mut self, issued: &mut Issued) {
        let status = issued.function.status(&issued.result);
        if self.with_pending(issued, |libraries, call| libraries.after(call, status)) != status {
            issued.result.fill(0);
        }
        let mut inherited = self.libraries.nested.inherit(issued.entry.call().thread);
        issued.steps = std::mem::take(&mut inherited.steps);
        self.check(issued);
        let end_ns = issued.entry.call().exit.map_or(0, |exit| exit.end_ns);
        self.act_on(inherited.blocks().blocks(), &issued.entry, end_ns, Moment::Exit);
    }

    pub fn follow_nested(&mut self, entry: &Entry) {
        let steps = self.follower.steps(entry);
        let done = if entry.status() == Some(0) { steps.as_slice() } else { &[] };
        self.libraries.nested.follow(done, &self.follower);
        self.host_blocks(entry, Moment::Entry);
        self.libraries.nested.queue(entry.call().thread, done);
        if entry.call().exit.is_some() {
            self.host_blocks(entry, Moment::Exit);
        }
        self.follower.apply(entry, &steps);
    }

    /// The library waited for the GPU in the recording, and need not here.
    pub fn catch_up(&self, entry: &Entry, blocks: Blocks) {
        let is_librarys =
            entry.within.is_some() || entry.function().is_some_and(|function| function.library != Library::Hip);
        if is_librarys && proves_completion(blocks) {
            Self::drain(self.runtime, &self.devices);
        }
    }
}
