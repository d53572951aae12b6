//! One AMDGPU code object: the kernels in its metadata note, and its variables.

use super::contents::{Contents, KernelArg, is_the_compilers};
use crate::trace::limits::MAX_NESTING;
use anyhow::{Context, Result, ensure};
use object::read::elf::{ElfFile64, SectionHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, SymbolKind};
use serde::Deserialize;
use std::collections::HashMap;

const NT_AMDGPU_METADATA: u32 = 32;
const TOO_LARGE: &str = "a kernel has more than 1 MiB of arguments";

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
    #[serde(rename = ".max_flat_workgroup_size")]
    max_threads: Option<u64>,
    #[serde(rename = ".group_segment_fixed_size", default)]
    shared_bytes: u64,
    #[serde(rename = ".uses_dynamic_stack", default)]
    has_dynamic_stack: bool,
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
    #[serde(rename = ".actual_access")]
    access: Option<String>,
}

/// What the compiler says of a kernel, beside where its arguments lie.
#[derive(Clone, Debug, Default)]
pub struct KernelNotes {
    /// In a workgroup, as `__launch_bounds__` sets it.
    pub max_threads: Option<u64>,
    /// What it declares itself, to which a launch can add.
    pub shared_bytes: u64,
    /// The offsets of the pointers through which the compiler found that it only reads, and only writes.
    pub read_only: Vec<u32>,
    pub write_only: Vec<u32>,
    /// The compiler could not size its stack, as with virtual methods, pointers to functions and recursion.
    pub may_call_pointers: bool,
}

/// Sections and names can overlap, so a small file could have the same bytes read without end.
struct Allowance(usize);

impl Allowance {
    fn charge(&mut self, len: usize) -> Result<()> {
        self.0 = self.0.checked_sub(len).context("the code object's notes or names overlap")?;
        Ok(())
    }
}

/// Objects that were linked from several have a note for each.
fn metadata(elf: &ElfFile64, allowance: &mut Allowance) -> Result<Vec<Metadata>> {
    let mut all = Vec::new();
    for section in elf.elf_section_table().iter() {
        for note in section.notes(elf.endian(), elf.data())?.into_iter().flatten() {
            let note = note?;
            allowance.charge(12 + note.name_bytes().len() + note.desc().len())?;
            if note.name() == b"AMDGPU" && note.n_type(elf.endian()) == NT_AMDGPU_METADATA {
                let mut parser = rmp_serde::Deserializer::from_read_ref(note.desc());
                parser.set_max_depth(MAX_NESTING);
                all.push(Metadata::deserialize(&mut parser)?);
            }
        }
    }
    Ok(all)
}

/// Adds the object's kernels and variables to `contents`, and returns its target.
pub fn read(bytes: &[u8], contents: &mut Contents) -> Result<Option<String>> {
    let (elf, mut allowance) = (ElfFile64::<Endianness>::parse(bytes)?, Allowance(4 * bytes.len()));
    let mut target = None;
    contents.is_compiled = true;
    for metadata in metadata(&elf, &mut allowance)? {
        target = metadata.target;
        for kernel in metadata.kernels {
            if kernel.args.iter().any(|arg| arg.kind == "hidden_heap_v1") {
                contents.heap_users.insert(kernel.name.clone());
            }
            let args = contents.kernels.entry(kernel.name).or_insert_with(|| arguments(kernel.args, false));
            ensure!(args.iter().all(KernelArg::is_within_limits), TOO_LARGE);
        }
    }
    for symbol in elf.dynamic_symbols().filter(|symbol| symbol.kind() == SymbolKind::Data) {
        let name = symbol.name()?;
        allowance.charge(name.len())?;
        contents.variable_sizes.insert(name.into(), symbol.size());
    }
    for symbol in elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.size() > 0) {
        let section = symbol.section_index().and_then(|index| elf.section_by_index(index).ok());
        // Constants that hold addresses are writable too, until they are relocated.
        if section.is_some_and(|section| matches!(section.name(), Ok(".data" | ".bss"))) {
            let name = symbol.name()?;
            allowance.charge(name.len())?;
            contents.writable.extend((!is_the_compilers(name)).then(|| name.into()));
        }
    }
    Ok(target)
}

/// What the runtime adds to the arguments of each of an object's kernels.
pub fn hidden_arguments(bytes: &[u8]) -> Result<HashMap<String, Vec<KernelArg>>> {
    let notes = metadata(&ElfFile64::<Endianness>::parse(bytes)?, &mut Allowance(4 * bytes.len()))?;
    let kernels = notes.into_iter().flat_map(|metadata| metadata.kernels);
    let all: HashMap<_, _> = kernels.map(|kernel| (kernel.name, arguments(kernel.args, true))).collect();
    ensure!(all.values().flatten().all(KernelArg::is_within_limits), TOO_LARGE);
    Ok(all)
}

/// For each of an object's kernels.
pub fn kernel_notes(bytes: &[u8]) -> Result<HashMap<String, KernelNotes>> {
    let notes = metadata(&ElfFile64::<Endianness>::parse(bytes)?, &mut Allowance(4 * bytes.len()))?;
    let of = |Kernel { name, args, max_threads, shared_bytes, has_dynamic_stack: may_call_pointers }| {
        let with =
            |access| args.iter().filter(|arg| arg.access.as_deref() == Some(access)).map(|arg| arg.offset).collect();
        let (read_only, write_only) = (with("read_only"), with("write_only"));
        (name, KernelNotes { max_threads, shared_bytes, read_only, write_only, may_call_pointers })
    };
    Ok(notes.into_iter().flat_map(|metadata| metadata.kernels).map(of).collect())
}

fn arguments(args: Vec<Arg>, are_hidden: bool) -> Vec<KernelArg> {
    let wanted = args.into_iter().filter(|arg| arg.kind.starts_with("hidden_") == are_hidden);
    wanted.map(|Arg { name, offset, size, kind, .. }| KernelArg { name, offset, size, kind }).collect()
}
