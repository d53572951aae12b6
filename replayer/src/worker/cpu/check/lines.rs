//! The source lines of a kernel's instructions, from its code's line tables.

use crate::worker::cpu::code::{Codes, Loaded};
use addr2line::gimli::{Dwarf, EndianSlice, Error, LittleEndian};
use hiptape_formats::trace::StackFrame;
use object::{Object, ObjectSection};
use rustc_hash::FxHashMap;

const MAX_FRAMES: usize = 64;

type Tables = addr2line::Context<EndianSlice<'static, LittleEndian>>;

/// By the address at which the code lies. Only code with a finding is here.
#[derive(Default)]
pub struct Lines(FxHashMap<u64, Option<Tables>>);

fn read_tables(bytes: &'static [u8]) -> Option<Tables> {
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(bytes).ok()?;
    let section = |name| file.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default();
    let dwarf = Dwarf::load(|id| Ok::<_, Error>(EndianSlice::new(section(id.name()), LittleEndian)));
    Tables::from_dwarf(dwarf.ok()?).ok()
}

impl Lines {
    /// From the innermost function outwards. Their names are mangled.
    pub fn frames(&mut self, codes: &mut Codes, loaded: &Loaded, pc: u64) -> Vec<StackFrame> {
        let start = loaded.code.extent.start;
        let read = || read_tables(codes.object(loaded.origin, loaded.device).ok()?.leak());
        let (tables, mut all) = (self.0.entry(start).or_insert_with(read), Vec::new());
        let mut frames = tables.as_ref().and_then(|it| it.find_frames(pc.wrapping_sub(start)).skip_all_loads().ok());
        while let Some(frame) =
            frames.as_mut().and_then(|frames| frames.next().ok()?).filter(|_| all.len() < MAX_FRAMES)
        {
            let function = frame.function.and_then(|name| Some(name.raw_name().ok()?.into()));
            let (file, line) = frame.location.map_or((None, None), |at| (at.file.map(Into::into), at.line));
            all.push(StackFrame { function, file, line, ..StackFrame::default() });
        }
        all
    }
}
