//! Loads a code object, which may be anyone's.

use crate::code::{Code, Symbol};
use crate::target::Target;
use object::elf::{EM_AMDGPU, PF_X, PT_LOAD, ProgramHeader64};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object as _, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget};
use std::collections::HashMap;

const MAX_SEGMENTS: usize = 16;
const MAX_SIZE: u64 = 1 << 38;

#[derive(Debug, PartialEq)]
pub enum LoadError {
    Malformed,
    OtherTarget,
    UndefinedSymbol(String),
}

impl From<object::Error> for LoadError {
    fn from(_: object::Error) -> Self {
        Self::Malformed
    }
}

impl std::fmt::Display for LoadError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Malformed => f.write_str("the code object is damaged"),
            Self::OtherTarget => f.write_str("the code object is for a GPU that is not emulated"),
            Self::UndefinedSymbol(name) => write!(f, "the code object needs {name}, which it does not define"),
        }
    }
}

impl std::error::Error for LoadError {}

pub struct Object<'a> {
    file: ElfFile64<'a, LE>,
    segments: Vec<&'a ProgramHeader64<LE>>,
    pub target: Target,
    /// In memory, in whole pages.
    pub size: u64,
}

impl<'a> Object<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, LoadError> {
        let file = ElfFile64::<LE>::parse(bytes)?;
        let header = file.elf_header();
        let target = Target::of_elf(header.e_flags(LE)).filter(|_| header.e_machine(LE) == EM_AMDGPU);
        let segments: Vec<_> = file.elf_program_headers().iter().filter(|it| it.p_type(LE) == PT_LOAD).collect();
        let end = segments.iter().map(|it| it.p_vaddr(LE).saturating_add(it.p_memsz(LE).max(it.p_filesz(LE)))).max();
        let end = end.filter(|end| (1..=MAX_SIZE).contains(end) && segments.len() <= MAX_SEGMENTS);
        let (target, size) = (target.ok_or(LoadError::OtherTarget)?, end.ok_or(LoadError::Malformed)?);
        Ok(Self { file, segments, target, size: size.next_multiple_of(4096) })
    }

    /// What it defines, if it is loaded at `base`.
    pub fn symbols(&self, base: u64) -> Result<HashMap<String, Symbol>, LoadError> {
        // Names can overlap, so a small file could have any amount of them.
        let (mut symbols, mut allowance) = (HashMap::new(), 4 * self.file.data().len());
        for symbol in self.file.dynamic_symbols().filter(|symbol| !symbol.is_undefined()) {
            let (name, address, size) = (symbol.name()?, base.wrapping_add(symbol.address()), symbol.size());
            allowance = allowance.checked_sub(name.len()).ok_or(LoadError::Malformed)?;
            symbols.insert(name.to_owned(), Symbol { address, size, is_kernel: name.ends_with(".kd") });
        }
        Ok(symbols)
    }

    /// There must be zeros from `base` on. `write` is given each other part, with its address.
    pub fn load(
        &self,
        base: u64,
        defined: &HashMap<String, u64>,
        mut write: impl FnMut(u64, &[u8]),
    ) -> Result<Code, LoadError> {
        let (mut start, mut words) = (base, Vec::new());
        for segment in &self.segments {
            let data = segment.data(LE, self.file.data()).map_err(|()| LoadError::Malformed)?;
            write(base + segment.p_vaddr(LE), data);
            if segment.p_flags(LE) & PF_X != 0 {
                start = base + segment.p_vaddr(LE);
                words = data.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
            }
        }
        // Their sections can overlap too.
        let relocations = self.file.dynamic_relocations().into_iter().flatten().take(self.file.data().len() / 8);
        for (offset, relocation) in relocations {
            let target = self.target_of(&relocation, base, defined)?.wrapping_add_signed(relocation.addend());
            (offset <= self.size - 8).then_some(()).ok_or(LoadError::Malformed)?;
            write(base + offset, &target.to_le_bytes());
        }
        Ok(Code::new(self.target, self.symbols(base)?, base..base + self.size, start, words))
    }

    fn target_of(
        &self,
        relocation: &object::Relocation,
        base: u64,
        defined: &HashMap<String, u64>,
    ) -> Result<u64, LoadError> {
        const ABS64: u32 = 3;
        const RELATIVE64: u32 = 13;
        match (relocation.flags(), relocation.target()) {
            (RelocationFlags::Elf { r_type: RELATIVE64 }, _) => Ok(base),
            (RelocationFlags::Elf { r_type: ABS64 }, RelocationTarget::Symbol(index)) => {
                let symbol = self.file.dynamic_symbol_table().ok_or(LoadError::Malformed)?.symbol_by_index(index)?;
                if !symbol.is_undefined() {
                    return Ok(base.wrapping_add(symbol.address()));
                }
                let name = symbol.name()?;
                defined.get(name).copied().ok_or_else(|| LoadError::UndefinedSymbol(name.into()))
            }
            _ => Err(LoadError::Malformed),
        }
    }
}
