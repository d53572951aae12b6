//! Keeps memory and code in step with the calls.

use super::code::Origin;
use super::engine::Engine;
use super::work::NO_TEXTURES;
use crate::calls::schedule::Entry;
use anyhow::{Context, Result, bail};
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_formats::ids::SymbolId;
use hiptape_formats::trace::Content;
use hiptape_state::Step;
use std::ops::Range;

const NO_SHARING: &str = "memory that is shared with another process or API is not emulated";

fn from(address: u64, size: u64) -> Range<u64> {
    address..address.saturating_add(size)
}

impl Engine {
    /// The state has taken the step in already.
    pub fn follow(&mut self, entry: &Entry, step: &Step) -> Result<()> {
        let (call, state) = (entry.call(), &self.follower.state);
        let device = state.streams.device_of(step.stream);
        match step.action {
            Action::CreatesArray { .. }
            | Action::NamesTexture { .. }
            | Action::Allocates { kind: MemoryKind::Descriptor, .. } => bail!(NO_TEXTURES),
            Action::Exposes { .. } => bail!(NO_TEXTURES),
            Action::Allocates { kind: MemoryKind::Imported, .. } => bail!(NO_SHARING),
            Action::Exports { .. } | Action::SharesEvent if self.shares_memory => bail!(NO_SHARING),
            Action::Allocates { kind: MemoryKind::Variable, address, size } => {
                let symbol = call.inputs.any_symbol().context("the trace lacks its variable")?;
                let on_device = self.variable(symbol, device)?;
                if on_device != address {
                    self.memory.name_variable(from(address, size), on_device, device);
                }
            }
            Action::Allocates { address, .. } => {
                let Some(&new) = state.allocations.find(address).filter(|new| new.address == address) else {
                    return Ok(());
                };
                let on_device = match new.kind {
                    MemoryKind::Reserved => new.range(),
                    kind => self.memory.allocate(kind, new.range(), device)?,
                };
                self.excuses.set(on_device, None);
                let is_idle = self.queue.is_empty() || new.kind == MemoryKind::Device;
                self.check.iter_mut().for_each(|check| check.allocated(&mut self.machine, &new, call.seq, is_idle));
            }
            Action::Aliases { alias: alias @ 1.., address } => {
                if let Some(found) = self.memory.addresses.find(address).cloned() {
                    let start = alias.wrapping_sub(address - found.recorded.start);
                    let size = found.recorded.end - found.recorded.start;
                    self.memory.addresses.move_for_kernels(from(start, size), found.on_device);
                }
            }
            Action::CreatesMemory { handle } => self.memory.forget_physical(handle),
            Action::Maps { address, size: size @ 1.., handle } => {
                let is_on_host = state.is_host_memory(handle);
                let is_new = self.memory.map(from(address, size), (handle, is_on_host), device)?;
                let checker = self.machine.checker.iter_mut();
                checker.for_each(|checker| checker.set_written(from(address, size), is_on_host || !is_new));
            }
            Action::Unmaps { address, size } => self.memory.free(&from(address, size)),
            Action::LoadsModule { module } => {
                let codes = call
                    .inputs
                    .iter()
                    .filter_map(|it| if let Content::Code(id) = it.content { Some(id) } else { None });
                self.modules.extend(codes.map(|id| (module, id)));
            }
            Action::UnloadsModule { module } if self.queue.is_empty() && self.nodes.is_empty() => {
                let origin = self.modules.remove(&module).map(Origin::Recorded);
                self.codes.unload(&mut self.memory, |loaded| Some(loaded.origin) == origin);
            }
            Action::ResetsDevice if self.queue.is_empty() => {
                self.codes.unload(&mut self.memory, |it| it.device == device)
            }
            Action::AllocatesTensor(_) | Action::FreesTensor { .. } | Action::ReleasesTensor { .. } => {
                let is_idle = self.queue.is_empty();
                self.check
                    .iter_mut()
                    .for_each(|check| check.follow_tensor(&mut self.machine, state, (step.action, call.seq), is_idle));
            }
            _ => {}
        }
        Ok(())
    }

    /// Where kernels find a variable.
    pub fn variable(&mut self, id: SymbolId, device: u32) -> Result<u64> {
        let symbol = self.trace.facts.symbols.get(&id).context("the trace lacks its variable")?;
        self.codes.variable(symbol.code, &symbol.name, device, &mut self.memory)
    }

    /// Makes memory for the managed variables of a symbol's code.
    pub fn place_managed(&mut self, symbol: SymbolId) -> Result<()> {
        let facts = &self.trace.facts;
        let code = facts.symbols.get(&symbol).and_then(|symbol| facts.codes.get(&symbol.code));
        for variable in code.iter().flat_map(|code| &code.managed) {
            let range = from(variable.address, variable.size);
            if !range.is_empty() && self.memory.addresses.find(range.start).is_none() {
                self.memory.allocate(MemoryKind::Managed, range.clone(), 0)?;
                self.check.iter_mut().for_each(|check| check.add_unchecked(&mut self.machine, range.clone()));
            }
        }
        Ok(())
    }
}
