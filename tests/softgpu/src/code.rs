//! Loads a code object into device memory, and decodes its instructions as they are first run.

use crate::isa::{self, Instruction};
use crate::memory::{self, Devices, PAGE, backing::Backing, heap::Block, page_table};
use crate::settings::SETTINGS;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, OnceLock, RwLock};

/// The ELF machine flags of gfx1100 and gfx11-generic.
const TARGETS: [u32; 2] = [0x41, 0x54];
const CHUNK_WORDS: usize = 256;
/// Instructions that are decoded together, so that straight code needs no lookups.
const LOOKAHEAD: usize = 24;

pub enum LoadError {
    Malformed,
    OtherTarget,
    UndefinedSymbol,
    NoMemory,
}

impl From<object::Error> for LoadError {
    fn from(_: object::Error) -> Self {
        Self::Malformed
    }
}

pub struct Symbol {
    pub address: u64,
    pub size: u64,
    pub is_kernel: bool,
}

type Chunk = [OnceLock<Box<[Instruction]>>; CHUNK_WORDS];

pub struct Code {
    pub symbols: HashMap<String, Symbol>,
    /// The whole object in memory.
    pub extent: Range<u64>,
    pub device: usize,
    /// The address of the executable segment, and its contents.
    start: u64,
    words: Vec<u32>,
    decoded: Vec<OnceLock<Box<Chunk>>>,
}

static BY_START: RwLock<BTreeMap<u64, Arc<Code>>> = RwLock::new(BTreeMap::new());

impl Code {
    pub fn at(address: u64) -> Option<Arc<Self>> {
        let all = BY_START.read().unwrap();
        let (_, code) = all.range(..=address).next_back()?;
        (address - code.start < code.words.len() as u64 * 4).then(|| code.clone())
    }

    /// As [`Self::at`], for an address in any of its segments.
    pub fn around(address: u64) -> Option<Arc<Self>> {
        BY_START.read().unwrap().values().find(|code| code.extent.contains(&address)).cloned()
    }

    /// Some instructions from `address` on, whether or not they branch. None if the address is not in this code.
    #[inline]
    pub fn instructions(&self, address: u64) -> Option<&[Instruction]> {
        let index = (address.wrapping_sub(self.start) / 4) as usize;
        let mut words = self.words.get(index..).filter(|words| !words.is_empty())?;
        let chunk = self.decoded[index / CHUNK_WORDS].get_or_init(|| Box::new([const { OnceLock::new() }; _]));
        let next = || isa::decode(words).inspect(|instruction| words = &words[instruction.words.into()..]);
        let decoded = chunk[index % CHUNK_WORDS].get_or_init(|| std::iter::from_fn(next).take(LOOKAHEAD).collect());
        if decoded.is_empty() { self.stop_at(address, "unknown instruction") } else { Some(decoded) }
    }

    /// Ends the process, naming the instruction at `address` and the symbol that it follows.
    pub fn stop_at(&self, address: u64, problem: &str) -> ! {
        let text = isa::describe(&self.words[((address - self.start) / 4) as usize..]);
        let before = self.symbols.iter().filter(|(_, symbol)| (self.start..=address).contains(&symbol.address));
        let (name, start) = before
            .map(|(name, symbol)| (&**name, symbol.address))
            .max_by_key(|&(_, start)| start)
            .unwrap_or((".text", self.start));
        crate::stop(format!("{problem}: {text} at {name}+{:#x}", address - start))
    }

    fn check_decoder(&self) {
        match isa::cross_check(&self.words) {
            Ok(count) => eprintln!("softgpu: the decoder agrees with LLVM on {count} instructions"),
            Err(places) => {
                let texts: Vec<_> = places.into_iter().map(|index| isa::describe(&self.words[index..])).collect();
                crate::stop(format!("the decoder disagrees with LLVM on\n{}", texts.join("\n")))
            }
        }
    }

    pub fn kernel_name(&self, descriptor: u64) -> &str {
        let mut kernels = self.symbols.iter().filter(|(_, symbol)| symbol.is_kernel && symbol.address == descriptor);
        kernels.next().map_or("?", |(name, _)| name.trim_end_matches(".kd"))
    }
}

/// Code that is in device memory, until this is dropped.
pub struct Loaded {
    pub code: Arc<Code>,
    _memory: Block,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        BY_START.write().unwrap().remove(&self.code.start);
    }
}

impl Loaded {
    pub fn new(bytes: &[u8], device: usize, definitions: &HashMap<String, u64>) -> Result<Self, LoadError> {
        let file = ElfFile64::<LE>::parse(bytes)?;
        let header = file.elf_header();
        if header.e_machine(LE) != elf::EM_AMDGPU || !TARGETS.contains(&(header.e_flags(LE) & 0xff)) {
            return Err(LoadError::OtherTarget);
        }
        let segments = || file.elf_program_headers().iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let end = segments().map(|segment| segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE))).max();
        let size = end.and_then(|end| end.checked_next_multiple_of(PAGE)).ok_or(LoadError::Malformed)?;
        let backing = Backing::new(Some(device), size).ok_or(LoadError::NoMemory)?;
        let block = Block::new(backing, Devices::ALL).ok_or(LoadError::NoMemory)?;
        let base = block.address();

        let mut image = vec![0; size as usize];
        let (mut start, mut words) = (base, Vec::new());
        for segment in segments() {
            let data = segment.data(LE, bytes).map_err(|()| LoadError::Malformed)?;
            place(&mut image, segment.p_vaddr(LE), data)?;
            if segment.p_flags(LE) & elf::PF_X != 0 {
                start = base + segment.p_vaddr(LE);
                words = data.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
            }
        }
        relocate(&file, &mut image, base, definitions)?;
        let pinned = page_table::pin();
        memory::write(Devices::ALL, base, &image).expect("the block was just mapped");
        drop(pinned);

        let mut symbols = HashMap::new();
        for symbol in file.dynamic_symbols().filter(|symbol| !symbol.is_undefined()) {
            let (name, address, size) = (symbol.name()?, base.wrapping_add(symbol.address()), symbol.size());
            symbols.insert(name.to_owned(), Symbol { address, size, is_kernel: name.ends_with(".kd") });
        }
        let decoded = words.chunks(CHUNK_WORDS).map(|_| OnceLock::new()).collect();
        let code = Arc::new(Code { symbols, extent: base..base + size, device, start, words, decoded });
        if SETTINGS.check_decoder {
            code.check_decoder();
        }
        BY_START.write().unwrap().insert(start, code.clone());
        Ok(Self { code, _memory: block })
    }
}

fn place(image: &mut [u8], offset: u64, bytes: &[u8]) -> Result<(), LoadError> {
    let target = image.get_mut(offset as usize..).and_then(|rest| rest.get_mut(..bytes.len()));
    target.ok_or(LoadError::Malformed)?.copy_from_slice(bytes);
    Ok(())
}

fn relocate(
    file: &ElfFile64<LE>,
    image: &mut [u8],
    base: u64,
    defined: &HashMap<String, u64>,
) -> Result<(), LoadError> {
    const ABS64: u32 = 3;
    const RELATIVE64: u32 = 13;
    for (offset, relocation) in file.dynamic_relocations().into_iter().flatten() {
        let target = match (relocation.flags(), relocation.target()) {
            (RelocationFlags::Elf { r_type: RELATIVE64 }, _) => base,
            (RelocationFlags::Elf { r_type: ABS64 }, RelocationTarget::Symbol(index)) => {
                match file.dynamic_symbol_table().ok_or(LoadError::Malformed)?.symbol_by_index(index)? {
                    symbol if symbol.is_undefined() => {
                        *defined.get(symbol.name()?).ok_or(LoadError::UndefinedSymbol)?
                    }
                    symbol => base.wrapping_add(symbol.address()),
                }
            }
            (flags, _) => crate::stop(format!("unknown relocation {flags:?}")),
        };
        place(image, offset, &target.wrapping_add_signed(relocation.addend()).to_le_bytes())?;
    }
    Ok(())
}
