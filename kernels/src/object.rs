//! One code object: its instructions, and how each of its kernels starts.

use crate::flow::{Entry, follow};
use crate::uses::Uses;
use hiptape_emulator::isa::decode::Encoding;
use hiptape_emulator::{Code, Object};
use hiptape_formats::bytes::word;
use hiptape_formats::code::{KernelNotes, kernel_notes};
use std::collections::HashMap;

const DESCRIPTOR_SUFFIX: &str = ".kd";
/// The firmware skips so many bytes of a kernel whose first arguments it has put into registers.
const PRELOAD_PROLOGUE: u64 = 256;
/// The scalar registers that each bit of a descriptor's properties asks for.
const USER_REGISTERS: [u8; 7] = [4, 2, 2, 2, 2, 2, 1];
const SEGMENT_BIT: usize = 3;
const WAVE32_BIT: usize = 10;

type Descriptor = [u8; 64];

pub struct CodeObject {
    size: usize,
    notes: HashMap<String, KernelNotes>,
    /// With each descriptor by its address. `None` if it is damaged, or for a GPU that the decoder does not know.
    code: Option<(Code, HashMap<u64, Descriptor>)>,
}

impl CodeObject {
    pub fn new(bytes: &[u8]) -> Self {
        Self { size: bytes.len(), notes: kernel_notes(bytes).unwrap_or_default(), code: load(bytes) }
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn notes(&self, kernel: &str) -> Option<&KernelNotes> {
        self.notes.get(kernel)
    }

    /// From the machine code alone. It adds the work that this took to `steps`.
    pub fn uses(&self, kernel: &str, pointers: &[u32], steps: &mut usize) -> Uses {
        let followed = self.code.as_ref().and_then(|(code, descriptors)| {
            let address = code.symbols.get(&[kernel, DESCRIPTOR_SUFFIX].concat())?.address;
            follow(&code.words, &entry(code, address, descriptors.get(&address)?)?, pointers, steps)
        });
        followed.unwrap_or_else(|| Uses::unknown(pointers))
    }
}

fn load(bytes: &[u8]) -> Option<(Code, HashMap<u64, Descriptor>)> {
    let object = Object::parse(bytes).ok()?;
    let kernels = object.symbols(0).ok()?.into_values().filter(|symbol| symbol.is_kernel);
    let (addresses, mut descriptors) = (Vec::from_iter(kernels.map(|symbol| symbol.address)), HashMap::new());
    let keep_descriptors = |start: u64, part: &[u8]| {
        for &address in if part.len() < size_of::<Descriptor>() { &[] } else { &addresses[..] } {
            let bytes = part.get(address.wrapping_sub(start) as usize..).and_then(<[u8]>::first_chunk);
            descriptors.extend(bytes.map(|bytes| (address, *bytes)));
        }
    };
    Some((object.load(0, &HashMap::new(), keep_descriptors).ok()?, descriptors))
}

fn entry(code: &Code, address: u64, descriptor: &Descriptor) -> Option<Entry> {
    let (properties, preload) = (word(&descriptor[56..58]), word(&descriptor[58..60]) as u32);
    let (has, is_cdna) = (|bit: usize| properties >> bit & 1 == 1, code.target.is_cdna());
    let registers_before = |end: usize| (0..end).filter(|&bit| has(bit)).map(|bit| USER_REGISTERS[bit]).sum();
    let (first, count) = (preload >> 7, if is_cdna { preload & 127 } else { 0 });
    let start =
        address.wrapping_add(word(&descriptor[16..24])).wrapping_add(if count > 0 { PRELOAD_PROLOGUE } else { 0 });
    (code.instructions().contains(&start) && start.is_multiple_of(4)).then(|| Entry {
        index: (start - code.instructions().start) as usize / 4,
        encoding: Encoding { target: code.target, is_wave64: is_cdna || !has(WAVE32_BIT) },
        segment: has(SEGMENT_BIT).then(|| registers_before(SEGMENT_BIT)),
        preloaded: (registers_before(USER_REGISTERS.len()), first..first + count),
    })
}
