//! Keeps a stream's object until HIP has reported the stream's work.
//!
//! HIP marks a command complete and then reports it, reading its stream without holding it. Meanwhile the stream can go:
//! by the program's call, with a reset, a graph or a thread, or inside another thread's wait. Only its destructor is
//! common to these, so that is hooked.

use super::handlers::{Destructor, delete_after_reports};
use crate::loaded::Object;
use crate::patch::Patcher;
use anyhow::{Context, Result};
use std::arch::naked_asm;

/// `hip::Stream`, as C++ names its type at run time.
const TYPE_NAME: &[u8] = b"N3hip6StreamE\0";
/// Nothing gives the destructor's size, but it makes a call, so it is no shorter.
const DESTRUCTOR_SIZE: u64 = 16;

pub fn hook_destructor(hip: &Object, patcher: &mut Patcher) -> Result<()> {
    let destructor = find_destructor(hip).context("its streams are not recognised")?;
    patcher.add(&(destructor..destructor + DESTRUCTOR_SIZE), entry as *const () as u64, patcher.next_trampoline())
}

/// By the C++ ABI, a type's description has its name in the second word. Its table of virtual functions starts with
/// 0, that description, the destructor, and the destructor that also frees the object.
fn find_destructor(hip: &Object) -> Option<u64> {
    let (words, constants) = (hip.relocated_constants(), hip.constants());
    let is_code = |address: &u64| hip.code().any(|code| code.contains(address));
    let is_name = |&word: &u64| {
        let is_constant = constants.contains(&word) && word + TYPE_NAME.len() as u64 <= constants.end;
        // SAFETY: those pages are mapped.
        is_constant
            && !is_code(&word)
            && unsafe { std::slice::from_raw_parts(word as *const u8, TYPE_NAME.len()) } == TYPE_NAME
    };
    let description = std::ptr::from_ref(&words[words.iter().position(is_name)?.checked_sub(1)?]) as u64;
    let table = words.windows(4).find(|table| table[..2] == [0, description] && table[2..].iter().all(is_code))?;
    Some(table[3])
}

/// Takes the trampoline in r11.
#[unsafe(naked)]
unsafe extern "C-unwind" fn entry() {
    extern "C-unwind" fn on_delete(stream: usize, destructor: Destructor) {
        delete_after_reports(destructor, stream);
    }
    naked_asm!("endbr64", "mov rsi, r11", "jmp {on_delete}", on_delete = sym on_delete)
}
