//! Takes the native stack of a call. Only addresses leave the program: the collector finds their names.

use crate::live::Live;
use crate::loaded::{GENERATION, for_each_object};
use hiptape_channel::{LoadedFile, Notice, Sender};
use hiptape_formats::api::{Action, Function, Model};
use rustc_hash::FxHashMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;

const MAX_FRAMES: usize = 64;
/// A thread that has met this many stacks starts afresh, which keeps its memory flat.
const SLOTS: usize = 1 << 14;

/// The stacks that a thread has described to the collector.
#[derive(Default)]
pub struct SentStacks {
    slots: FxHashMap<Vec<u64>, u32>,
    generation: u64,
}

/// Whether `--stacks` covers this call.
pub fn is_wanted(function: &Function, args: &[u8], live: &Live) -> bool {
    use Action::*;
    let mut is_wanted = false;
    Model::builtin().for_each_action(function, args, live, &|_| 1, &mut |_, action| {
        is_wanted |= matches!(action, Launches { .. } | LaunchesGraph { .. } | Allocates { .. } | Frees { .. })
            || matches!(action, CreatesArray { .. } | CreatesMemory { .. } | Maps { .. } | Unmaps { .. });
    });
    is_wanted
}

impl SentStacks {
    pub fn send(&mut self, return_address: u64, can_unwind: bool, sender: &mut Sender) {
        let mut addresses = if can_unwind { unwind_from(return_address) } else { Vec::new() };
        if addresses.is_empty() {
            addresses.push(return_address);
        }
        let Self { slots, generation } = self;
        if std::mem::replace(generation, GENERATION.load(Relaxed)) != *generation || slots.len() == SLOTS {
            slots.clear();
        }
        let next = slots.len() as u32;
        let slot = *slots.entry(addresses).or_insert_with_key(|addresses| {
            sender.notice(&describe(next, addresses));
            next
        });
        sender.stack(slot);
    }
}

/// The return addresses on this thread's stack, from this one outwards.
fn unwind_from(first: u64) -> Vec<u64> {
    const CONTINUE: c_int = 0;
    const STOP: c_int = 4;
    type Walk = (u64, Vec<u64>);
    unsafe extern "C" {
        fn _Unwind_Backtrace(step: extern "C" fn(*mut c_void, &mut Walk) -> c_int, walk: *mut c_void) -> c_int;
        fn _Unwind_GetIP(context: *mut c_void) -> u64;
    }
    extern "C" fn step(context: *mut c_void, (first, addresses): &mut Walk) -> c_int {
        // SAFETY: the context is the unwinder's own.
        let address = unsafe { _Unwind_GetIP(context) };
        if address == *first || address != 0 && !addresses.is_empty() {
            addresses.push(address);
        }
        if addresses.len() < MAX_FRAMES { CONTINUE } else { STOP }
    }
    let mut walk = (first, Vec::with_capacity(16));
    // SAFETY: `step` takes this very pointer.
    unsafe { _Unwind_Backtrace(step, (&raw mut walk).cast()) };
    walk.1
}

/// Our own frames, which lie between a library and its caller, are left out.
fn describe(slot: u32, addresses: &[u64]) -> Notice {
    let mut files = vec![LoadedFile { path: "generated code".into(), notes: Vec::new() }];
    // The byte before a return address is in the call, and so on its line.
    let mut frames: Vec<_> = addresses.iter().map(|address| Some((0, address - 1))).collect();
    for_each_object(|object| {
        let holds = |address: u64| object.code().any(|code| code.contains(&address));
        if addresses.iter().any(|address| holds(address - 1)) {
            let is_ours = holds(describe as *const () as u64);
            for (frame, address) in frames.iter_mut().zip(addresses).filter(|(_, address)| holds(**address - 1)) {
                *frame = (!is_ours).then_some((files.len(), address - 1 - object.base()));
            }
            files.push(LoadedFile { path: object.full_path(), notes: object.notes() });
        }
    });
    Notice::Stack { slot, files, frames: frames.into_iter().flatten().collect() }
}
