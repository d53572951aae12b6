//! LLVM's disassembler, through the comgr library that HIP has loaded anyway.

use hiptape_emulator::Target;
use libloading::Library;
use std::ffi::{CStr, CString, c_char};
use std::sync::{Mutex, OnceLock};

/// What comgr's callbacks work on.
struct Job<'a> {
    bytes: &'a [u8],
    text: String,
}

type ReadBytes = extern "C" fn(u64, *mut u8, u64, &mut Job) -> u64;
type Print = extern "C" fn(*const c_char, &mut Job);
type PrintAddress = extern "C" fn(u64, &mut Job);
type Create = extern "C" fn(*const c_char, ReadBytes, Print, PrintAddress, &mut u64) -> u32;
type Disassemble = extern "C" fn(u64, u64, &mut Job, &mut u64) -> u32;

extern "C" fn read_bytes(from: u64, to: *mut u8, size: u64, job: &mut Job) -> u64 {
    let rest = job.bytes.get(from as usize..).unwrap_or_default();
    let count = rest.len().min(size as usize);
    // SAFETY: comgr has room for `size` bytes.
    unsafe { to.copy_from(rest.as_ptr(), count) };
    count as u64
}

extern "C" fn print(text: *const c_char, job: &mut Job) {
    // SAFETY: comgr passes a C string.
    job.text = unsafe { CStr::from_ptr(text) }.to_string_lossy().trim().to_owned();
}

extern "C" fn print_address(_: u64, _: &mut Job) {}

fn open(target: Target) -> Option<Mutex<(Disassemble, u64)>> {
    // SAFETY: comgr may be loaded at any time and is never unloaded, and the types are those of its header.
    let (create, disassemble) = unsafe {
        let library = Library::new("libamd_comgr.so.3").or_else(|_| Library::new("libamd_comgr.so.2")).ok()?;
        let library = Box::leak(Box::new(library));
        let create = library.get::<Create>(b"amd_comgr_create_disassembly_info").ok()?;
        (*create, *library.get::<Disassemble>(b"amd_comgr_disassemble_instruction").ok()?)
    };
    let mut handle = 0;
    let name = CString::new(format!("amdgcn-amd-amdhsa--{}", target.name())).ok()?;
    let status = create(name.as_ptr(), read_bytes, print, print_address, &mut handle);
    (status == 0).then(|| Mutex::new((disassemble, handle)))
}

/// The text of the first instruction, and its length in words.
pub fn disassemble(target: Target, words: &[u32]) -> Option<(String, usize)> {
    type Disassembler = Mutex<(Disassemble, u64)>;
    static COMGR: [OnceLock<Option<Disassembler>>; 3] = [const { OnceLock::new() }; _];
    let bytes: Vec<u8> = words.iter().take(4).flat_map(|word| word.to_le_bytes()).collect();
    let (mut job, mut size) = (Job { bytes: &bytes, text: String::new() }, 0);
    let comgr = COMGR[target as usize].get_or_init(|| open(target));
    let comgr = comgr.as_ref().unwrap_or_else(|| crate::stop("cannot load libamd_comgr")).lock().unwrap();
    (comgr.0(comgr.1, 0, &mut job, &mut size) == 0).then_some((job.text, size as usize / 4))
}
