//! A kernel with the arguments of one launch or node. Its code is read only once a check has to know what it does.

use super::buffers::Buffers;
use crate::source::Source;
use hiptape_formats::bytes::word;
use hiptape_formats::code::KernelArg;
use hiptape_formats::ids::SymbolId;
use hiptape_kernels::{Deed, Start, Use, Uses};
use hiptape_state::pointers;
use std::sync::{Arc, OnceLock};

pub struct KernelCall {
    pub symbol: SymbolId,
    args: Box<[u8]>,
    uses: OnceLock<Arc<Uses>>,
}

/// Eight bytes of the arguments that are a pointer, or may be one.
#[derive(Clone, Copy)]
pub struct Argument {
    /// That of the parameter.
    pub index: u32,
    /// Where they lie in it, unless it is itself a pointer.
    pub inside: Option<u32>,
    pub value: u64,
    offset: u32,
}

impl Argument {
    /// `as argument 2`, or `at byte 8 of argument 1`
    pub fn place(&self) -> String {
        match self.inside {
            None => format!("as argument {}", self.index + 1),
            Some(byte) => format!("at byte {byte} of argument {}", self.index + 1),
        }
    }
}

impl KernelCall {
    pub fn new(symbol: SymbolId, args: &[u8]) -> Self {
        Self { symbol, args: args.into(), uses: OnceLock::new() }
    }

    /// Its pointers, and the aligned words in its other arguments that could be one.
    pub fn arguments(&self, source: &Source) -> Vec<Argument> {
        let whole = [KernelArg { name: None, offset: 0, size: self.args.len() as u32, kind: String::new() }];
        let mut all = Vec::new();
        for (arg, index) in source.layout(self.symbol).unwrap_or(&whole).iter().zip(0..) {
            let bytes = self.args.get(arg.range()).unwrap_or_default();
            let at = |inside: Option<u32>, value| Argument {
                index,
                inside,
                value,
                offset: arg.offset + inside.unwrap_or(0),
            };
            match arg.is_pointer() {
                true => all.extend((bytes.len() == 8).then(|| at(None, word(bytes)))),
                false => all.extend(
                    pointers::packed(bytes)
                        .filter(|(byte, _)| byte % 4 == 0)
                        .map(|(byte, value)| at(Some(byte as u32), value)),
                ),
            }
        }
        all
    }

    /// With the words that `is_pointer` picks taken for pointers, beside the declared ones.
    fn follow(&self, source: &Source, is_pointer: impl Fn(&Argument) -> bool) -> Arc<Uses> {
        let pointers = self.arguments(source).into_iter().filter(|it| it.inside.is_none() || is_pointer(it));
        let mut offsets: Vec<_> = pointers.map(|it| it.offset).collect();
        offsets.sort_unstable();
        offsets.dedup();
        source.uses(self.symbol, offsets)
    }

    pub fn uses(&self, source: &Source, buffers: &Buffers) -> &Uses {
        self.uses.get_or_init(|| self.follow(source, |it| buffers.find(it.value, u64::MAX).is_some()))
    }

    /// What it does with a word that leads into no allocation.
    pub fn use_of_stray(&self, stray: &Argument, source: &Source) -> Use {
        self.follow(source, |it| it.offset == stray.offset).at(stray.offset)
    }

    /// What it does with a word in one of its parameters that leads into an allocation.
    pub fn use_of(&self, (index, byte): (u32, u32), source: &Source, buffers: &Buffers) -> Use {
        let start =
            source.layout(self.symbol).and_then(|layout| layout.get(index as usize)).map_or(0, |arg| arg.offset);
        self.uses(source, buffers).at(start + byte)
    }

    /// With where each begins in this launch. Writes come first.
    pub fn deeds(&self, found: Use) -> impl Iterator<Item = (Deed, Start)> + Clone {
        found.deeds().map(|(deed, shift)| (deed, shift.start(&self.args)))
    }
}
