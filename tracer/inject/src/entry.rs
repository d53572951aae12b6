//! Passes a call on to the real function, and records all that the model says of it.

use crate::call::OpenCall;
use crate::checkpoint::bypass;
use crate::checkpoint::visit::Visit;
use crate::device::handlers;
use crate::hook::Hook;
use crate::thread::shielded;
use crate::window;
use hiptape_formats::api::abi::{Registers, invoke};

/// # Safety
/// As for [`record_in_full`].
pub unsafe extern "C-unwind" fn receive(
    hook: &'static Hook,
    registers: &mut Registers,
    return_address: u64,
    stack: *mut u64,
) {
    let visit = window::steered().and_then(|steered| Visit::begin(steered, hook, registers.args[0]));
    let stack_words = hook.convention.stack_words;
    // SAFETY: the caller vouches for the arguments, and a call that is skipped is passed on as it came.
    unsafe {
        match &visit {
            Some(visit) if visit.skips(registers, std::slice::from_raw_parts(stack, stack_words)) => {
                invoke(hook.original, registers, stack, stack_words)
            }
            Some(_) if window::is_outside() => {
                record_in_full(hook, registers, return_address, stack);
                bypass::forget_launches();
            }
            _ => record_in_full(hook, registers, return_address, stack),
        }
    }
    visit.into_iter().for_each(|visit| visit.end(registers.results[0]));
}

/// # Safety
/// The arguments must be those of a call of the hook's function.
pub unsafe extern "C-unwind" fn record_in_full(
    hook: &'static Hook,
    registers: &mut Registers,
    return_address: u64,
    stack: *mut u64,
) {
    // SAFETY: these are the function's arguments on its caller's stack, which the ABI lets a callee change.
    let stack = unsafe { std::slice::from_raw_parts_mut(stack, hook.convention.stack_words) };
    let mut call = OpenCall::enter(hook, registers, stack, return_address);
    if let Some(activity) = hook.copy.activity.filter(|_| hook.registers_profiler) {
        registers.args[0] = activity.register(registers.args[0]);
    }
    if hook.function.traits.registers && hook.copy.activity.is_some() {
        // A library that is being closed takes its kernels' names with it.
        shielded(handlers::catch_up);
    }
    let timed = call.as_mut().and_then(|call| call.timed.take()).inspect(|timed| timed.before());
    call.iter().flat_map(|call| &call.staging).for_each(|staging| staging.begin());
    // SAFETY: this is the program's own call, passed on. If it throws, dropping `call` records that.
    unsafe { invoke(hook.original, registers, stack.as_ptr(), stack.len()) };
    if let Some(timed) = timed {
        timed.after(hook, registers);
    }
    if let Some(mut call) = call {
        call.finish_staging(registers);
        call.leave(registers);
    }
}
