//! Reads the calling thread's CPython frames, without the GIL. They stand still, since the thread is here, and each
//! keeps its code object alive.

use super::code::{self, LineTable, read};
use crate::loaded::for_each_object;
use hiptape_formats::trace::StackFrame;
use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

/// A framework can put a hundred frames of its own inside the program's.
const MAX_FRAMES: usize = 256;
/// In a type object.
const INSTANCE_SIZE: u64 = 32;
const DESTRUCTOR: u64 = 48;
/// From this value on, a frame's owner is the interpreter, and it runs none of the program's code.
const FIRST_INTERNAL_OWNER: u8 = 3;

/// Offsets in one version's structs, as its headers give them.
#[derive(Clone, Copy)]
struct Layout {
    /// From the thread's state to its innermost frame.
    to_frame: &'static [u64],
    previous: u64,
    code: u64,
    /// An index before 3.11, and then a pointer.
    instruction: u64,
    owner: Option<u64>,
    code_object: code::Layout,
}

impl Layout {
    fn of(minor: u32) -> Option<Self> {
        let old = |instruction, lines| Self {
            to_frame: &[24],
            previous: 24,
            code: 32,
            instruction,
            owner: None,
            code_object: code::Layout { size: 176, first_line: 40, file: 104, name: 112, table: 120, ascii: 48, lines },
        };
        let new = |to_frame, owner, size| {
            let lines = LineTable::Locations { first_traceable: size - 16 };
            let code_object = code::Layout { size, first_line: 68, file: 112, name: 120, table: 136, ascii: 40, lines };
            Self { to_frame, previous: 8, code: 0, instruction: 56, owner, code_object }
        };
        Some(match minor {
            9 => old(104, LineTable::Steps),
            10 => old(96, LineTable::Ranges),
            11 => {
                let like = new(&[56, 8], None, 184);
                let code_object = code::Layout { first_line: 72, ascii: 48, ..like.code_object };
                Self { previous: 48, code: 32, code_object, ..like }
            }
            12 => new(&[56, 0], Some(70), 192),
            13 => new(&[72], Some(70), 200),
            14 => new(&[72], Some(74), 208),
            _ => return None,
        })
    }
}

/// Where one frame is. Equal positions are on the same line of the same function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    code: u64,
    /// The low half says which instruction. The high half tells code objects apart that have had this address.
    detail: u64,
}

pub struct Interpreter {
    layout: Layout,
    code_type: u64,
    thread_state: extern "C" fn() -> u64,
    is_initialized: extern "C" fn() -> c_int,
}

impl Interpreter {
    /// The process's, if it has one. The error says why its frames cannot be read.
    pub fn find() -> Result<Option<Self>, String> {
        const NAMES: [&str; 4] = ["Py_GetVersion", "PyCode_Type", "PyGILState_GetThisThreadState", "Py_IsInitialized"];
        let (mut addresses, mut found) = ([None; 4], None);
        for_each_object(|object| {
            for (address, name) in addresses.iter_mut().zip(NAMES).filter(|(address, _)| address.is_none()) {
                *address = object.address_of(name);
            }
            if let (None, [Some(a), Some(b), Some(c), Some(d)]) = (&found, addresses) {
                // SAFETY: these are those symbols, and the loader's lock keeps our other threads out.
                found = Some(unsafe { Self::new([a, b, c, d]) });
            }
        });
        found.transpose()
    }

    unsafe fn new([version, code_type, thread_state, is_initialized]: [u64; 4]) -> Result<Self, String> {
        // SAFETY: each function has this signature in every version, and may be called at any time, without the GIL.
        unsafe {
            let text = CStr::from_ptr(transmute::<u64, extern "C" fn() -> *const c_char>(version)()).to_string_lossy();
            let version = text.split(' ').next().unwrap_or_default();
            let kind = if text.contains("free-threading") { "free-threaded " } else { "" };
            // The structs still change between alphas and betas.
            let is_usual = kind.is_empty() && !version.contains(['a', 'b']);
            let minor = version.strip_prefix("3.").and_then(|rest| rest.split('.').next()?.parse().ok());
            let layout = minor.filter(|_| is_usual).and_then(Layout::of);
            let layout = layout.filter(|layout| read::<u64>(code_type + INSTANCE_SIZE) == layout.code_object.size);
            let layout = layout.ok_or_else(|| {
                format!(
                    "calls from {kind}Python {version} have no Python lines: hiptape reads the frames of CPython 3.9 \
                     to 3.14, in its usual build with the GIL"
                )
            })?;
            let interpreter = Self {
                layout,
                code_type,
                thread_state: transmute::<u64, extern "C" fn() -> u64>(thread_state),
                is_initialized: transmute::<u64, extern "C" fn() -> c_int>(is_initialized),
            };
            interpreter.watch_code_objects();
            Ok(interpreter)
        }
    }

    /// This thread's frames, from the innermost on.
    pub fn walk(&self, positions: &mut Vec<Position>) {
        let Layout { previous, code, instruction, owner, code_object, .. } = self.layout;
        let has_pointers = matches!(code_object.lines, LineTable::Locations { .. });
        positions.clear();
        let mut frame = self.innermost_frame().unwrap_or(0);
        while frame != 0 && positions.len() < MAX_FRAMES {
            // SAFETY: the frame is one of this thread's.
            unsafe {
                if owner.is_none_or(|owner| read::<u8>(frame + owner) < FIRST_INTERNAL_OWNER) {
                    // 3.14 keeps flags in the low bits.
                    let code = read::<u64>(frame + code) & !3;
                    let start = if has_pointers { code + code_object.size } else { 0 };
                    let at = read::<u32>(frame + instruction).wrapping_sub(start as u32);
                    let detail = u64::from(frees_near(code).load(Relaxed)) << 32 | u64::from(at);
                    positions.push(Position { code, detail });
                }
                frame = read(frame + previous);
            }
        }
    }

    /// As Python ends, it frees the states of daemon threads under them, though not their frames. So what was read from
    /// a state is followed only if Python is still running afterwards.
    fn innermost_frame(&self) -> Option<u64> {
        let still_running = |address: u64| (address != 0 && (self.is_initialized)() != 0).then_some(address);
        let state = still_running(IS_RUNNING.load(Relaxed).then(|| (self.thread_state)())?)?;
        // SAFETY: each struct was alive a moment ago, and freed ones stay in the heap.
        self.layout.to_frame.iter().try_fold(state, |address, offset| still_running(unsafe { read(address + offset) }))
    }

    /// `position` must be from the last walk. `None` for a frame that Python's own tracebacks leave out.
    pub fn describe(&self, Position { code, detail }: Position) -> Option<StackFrame> {
        const TYPE: u64 = 8;
        // SAFETY: the frame holds a reference to this object.
        unsafe {
            (code != 0 && read::<u64>(code + TYPE) == self.code_type).then_some(())?;
            self.layout.code_object.describe(code, detail as i32)
        }
    }

    /// A freed code object's address is soon another's, so each free is counted.
    unsafe fn watch_code_objects(&self) {
        static WATCHED_TYPE: AtomicU64 = AtomicU64::new(0);
        IS_INITIALIZED.store(self.is_initialized as usize as u64, Relaxed);
        IS_RUNNING.store((self.is_initialized)() != 0, Relaxed);
        // SAFETY: a type object is writable, since it counts its references.
        let destructor = unsafe { AtomicU64::from_ptr((self.code_type + DESTRUCTOR) as *mut u64) };
        let present = destructor.load(Relaxed);
        // The library can have been loaded again, in the same place.
        if WATCHED_TYPE.swap(self.code_type, Relaxed) != self.code_type || present == FREE_CODE.load(Relaxed) {
            FREE_CODE.store(present, Release);
            destructor.store(free_code as *const () as u64, Release);
        }
    }
}

static FREE_CODE: AtomicU64 = AtomicU64::new(0);
static IS_INITIALIZED: AtomicU64 = AtomicU64::new(0);
/// Once Python has ended, its library may be closed, and then none of its functions can be asked.
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

/// Counts the code objects that were freed at this address, and at the others that share its counter.
#[inline(always)]
fn frees_near(code: u64) -> &'static AtomicU32 {
    static COUNTS: [AtomicU32; 1 << 16] = [const { AtomicU32::new(0) }; _];
    &COUNTS[(code >> 6) as usize % COUNTS.len()]
}

extern "C-unwind" fn free_code(code: u64) {
    frees_near(code).fetch_add(1, Relaxed);
    // SAFETY: both were stored before this became the destructor.
    unsafe {
        let original = transmute::<u64, extern "C-unwind" fn(u64)>(FREE_CODE.load(Acquire));
        IS_RUNNING.store(transmute::<u64, extern "C" fn() -> c_int>(IS_INITIALIZED.load(Relaxed))() != 0, Relaxed);
        original(code);
    }
}
