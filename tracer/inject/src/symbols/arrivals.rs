//! Takes code objects as HIP hands them to the HSA runtime. By then each is a plain ELF file, whatever held it before:
//! a kpack archive, SPIR-V, or a container that is newer than we are.

use crate::loaded::Object;
use crate::patch::{Patcher, keep};
use crate::thread::{is_shielded, shielded};
use hiptape_formats::code::Contents;
use std::arch::naked_asm;
use std::cell::Cell;
use std::mem::{ManuallyDrop, transmute};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

pub struct Arrival {
    pub bytes: Vec<u8>,
    pub contents: Contents,
}

thread_local! {
    /// It has no destructor, so that it still works while the thread is ending.
    static HEARD: Cell<Option<ManuallyDrop<Vec<Arc<Arrival>>>>> = const { Cell::new(None) };
}

/// HIP loads all code that has managed variables at the first launch, whichever kernel that is for.
static MANAGED: Mutex<Vec<Arc<Arrival>>> = Mutex::new(Vec::new());
static EXPECTS_MANAGED: AtomicBool = AtomicBool::new(false);

/// Keeps what this thread loads, until [`heard`].
pub fn listen() {
    heard();
    HEARD.set(Some(ManuallyDrop::default()));
}

pub fn heard() -> Vec<Arc<Arrival>> {
    HEARD.take().map(ManuallyDrop::into_inner).unwrap_or_default()
}

pub fn expect_managed() {
    EXPECTS_MANAGED.store(true, Relaxed);
}

/// The code with managed variables that defines all these names, unless there are several.
pub fn managed_with<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Option<Arc<Arrival>> {
    let all = MANAGED.lock().unwrap_or_else(PoisonError::into_inner);
    let mut fitting = all.iter().filter(|arrival| names.clone().all(|name| arrival.contents.defines(name)));
    fitting.next().filter(|_| fitting.next().is_none()).cloned()
}

type CreateReader = extern "C-unwind" fn(*const u8, usize, usize) -> u32;

/// HIP has the runtime read a file only where the program named that file, and then we have read it too.
pub fn hook_reader(runtime: &Object, patcher: &mut Patcher) -> Option<()> {
    let function = runtime.export("hsa_code_object_reader_create_from_memory")?;
    // SAFETY: the trampoline has the signature in HSA's header.
    let original = keep(unsafe { transmute::<u64, CreateReader>(patcher.next_trampoline()) });
    patcher.add(&function.code, entry as *const () as u64, std::ptr::from_ref(original) as u64).ok()
}

/// Takes the original function's place in r11.
#[unsafe(naked)]
unsafe extern "C-unwind" fn entry() {
    naked_asm!("endbr64", "mov rcx, r11", "jmp {on_create}", on_create = sym on_create)
}

extern "C-unwind" fn on_create(start: *const u8, size: usize, reader: usize, original: &CreateReader) -> u32 {
    let status = original(start, size, reader);
    if status == 0 {
        // SAFETY: the runtime has taken these bytes as a code object.
        let take = || take(unsafe { std::slice::from_raw_parts(start, size) });
        if is_shielded() { take() } else { _ = shielded(take) }
    }
    status
}

/// HIP holds locks of its own here, so this must not wait for [`crate::process::shared`].
fn take(bytes: &[u8]) {
    let mut heard = HEARD.take();
    let contents = (heard.is_some() || EXPECTS_MANAGED.load(Relaxed)).then(|| Contents::parse(bytes).ok()).flatten();
    let is_hips_own = |contents: &Contents| contents.kernels.keys().any(|name| name.starts_with("__amd_rocclr_"));
    let is_wanted = |contents: &Contents| contents.has_managed_variables() || heard.is_some() && !is_hips_own(contents);
    if let Some(contents) = contents.filter(is_wanted) {
        let arrival = Arc::new(Arrival { bytes: bytes.into(), contents });
        let mut managed = MANAGED.lock().unwrap_or_else(PoisonError::into_inner);
        if arrival.contents.has_managed_variables() && managed.iter().all(|known| known.bytes != bytes) {
            managed.push(arrival.clone());
        }
        heard.iter_mut().for_each(|heard| heard.push(arrival.clone()));
    }
    HEARD.set(heard);
}
