//! Records each run of a program's allocator inside MIOpen, so that the HIP calls in it are known as the program's.

use super::objects::{Callbacks, objects};
use crate::thread::with_thread;
use hiptape_formats::api::{Function, Purpose};
use hiptape_formats::bytes::{from_words, word};
use hiptape_state::Maker;

/// The arguments to pass instead, if the call gives MIOpen an allocator.
pub fn wrap_allocator(function: &Function, args: &[u8]) -> Option<Vec<u8>> {
    function.is(Purpose::SetsAllocator).then_some(())?;
    let own: Callbacks = [8, 16, 24].map(|offset| word(&args[offset..]));
    // MIOpen frees a buffer with the callbacks that made it, at any later time.
    let context = *objects().allocators.entry(own).or_insert_with(|| Box::leak(Box::new(own)));
    let unless_null = |own: u64, ours: *const ()| if own == 0 { 0 } else { ours as u64 };
    let wrappers = [unless_null(own[0], allocate as *const ()), unless_null(own[1], deallocate as *const ())];
    Some(from_words(&[word(args), wrappers[0], wrappers[1], context.as_ptr() as u64]))
}

extern "C-unwind" fn allocate(own: &Callbacks, size: u64) -> u64 {
    run("miopenAllocator", own[0], own[2], size, 8)
}

extern "C-unwind" fn deallocate(own: &Callbacks, memory: u64) {
    run("miopenDeallocator", own[1], own[2], memory, 0);
}

fn run(name: &str, callback: u64, context: u64, argument: u64, result_size: usize) -> u64 {
    let entered = with_thread(|thread| {
        let caller = thread.callers.find(callback, &mut thread.outbox.sender);
        thread.enter_callback(name, caller, argument)
    });
    let mut exit = entered.map(|maker| Exit { result: Vec::new(), maker });
    // SAFETY: both callbacks take the context and one word. The deallocator's result is not used.
    let result =
        unsafe { std::mem::transmute::<u64, extern "C-unwind" fn(u64, u64) -> u64>(callback)(context, argument) };
    exit.iter_mut().for_each(|exit| exit.result.extend(&result.to_le_bytes()[..result_size]));
    result
}

struct Exit {
    /// It stays empty if the callback throws, as a framework's does when memory runs out.
    result: Vec<u8>,
    maker: Maker,
}

impl Drop for Exit {
    fn drop(&mut self) {
        with_thread(|thread| {
            thread.outbox.leave(thread.outbox.clock.ticks(), &self.result);
            thread.maker = self.maker;
        });
    }
}
