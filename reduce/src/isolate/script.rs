//! Writes calls one after another on one thread: recorded ones at new times, and made-up ones.

use crate::subset::Numbering;
use anyhow::Result;
use hiptape_formats::api::MemoryKind;
use hiptape_formats::ids::{Seq, SymbolId};
use hiptape_formats::rewrite::{Draft, Rewriter};
use hiptape_formats::trace::{BlocksBuf, Content, Data, DeviceSpan, Trace};
use hiptape_state::history::restore::{self, Home, OUTPUT, STAGING};
use std::io::Write;

/// How long a made-up call takes, and the pause after each call.
const TICK_NS: u64 = 1000;
const MAX_COPY: usize = restore::MAX_COPY as usize;
const DEVICE_TO_HOST: u64 = 2;
const ATTACH_GLOBAL: u64 = 1;

pub(super) struct Script<'a, W: Write> {
    pub trace: &'a Trace,
    pub rewriter: Rewriter<'a, W>,
    pub numbering: Numbering,
    /// Lends the made-up calls its thread and its caller.
    pub model_call: &'a Draft,
    /// The recorded devices, in their new order.
    pub devices: Vec<u32>,
    pub device: u32,
    pub now_ns: u64,
    pub calls: u64,
}

impl<W: Write> Script<'_, W> {
    /// Writes a call at its own times.
    pub fn put(&mut self, call: &Draft) -> Result<Seq> {
        let mut call = call.view();
        call.entry.thread = self.model_call.thread;
        self.now_ns = self.now_ns.max(call.exit.map_or(call.start_ns, |exit| exit.end_ns).saturating_add(TICK_NS));
        self.calls += 1;
        self.rewriter.add(self.numbering.of(call))
    }

    /// Writes a call with its spans, all moved in time by as much.
    pub fn put_moved(&mut self, mut call: Draft, by_ns: i64, spans: &[DeviceSpan]) -> Result<()> {
        let moved = |time_ns: u64| time_ns.saturating_add_signed(by_ns);
        call.start_ns = moved(call.start_ns);
        call.exit.iter_mut().for_each(|exit| exit.end_ns = moved(exit.end_ns));
        let seq = self.put(&call)?;
        for span in spans.iter().filter(|span| span.seq == call.seq) {
            let (start_ns, end_ns, device) = (moved(span.start_ns), moved(span.end_ns), self.number(span.device));
            self.rewriter.span(DeviceSpan { seq, start_ns, end_ns, device, ..*span })?;
        }
        Ok(())
    }

    /// A call that is next, and succeeds.
    pub fn draft(&self, name: &str, args: &[u64]) -> Result<Draft> {
        Draft::made_up(&self.trace.model, name, args).map(|call| self.as_next(call))
    }

    fn as_next(&self, mut call: Draft) -> Draft {
        call.exit.iter_mut().for_each(|exit| exit.end_ns = self.now_ns.saturating_add(TICK_NS));
        Draft { caller: self.model_call.caller, start_ns: self.now_ns, ..call }
    }

    pub fn call(
        &mut self,
        name: &str,
        args: &[u64],
        inputs: &[(u64, Content)],
        outputs: &[(u64, Content)],
    ) -> Result<()> {
        let encoded = |blocks: &[(u64, Content)]| {
            let mut encoded = BlocksBuf::new();
            blocks.iter().for_each(|&(address, content)| encoded.push(address, content));
            encoded
        };
        let mut call = Draft { inputs: encoded(inputs), ..self.draft(name, args)? };
        call.exit.iter_mut().for_each(|exit| exit.outputs = encoded(outputs));
        self.put(&call).map(drop)
    }

    /// A recorded call that refers to nothing but its own outputs.
    pub fn again(&mut self, call: &Draft) -> Result<()> {
        let (call, name) = (call.view(), &self.trace.model[call.function].name);
        let outputs = call.outputs().iter().filter(|block| matches!(block.content, Content::Pointee(_)));
        let outputs: Vec<_> = outputs.map(|block| (block.address, block.content)).collect();
        self.call(name, &hiptape_formats::bytes::words(call.args).collect::<Vec<_>>(), &[], &outputs)
    }

    pub fn number(&self, recorded: u32) -> u32 {
        self.devices.iter().position(|device| *device == recorded).map_or(recorded, |index| index as u32)
    }

    pub fn use_device(&mut self, recorded: u32) -> Result<()> {
        let device = self.number(recorded);
        if std::mem::replace(&mut self.device, device) == device {
            return Ok(());
        }
        self.call("hipSetDevice", &[device.into()], &[], &[])
    }

    pub fn allocate(&mut self, kind: MemoryKind, address: u64, size: u64) -> Result<()> {
        let (name, args) = match kind {
            MemoryKind::Pinned | MemoryKind::Registered => ("hipHostMalloc", &[OUTPUT, size, 0][..]),
            MemoryKind::Managed => ("hipMallocManaged", &[OUTPUT, size, ATTACH_GLOBAL][..]),
            _ => ("hipMalloc", &[OUTPUT, size][..]),
        };
        self.call(name, args, &[], &[(OUTPUT, Content::Pointee(&address.to_le_bytes()))])
    }

    pub fn free(&mut self, kind: MemoryKind, address: u64) -> Result<()> {
        let is_pinned = matches!(kind, MemoryKind::Pinned | MemoryKind::Registered);
        self.call(if is_pinned { "hipHostFree" } else { "hipFree" }, &[address], &[], &[])
    }

    /// Asks for the address of a variable: one that the compiler registered, or one in a module.
    pub fn locate(&mut self, symbol: SymbolId, name: &str, module: Option<u64>, address: u64, size: u64) -> Result<()> {
        let home = module.map_or(Home::Registered, Home::Module);
        self.put(&self.as_next(restore::locate(&self.trace.model, (symbol, name), home, address, size)?)).map(drop)
    }

    pub fn upload(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        (address..).step_by(MAX_COPY).zip(bytes.chunks(MAX_COPY)).try_for_each(|(address, part)| {
            self.put(&self.as_next(restore::upload(&self.trace.model, address, Data::inline(part))?)).map(drop)
        })
    }

    pub fn read_back(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        (address..).step_by(MAX_COPY).zip(bytes.chunks(MAX_COPY)).try_for_each(|(address, part)| {
            let args = [STAGING, address, part.len() as u64, DEVICE_TO_HOST];
            self.call("hipMemcpy", &args, &[], &[(STAGING, Content::ReadBack(Data::inline(part)))])
        })
    }
}
