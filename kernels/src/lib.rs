//! Tells what a trace's kernels do with their pointers, without running them.
//!
//! `flow` reads that from the machine code, with the emulator's decoder. Where it loses track, `declared` has what the
//! compiler's metadata and the signature suggest. The code may be anyone's, so all work on it is bounded.

mod declared;
mod flow;
mod object;
mod uses;

pub use object::CodeObject;
pub use uses::{Deed, Shift, Start, Use, Uses};

use hiptape_formats::code::{KernelNotes, object_for};
use hiptape_formats::ids::{CodeId, SymbolId};
use hiptape_formats::trace::Trace;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Beyond this many bytes, the code objects that are at hand are dropped.
const MAX_HELD: usize = 64 << 20;
/// Padding can spell other pointers at each launch. With more answers than this, all are forgotten.
const MAX_ANSWERS: usize = 1 << 14;
/// The steps of all analyses together. A trace's later kernels count as unreadable.
const MAX_STEPS: usize = 1 << 28;

/// For one trace. It reads a code object only when it is asked about one of its kernels.
#[derive(Default)]
pub struct Kernels {
    objects: FxHashMap<CodeId, Option<CodeObject>>,
    answers: FxHashMap<(SymbolId, Vec<u32>), Arc<Uses>>,
    steps: usize,
}

impl Kernels {
    /// `pointers` are the offsets among the kernel's arguments that hold one, in order.
    pub fn uses(&mut self, trace: &Trace, kernel: SymbolId, pointers: Vec<u32>) -> Arc<Uses> {
        let key = (kernel, pointers);
        if let Some(known) = self.answers.get(&key) {
            return known.clone();
        }
        let (mut steps, mut uses) = (self.steps, Uses::unknown(&key.1));
        if let Some(symbol) = trace.facts.symbols.get(&kernel) {
            let object = self.object(trace, symbol.code);
            if let Some(object) = object.filter(|_| steps < MAX_STEPS) {
                uses = object.uses(&symbol.name, &key.1, &mut steps);
            }
            declared::fill_in(&mut uses, symbol, object.and_then(|object| object.notes(&symbol.name)));
        }
        self.steps = steps;
        if self.answers.len() == MAX_ANSWERS {
            self.answers.clear();
        }
        self.answers.entry(key).or_insert(Arc::new(uses)).clone()
    }

    pub fn notes(&mut self, trace: &Trace, kernel: SymbolId) -> Option<&KernelNotes> {
        let symbol = trace.facts.symbols.get(&kernel)?;
        self.object(trace, symbol.code)?.notes(&symbol.name)
    }

    /// The one that the recorded GPU ran.
    fn object(&mut self, trace: &Trace, code: CodeId) -> Option<&CodeObject> {
        if !self.objects.contains_key(&code)
            && self.objects.values().flatten().map(CodeObject::size).sum::<usize>() > MAX_HELD
        {
            self.objects.retain(|_, object| object.is_none());
        }
        let read = || {
            let image = trace.blobs().code(trace.facts.codes.get(&code)?).ok()?;
            let devices = trace.facts.processes.iter().flat_map(|process| &process.devices);
            let mut targets: Vec<_> = devices.map(|device| &device.target).collect();
            targets.sort();
            targets.dedup();
            let mut objects = targets.into_iter().take(MAX_TARGETS).filter_map(|it| object_for(&image, it).ok()?);
            objects.next().map(|bytes| CodeObject::new(&bytes))
        };
        self.objects.entry(code).or_insert_with(read).as_ref()
    }
}

/// No machine has more models of GPU.
const MAX_TARGETS: usize = 4;
