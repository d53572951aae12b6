//! Gives each buffer an address in the new trace, and a way to come into being there.

use super::isolated::Isolated;
use super::memory::{Location, Portion, Saved};
use crate::calls::actions;
use anyhow::{Result, bail};
use hiptape_formats::api::{Action, Field, MemoryKind, Type};
use hiptape_formats::ids::{CodeId, SymbolId};
use hiptape_formats::ranges::Ranges;
use hiptape_formats::rewrite::Draft;
use hiptape_formats::trace::{CodeOrigin, Content, Facts, Symbol, SymbolKind};
use hiptape_state::Allocation;
use hiptape_state::history::restore::VARIABLES;
use std::ops::Range;

/// A buffer, where the new trace has it.
pub(super) struct Placed<'a> {
    pub buffer: &'a Saved<'a>,
    pub kept: &'a Ranges,
    pub address: u64,
    pub home: Home,
}

pub(super) enum Home {
    Allocated(MemoryKind),
    /// The memory of a `__managed__` variable, which comes with its code.
    Managed,
    /// With its module, unless the compiler registered it.
    Variable(SymbolId, Option<u64>),
}

impl<'a> Placed<'a> {
    pub fn size(&self) -> u64 {
        self.buffer.before.len() as u64
    }

    pub fn allocation(&self) -> Option<Allocation> {
        let Home::Allocated(kind) = self.home else { return None };
        let (address, size, device) = (self.address, self.size(), self.buffer.device);
        Some(Allocation { kind, number: 0, address, size, device, in_graph: false })
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.home, Home::Managed) || self.allocation().is_some_and(|own| own.kind.is_shared())
    }

    /// What is kept of some contents, each part with its address.
    pub fn parts(&self, contents: Option<&'a [u8]>) -> impl Iterator<Item = (u64, &'a [u8])> {
        let part = move |range: Range<u64>| {
            Some((self.address + range.start, contents?.get(range.start as usize..range.end as usize)?))
        };
        self.kept.iter().filter_map(part)
    }
}

impl Isolated<'_> {
    /// Adds a symbol to `facts` for each variable.
    pub(super) fn place<'b>(
        &self,
        buffers: &'b [Saved],
        portion: &'b Portion,
        facts: &mut Facts,
    ) -> Result<Vec<Placed<'b>>> {
        let (mut placed, mut free_address) = (Vec::new(), VARIABLES);
        let located: Vec<_> = buffers.iter().filter_map(|buffer| self.located(&buffer.place)).collect();
        for (buffer, kept) in buffers.iter().zip(&portion.0) {
            let (address, home) = match &buffer.place {
                Location::Memory { kind: MemoryKind::Descriptor, .. } => {
                    bail!("the call was handed a texture or a surface, which only a whole trace can replay")
                }
                Location::Memory { address, .. } if self.scene.in_graphs.contains(address) && self.is_graph => continue,
                &Location::Memory { kind: MemoryKind::Variable, address } => (
                    address,
                    self.located(&buffer.place).and_then(|(code, name)| self.variable(code, name, buffer, facts)),
                ),
                &Location::Memory { kind, address } => {
                    let mut managed = facts.codes.values().flat_map(|code| &code.managed);
                    let is_managed = managed.any(|variable| variable.address == address);
                    (address, Some(if is_managed { Home::Managed } else { Home::Allocated(kind) }))
                }
                Location::Variable { code, name } if located.contains(&(*code, name)) => continue,
                // The loader puts addresses into a table of virtual functions.
                Location::Variable { name, .. } if name.starts_with("_ZTV") => continue,
                Location::Variable { code, name } => {
                    let next = free_address + (buffer.before.len() as u64).next_multiple_of(1 << 12);
                    (std::mem::replace(&mut free_address, next), self.variable(*code, name, buffer, facts))
                }
            };
            placed.extend(home.map(|home| Placed { buffer, kept, address, home }));
        }
        Ok(placed)
    }

    /// The variable whose address the program had asked for, if this is one.
    fn located(&self, place: &Location) -> Option<(CodeId, &str)> {
        let Location::Memory { kind: MemoryKind::Variable, address } = place else { return None };
        let symbol = self.trace.facts.symbols.get(self.scene.variables.get(address)?)?;
        Some((symbol.code, &symbol.name))
    }

    /// `None` if no call of the new trace could reach it before the chosen one.
    fn variable(&self, code: CodeId, name: &str, buffer: &Saved, facts: &mut Facts) -> Option<Home> {
        let module = self.module_of(code)?;
        let id = SymbolId(facts.symbols.keys().next_back().map_or(Some(0), |last| last.0.checked_add(1))?);
        let kind = SymbolKind::Variable { size: buffer.before.len() as u64 };
        facts.symbols.insert(id, Symbol { code, name: name.into(), kind });
        Some(Home::Variable(id, module))
    }

    /// The module that holds some code by the time of the call, unless the compiler registered it. `None` if there is
    /// neither, as when the call itself loads the code.
    pub(super) fn module_of(&self, code: CodeId) -> Option<Option<u64>> {
        let loads_it = |call: &&Draft| {
            !self.belongs_inside(call) && call.inputs.blocks().iter().any(|block| block.content == Content::Code(code))
        };
        match self.trace.facts.codes.get(&code)?.origin {
            CodeOrigin::Loaded => {
                let module_type = self.trace.model.type_named("hipModule_t");
                let takes_a_module =
                    |param: &Field| matches!(&param.ty, Type::Pointer { to, .. } if Some(&**to) == module_type);
                let load = self
                    .setup
                    .iter()
                    .find(loads_it)
                    .filter(|load| self.trace.model[load.function].params.iter().any(takes_a_module))?;
                let module = |action| if let Action::LoadsModule { module } = action { Some(module) } else { None };
                actions(self.trace, &load.view()).into_iter().find_map(module).map(Some)
            }
            _ => Some(None),
        }
    }
}
