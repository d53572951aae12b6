//! A code object in device memory. Its instructions are decoded as they are first run.

use crate::isa::block::Block;
use crate::isa::decode::{Encoding, decode};
use crate::memory::Memory;
use crate::target::Target;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

const CHUNK_WORDS: usize = 256;
/// Blocks overlap where code is entered in several places. Code that is entered everywhere would fill the memory.
const MAX_DECODED_PER_WORD: u64 = 4;
const MIN_DECODED: u64 = 1 << 16;

/// A GPU's memory, and the code in it.
pub trait Device: Memory {
    /// The one whose instructions include this address.
    fn code_at(&self, address: u64) -> Option<Arc<Code>>;
}

pub struct Symbol {
    pub address: u64,
    pub size: u64,
    /// It is a kernel's descriptor.
    pub is_kernel: bool,
}

type Chunk = [OnceLock<Box<Block>>; CHUNK_WORDS];

pub struct Code {
    pub target: Target,
    pub symbols: HashMap<String, Symbol>,
    /// The whole object in memory.
    pub extent: Range<u64>,
    /// The address of the executable segment, and its contents.
    start: u64,
    pub words: Vec<u32>,
    /// For waves of 32 and of 64.
    blocks: [Vec<OnceLock<Box<Chunk>>>; 2],
    decoded: AtomicU64,
}

impl Code {
    pub fn new(
        target: Target,
        symbols: HashMap<String, Symbol>,
        extent: Range<u64>,
        start: u64,
        words: Vec<u32>,
    ) -> Self {
        let blocks = [(); 2].map(|()| words.chunks(CHUNK_WORDS).map(|_| OnceLock::new()).collect());
        Self { target, symbols, extent, start, words, blocks, decoded: 0.into() }
    }

    pub fn instructions(&self) -> Range<u64> {
        self.start..self.start + 4 * self.words.len() as u64
    }

    /// `None` if the address is not that of a word of this code.
    #[inline(always)]
    pub(crate) fn block(&self, address: u64, is_wave64: bool) -> Option<&Block> {
        let index = address.wrapping_sub(self.start).rotate_right(2) as usize;
        let words = self.words.get(index..).filter(|words| !words.is_empty())?;
        let chunk = &self.blocks[usize::from(is_wave64)][index / CHUNK_WORDS];
        let slot = &chunk.get_or_init(|| Box::new([const { OnceLock::new() }; _]))[index % CHUNK_WORDS];
        Some(slot.get_or_init(|| {
            let words = if self.is_exhausted() { &[] } else { words };
            let block = Block::decode(words, address, Encoding { target: self.target, is_wave64 });
            self.decoded.fetch_add(block.instructions, Relaxed);
            Box::new(block)
        }))
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.decoded.load(Relaxed) > MIN_DECODED + MAX_DECODED_PER_WORD * self.words.len() as u64
    }

    /// The instruction at an address, or as much as can be said of one that is not modelled.
    pub fn describe(&self, address: u64) -> String {
        let words = self.words.get((address.wrapping_sub(self.start) / 4) as usize..).unwrap_or_default();
        match decode(words, Encoding { target: self.target, is_wave64: self.target.is_cdna() }) {
            Ok(instruction) => instruction.to_string(),
            Err(name) => {
                format!("{} {:08x?}", name.unwrap_or("an instruction of no name"), &words[..words.len().min(2)])
            }
        }
    }

    /// The function that an instruction follows, and how far.
    pub fn symbol_before(&self, address: u64) -> (&str, u64) {
        let before = self.symbols.iter().filter(|(_, symbol)| {
            // Assembly often gives no size, and a function that is no kernel has no dynamic symbol.
            (self.start..=address).contains(&symbol.address)
                && (symbol.size == 0 || address - symbol.address < symbol.size)
        });
        let last = before.map(|(name, symbol)| (symbol.address, &**name)).max().unwrap_or((self.start, ".text"));
        (last.1, address.wrapping_sub(last.0))
    }
}
