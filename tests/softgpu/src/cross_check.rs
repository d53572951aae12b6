//! Holds the emulator's decoder against LLVM's disassembler.

mod assembly;

use crate::llvm;
use assembly::agrees;
use hiptape_emulator::isa::decode::{Encoding, decode};
use hiptape_emulator::{Code, Target};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::collections::BTreeMap;
use std::sync::Mutex;

fn encoding(target: Target) -> Encoding {
    Encoding { target, is_wave64: target.is_cdna() }
}

/// Checks every instruction that LLVM finds in the code, and ends the process with one of each kind that differs.
pub fn check(code: &Code) {
    /// Libraries repeat themselves a great deal, and LLVM takes microseconds for each instruction.
    static AGREED: Mutex<FxHashSet<Box<[u32]>>> = Mutex::new(FxHashSet::with_hasher(FxBuildHasher));
    let (mut agreed, mut disputed) = (AGREED.lock().unwrap(), BTreeMap::new());
    let (mut rest, mut count, target) = (&code.words[..], 0, code.target);
    while !rest.is_empty() {
        let length = (1..=rest.len().min(3)).find(|&length| agreed.contains(&rest[..length])).or_else(|| {
            let (text, length) = llvm::disassemble(target, rest)?;
            let is_agreed = match decode(rest, encoding(target)) {
                Ok(ours) => usize::from(ours.words) == length && agrees(&ours, &text),
                // The Instinct models have no images, but HIP's own code has kernels for them.
                Err(name) => {
                    target.is_cdna() && name.is_some_and(|name| name.starts_with("image_") && text.starts_with(name))
                }
            };
            if is_agreed {
                agreed.insert(rest[..length].into());
            } else {
                let name = text.split(' ').next().map(str::to_owned);
                disputed.entry(name).or_insert(format!("`{text}` {:08x?}", &rest[..length]));
            }
            Some(length)
        });
        count += usize::from(length.is_some());
        rest = &rest[length.unwrap_or(1)..];
    }
    if !disputed.is_empty() {
        crate::stop(format!(
            "the decoder disagrees with LLVM on\n{}",
            Vec::from_iter(disputed.into_values()).join("\n")
        ));
    }
    eprintln!("softgpu: the decoder agrees with LLVM on {count} instructions");
}

#[cfg(test)]
mod tests {
    use super::*;
    use hiptape_emulator::isa::instruction::Format;
    use hiptape_emulator::isa::opcodes;

    /// Encodings of an opcode with all other fields zero, or set as some instructions require.
    fn encodings(target: Target, format: Format, opcode: u32) -> Vec<[u32; 3]> {
        let pick = |on_cdna, on_rdna| if target.is_cdna() { on_cdna } else { on_rdna };
        let (base, shift) = match format {
            Format::Sop1 => (0xbe80_0000, 8),
            Format::Sop2 => (0x8000_0000, 23),
            Format::Sopc => (0xbf00_0000, 16),
            Format::Sopk => (0xb000_0000, 23),
            Format::Sopp => (0xbf80_0000, 16),
            Format::Smem => (pick(0xc000_0000, 0xf400_0000), 18),
            Format::Vector => (pick(0xd000_0000, 0xd400_0000), 16),
            Format::Vop3p => (pick(0xd380_0000, 0xcc00_0000), 16),
            Format::Ds => (0xd800_0000, pick(17, 18)),
            Format::Flat => (0xdc00_0000, 18),
            Format::Scratch => (pick(0xdc00_4000, 0xdc01_0000), 18),
            Format::Global => (pick(0xdc00_8000, 0xdc02_0000), 18),
            Format::Buffer => (0xe000_0000, 18),
            Format::TypedBuffer => (0xe800_0000, 15),
            Format::Image => (pick(0xf000_1100, 0xf000_0104), 18),
        };
        let fields: &[u32] = match format {
            Format::Sopk => &[0, 124 << 16],
            Format::Ds => &[0, 1 << (shift - 1)],
            Format::Image => &[0, 0x200, 0xf00],
            Format::Flat | Format::Global | Format::Buffer if target.is_cdna() => &[0, 1 << 16],
            Format::Scratch => &[0],
            _ => &[0, 1 << 14, 126],
        };
        let (mut firsts, vop1) =
            (Vec::from_iter(fields.iter().map(|fields| base | opcode << shift | fields)), pick(320, 384));
        match (format, opcode) {
            (Format::Vector, 256..318) => firsts.extend([0, 0x100].map(|v0| (opcode - 256) << 25 | v0)),
            (Format::Vector, _) if (vop1..vop1 + 128).contains(&opcode) => {
                firsts.extend([0, 0x100].map(|v0| 0x7e00_0000 | (opcode - vop1) << 9 | v0))
            }
            _ => {}
        }
        let seconds = [0, 0x100, 0x7c_0000, 0x7f_0000, 0x1800_0000, 0x1800_0100, 0x1c02_0100, 0x0402_0100];
        firsts.into_iter().flat_map(|first| seconds.map(|second| [first, second, 0])).collect()
    }

    /// Programs use only a part of the lists, so this checks the names of the rest, and the operands of those modelled.
    #[test]
    #[ignore = "needs ROCm"]
    fn llvm_knows_every_opcode_by_the_same_name() {
        for target in Target::ALL {
            let (mut unconfirmed, mut modelled) = (Vec::new(), 0);
            for (&(format, number), opcode) in opcodes::of(target) {
                let is_modelled = opcode.meaning().is_some() && !(target.is_cdna() && format == Format::Image);
                let confirms = |words: &[u32; 3]| {
                    llvm::disassemble(target, words).is_some_and(|(text, _)| match decode(words, encoding(target)) {
                        Ok(ours) => ours.name == opcode.name && agrees(&ours, &text),
                        Err(name) => !is_modelled && name == Some(&opcode.name) && text.starts_with(&opcode.name),
                    })
                };
                unconfirmed.extend((!encodings(target, format, number).iter().any(confirms)).then_some(&opcode.name));
                modelled += usize::from(is_modelled);
            }
            println!("{}: {modelled} of {} opcodes are modelled", target.name(), opcodes::of(target).len());
            assert!(unconfirmed.is_empty(), "{target:?}: {unconfirmed:?}");
        }
    }
}
