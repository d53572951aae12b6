//! The engine's part in a call of a library above HIP, and in the HIP calls inside one.

use super::Engine;
use super::issued::Issued;
use crate::calls::schedule::Entry;
use crate::worker::gpu::library::adapter::Adapter;
use crate::worker::gpu::library::nested::proves_completion;
use crate::worker::gpu::library::pending::Pending;
use crate::worker::host_bytes::Moment;
use anyhow::Result;
use hiptape_formats::api::{Library, Memory, Model, Role};
use hiptape_formats::trace::Blocks;

impl Engine {
    /// `None` if the call's library has no adapter.
    fn adapt<T>(&mut self, issued: &mut Issued, visit: impl FnOnce(&mut dyn Adapter, &mut Pending) -> T) -> Option<T> {
        let adapter = self.libraries.adapter(issued.function.library)?;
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
        Some(visit(adapter.as_mut(), &mut pending))
    }

    pub fn before_library_call(&mut self, issued: &mut Issued) -> Result<()> {
        self.adapt(issued, |adapter, call| adapter.before(call)).unwrap_or(Ok(()))
    }

    pub fn finish_library_call(&mut self, issued: &mut Issued) {
        let status = issued.function.status(&issued.result);
        if let Some(new) = self.adapt(issued, |adapter, call| adapter.after(call, status)).filter(|new| *new != status)
        {
            issued.give(new);
        }
        let mut inherited = self.libraries.nested.inherit(issued.entry.call().thread);
        issued.steps = std::mem::take(&mut inherited.steps);
        issued.fences = self.fences_after(&issued.steps);
        issued.record_fences(self.runtime);
        self.place_fences(issued);
        self.check(issued);
        self.compare_scalars(issued).unwrap_or_else(|error| self.fail(&error));
        let end_ns = issued.entry.call().exit.map_or(0, |exit| exit.end_ns);
        self.act_on(inherited.blocks().blocks(), &issued.entry, end_ns, Moment::Exit);
    }

    /// The results that it wrote on the host, such as a dot product.
    fn compare_scalars(&mut self, issued: &Issued) -> Result<()> {
        let (model, call) = (Model::builtin(), issued.entry.call());
        let [recorded, live] = [call.args, &issued.arguments.bytes].map(|args| model.arguments(issued.function, args));
        for ((_, recorded), (_, live)) in recorded.zip(live) {
            if matches!(recorded.role(), Role::Scalar(scalar) if scalar.is_written)
                && let Some(there) = recorded
                    .scalar_size(&call.inputs)
                    .and_then(|size| call.outputs().pointee(recorded.word())?.get(..size))
                && let Some(here) = issued.arguments.read(live.word(), there.len())
            {
                self.host_bytes.result((recorded.word(), call.seq), there, here, &mut self.memory)?;
            }
        }
        Ok(())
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
