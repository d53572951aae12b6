//! One AMDGPU code object: the kernels in its metadata note, and its variables.

use super::contents::{Contents, KernelArg};
use crate::trace::limits::MAX_NESTING;
use anyhow::{Context, Result, ensure};
use object::read::elf::{ElfFile64, SectionHeader};
use object::{Endianness, Object, ObjectSymbol, SymbolKind};
use serde::Deserialize;

const NT_AMDGPU_METADATA: u32 = 32;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.target")]
    target: Option<String>,
    #[serde(rename = "amdhsa.kernels", default)]
    kernels: Vec<Kernel>,
}

#[derive(Deserialize)]
struct Kernel {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".args", default)]
    args: Vec<Arg>,
}

#[derive(Deserialize)]
struct Arg {
    #[serde(rename = ".name")]
    name: Option<String>,
    #[serde(rename = ".offset")]
    offset: u32,
    #[serde(rename = ".size")]
    size: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
}

/// Adds the object's kernels and variables to `contents`, and returns its target.
pub fn read(bytes: &[u8], contents: &mut Contents) -> Result<Option<String>> {
    let elf = ElfFile64::<Endianness>::parse(bytes)?;
    let mut target = None;
    contents.is_compiled = true;
    // Sections and names can overlap, so a small file could have the same bytes read without end.
    let mut allowance = 4 * bytes.len();
    let mut charge = |len: usize| {
        allowance = allowance.checked_sub(len).context("the code object's notes or names overlap")?;
        anyhow::Ok(())
    };
    for section in elf.elf_section_table().iter() {
        // Objects that were linked from several have a note for each.
        for note in section.notes(elf.endian(), bytes)?.into_iter().flatten() {
            let note = note?;
            charge(12 + note.name_bytes().len() + note.desc().len())?;
            if note.name() == b"AMDGPU" && note.n_type(elf.endian()) == NT_AMDGPU_METADATA {
                let mut parser = rmp_serde::Deserializer::from_read_ref(note.desc());
                parser.set_max_depth(MAX_NESTING);
                let metadata = Metadata::deserialize(&mut parser)?;
                target = metadata.target;
                for kernel in metadata.kernels {
                    let args = contents.kernels.entry(kernel.name).or_insert_with(|| passed_by_host(kernel.args));
                    ensure!(args.iter().all(KernelArg::is_within_limits), "a kernel has more than 1 MiB of arguments");
                }
            }
        }
    }
    for symbol in elf.dynamic_symbols().filter(|symbol| symbol.kind() == SymbolKind::Data) {
        let name = symbol.name()?;
        charge(name.len())?;
        contents.variable_sizes.insert(name.into(), symbol.size());
    }
    Ok(target)
}

fn passed_by_host(args: Vec<Arg>) -> Vec<KernelArg> {
    let explicit = args.into_iter().filter(|arg| !arg.kind.starts_with("hidden_"));
    explicit.map(|Arg { name, offset, size, kind }| KernelArg { name, offset, size, kind }).collect()
}
