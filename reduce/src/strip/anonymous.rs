//! A copy of a trace that still replays, and holds no path, host name or command line: not in its code or data either.

use super::Stripper;
use super::places::Places;
use anyhow::Result;
use hiptape_formats::code::{runs_on, with_objects};
use hiptape_formats::rewrite::{Part, Rewriter};
use hiptape_formats::trace::{Code, Content, Data, Fact, Facts, Trace};
use object::elf::{SHF_ALLOC, SHF_EXECINSTR, SHT_NOBITS, SHT_NOTE, SHT_NULL, SHT_PROGBITS, SHT_STRTAB};
use object::read::elf::{ElfFile64, FileHeader, SectionHeader};
use object::{Endianness, Object, ObjectSymbol, SymbolKind};
use std::io::Write;

/// Stands for the name of each executable, which is the first word of its command line.
pub const PROGRAM: &str = "program";
const HIDDEN: &str = "(hidden)";
const PARTS: [Part; 6] = [Part::Sources, Part::Ranges, Part::Stacks, Part::Paths, Part::Command, Part::Host];

/// What the copy still holds, and what it had to lose.
#[derive(Default)]
pub struct Held {
    pub uploaded_bytes: u64,
    pub result_bytes: u64,
    pub code_objects: u64,
    pub code_bytes: u64,
    /// Code that was in no form in which paths can be found.
    pub dropped_code: u64,
}

pub fn is_library(caller: &str) -> bool {
    caller.rsplit('/').next().is_some_and(|name| name.ends_with(".so") || name.contains(".so."))
}

pub fn write(trace: &Trace, out: impl Write, places: &Places) -> Result<Held> {
    let stripper = Stripper { trace, parts: &PARTS.into() };
    let (mut facts, mut held, mut blobs) = (stripper.facts(), Held::default(), trace.blobs());
    hide_names(&mut facts, &trace.facts, places);
    let codes = std::mem::take(&mut facts.codes);
    let mut rewriter = Rewriter::new(trace, out, &stripper.header(), &facts)?;
    let devices: Vec<_> = facts.processes.iter().flat_map(|it| &it.devices).map(|it| it.target.as_str()).collect();
    let fits = |target: &str| devices.iter().any(|device| runs_on(target, device));
    for (id, mut code) in codes {
        // Where no target fits, that is the failure.
        if code.targets.iter().any(|target| target.starts_with("gfx") && fits(target)) {
            code.targets.retain(|target| target.starts_with("gfx") && fits(target));
        }
        let is_wanted = |target: &str| code.targets.iter().any(|kept| target.ends_with(kept));
        let edit = |target: Option<&str>, object: &[u8]| {
            target.is_none_or(is_wanted).then(|| without_places(object, places).ok())?
        };
        let image = blobs.code(&code).ok().and_then(|image| with_objects(&image, edit).ok()).unwrap_or_default();
        held.dropped_code += u64::from(image.is_empty() && !code.blobs.is_empty());
        held.code_objects += u64::from(!image.is_empty());
        held.code_bytes += image.len() as u64;
        let size = if image.is_empty() { code.size } else { image.len() as u64 };
        let code = Code { size, blobs: rewriter.store(&image)?, ..code };
        rewriter.fact(Fact::Code { id, code });
    }
    trace.for_each_call(|call| {
        let (mut draft, mut damage) = (stripper.call(call), Ok(()));
        draft.edit_blocks(|block, out| {
            let mut content = block.content;
            let mut bytes = match (content, content.data().map(|data| blobs.read(data))) {
                (Content::Pointee(bytes) | Content::KernelArgs(bytes), _) => bytes.to_vec(),
                (_, Some(Ok(bytes))) => bytes,
                (_, Some(Err(error))) => return damage = Err(error),
                _ => return out.push(block.address, content),
            };
            let has_changed = places.blank_in_data(&mut bytes);
            match content {
                Content::Upload(data) => held.uploaded_bytes += data.len,
                _ => held.result_bytes += content.data().map_or(0, |data| data.len),
            }
            match &mut content {
                _ if !has_changed => {}
                Content::Pointee(old) | Content::KernelArgs(old) => *old = &bytes,
                other => other.data_mut().into_iter().for_each(|data| *data = Data::inline(&bytes)),
            }
            out.push(block.address, content);
        });
        damage?;
        rewriter.copy(draft.view()).map(drop)
    })?;
    rewriter.finish()?;
    Ok(held)
}

/// What `strip` leaves of them.
fn hide_names(facts: &mut Facts, old: &Facts, places: &Places) {
    for (process, old) in facts.processes.iter_mut().zip(&old.processes) {
        for (value, old) in process.environment.values_mut().zip(old.environment.values()) {
            *value = if places.are_in(old) { HIDDEN.into() } else { old.clone() };
        }
        process.libraries.iter_mut().zip(&old.libraries).for_each(|((_, path), (_, old))| *path = file_or_program(old));
    }
    facts.threads.iter_mut().for_each(|thread| thread.name.clear());
    facts.callers = old.callers.iter().map(|path| file_or_program(path)).collect();
    (facts.gaps.iter_mut().chain(&mut facts.caveats)).for_each(|reason| *reason = places.hidden_in(reason));
}

fn file_or_program(path: &str) -> String {
    if is_library(path) { path.rsplit('/').next().unwrap_or_default() } else { PROGRAM }.into()
}

/// A code object of the same layout, without its debug information, and with blanks for the paths among its strings.
fn without_places(object: &[u8], places: &Places) -> Result<Vec<u8>> {
    let (elf, mut copy) = (ElfFile64::<Endianness>::parse(object)?, object.to_vec());
    let (endian, offset_of) = (elf.endian(), |part: &[u8]| part.as_ptr() as usize - object.as_ptr() as usize);
    let table = elf.elf_header().e_shoff(endian) as usize;
    for (index, section) in elf.elf_section_table().iter().enumerate() {
        let (kind, flags) = (section.sh_type(endian), section.sh_flags(endian));
        let data = section.data(endian, object)?;
        if data.is_empty() || [SHT_NULL, SHT_NOBITS].contains(&kind) || flags & u64::from(SHF_EXECINSTR) != 0 {
            continue;
        }
        let bytes = &mut copy[offset_of(data)..][..data.len()];
        match kind {
            SHT_PROGBITS if flags & u64::from(SHF_ALLOC) == 0 => {
                bytes.fill(0);
                // Its header's flags and size, so that no reader takes the zeros for tables.
                let header = &mut copy[table + index * size_of_val(section)..];
                [8..16, 32..40].into_iter().for_each(|field| header[field].fill(0));
            }
            SHT_PROGBITS => places.blank_in_strings(bytes),
            // A note can hold the formats of `printf`.
            SHT_NOTE => _ = places.blank_in_data(bytes),
            SHT_STRTAB if flags & u64::from(SHF_ALLOC) == 0 => _ = places.blank_in_data(bytes),
            _ => {}
        }
    }
    for symbol in elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::File) {
        let name = symbol.name_bytes()?;
        copy[offset_of(name)..][..name.len()].fill(b'_');
    }
    Ok(copy)
}
