//! Takes a thread's native stack. Only addresses leave the program: the collector finds their names.
//!
//! Unwinding takes microseconds, so each stack is unwound once. It is known again by the words that the unwinder's
//! result depends on: a return address says how large its function's frame is, and so where the next one lies.

use crate::loaded::{WALKS, for_each_object};
use hiptape_channel::LoadedFile;
use rustc_hash::FxHashMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;

const MAX_FRAMES: usize = 64;

#[derive(Default)]
pub struct NativeStacks {
    pub stacks: Vec<NativeStack>,
    /// The stack to try next, after one that differed in this word. The first is found by the innermost return address.
    forks: FxHashMap<(Option<usize>, Word), usize>,
}

#[derive(Default)]
pub struct NativeStack {
    return_addresses: Vec<u64>,
    words: Vec<Word>,
    /// Those that describe its line, and the whole of it.
    pub slots: [Option<u32>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Word {
    pub place: u64,
    pub value: u64,
}

impl Word {
    /// `place` must lie in the part of this thread's stack that is in use.
    #[inline(always)]
    unsafe fn at(place: u64) -> Self {
        // SAFETY: the caller vouches for the place.
        Self { place, value: unsafe { (place as *const u64).read_unaligned() } }
    }
}

impl NativeStacks {
    /// The index of the present stack. `in_use` starts at the hooked call's return address.
    #[inline]
    pub fn find(&mut self, in_use: Range<u64>) -> usize {
        // SAFETY: the call is still going on.
        let mut fork = (None, unsafe { Word::at(in_use.start) });
        while let Some(&index) = self.forks.get(&fork) {
            // SAFETY: that stack began at this same place, and its words lay between there and the stack's end.
            let changed = |known: &Word| Some(unsafe { Word::at(known.place) }).filter(|now| now.value != known.value);
            match self.stacks[index].words.iter().find_map(changed) {
                Some(word) => fork = (Some(index), word),
                None => return index,
            }
        }
        self.add(fork, in_use)
    }

    #[cold]
    fn add(&mut self, fork: (Option<usize>, Word), in_use: Range<u64>) -> usize {
        self.forks.insert(fork, self.stacks.len());
        self.stacks.push(NativeStack::unwind(in_use));
        self.stacks.len() - 1
    }
}

impl NativeStack {
    fn unwind(in_use: Range<u64>) -> Self {
        // SAFETY: the call is still going on.
        let first = unsafe { Word::at(in_use.start) };
        let mut stack = Self { return_addresses: vec![first.value], ..Self::default() };
        // A coroutine's stack may end without saying so, and the unwinder would follow whatever lies there.
        let frames = if in_use.end > in_use.start + 8 { frames_from(first) } else { Vec::new() };
        for [(inner, frame_pointer), (outer, _)] in frames.array_windows().copied() {
            // The frame of a signal's handler has no return address.
            let is_in_use = inner.place < outer.place && outer.place + 8 <= in_use.end;
            // SAFETY: that was just checked.
            if outer.value == 0 || !is_in_use || unsafe { Word::at(outer.place) } != outer {
                break;
            }
            // Such a frame can vary in size. A function inside it has saved the pointer, or else the hook has.
            if frame_pointer == outer.place - 8 {
                // SAFETY: the hook's entry routine pushes the frame pointer right below the return address.
                let inside = (first.place / 8 - 1..inner.place / 8).rev().map(|index| unsafe { Word::at(8 * index) });
                stack.words.extend(inside.filter(|word| word.value == frame_pointer).take(1));
            }
            stack.words.push(outer);
            stack.return_addresses.push(outer.value);
        }
        stack
    }

    /// Each frame is an index into the files, and an address in that file.
    /// Our own frames, which lie between a library and its caller, are left out.
    pub fn describe(&self) -> (Vec<LoadedFile>, Vec<(usize, u64)>) {
        let mut files = vec![LoadedFile { path: "generated code".into(), notes: Vec::new() }];
        // The byte before a return address is in the call, and so on its line.
        let addresses: Vec<_> = self.return_addresses.iter().map(|address| address.wrapping_sub(1)).collect();
        let mut frames: Vec<_> = addresses.iter().map(|&address| Some((0, address))).collect();
        for_each_object(|object| {
            let holds = |address: u64| object.code().any(|code| code.contains(&address));
            if addresses.iter().any(|&address| holds(address)) {
                let is_ours = holds(frames_from as *const () as u64);
                for (frame, address) in frames.iter_mut().zip(&addresses).filter(|(_, address)| holds(**address)) {
                    *frame = (!is_ours).then_some((files.len(), address - object.base()));
                }
                files.push(LoadedFile { path: object.full_path(), notes: object.notes() });
            }
        });
        (files, frames.into_iter().flatten().collect())
    }
}

/// The return address of the function whose frame holds an address. `in_use` starts at the hooked call's own.
pub fn end_of_frame(address: u64, in_use: Range<u64>) -> Option<Word> {
    let stack = in_use.contains(&address).then(|| NativeStack::unwind(in_use))?;
    stack.words.into_iter().find(|word| word.place > address && stack.return_addresses.contains(&word.value))
}

/// The return addresses from this one outwards, each with what rbp holds in the function that it leads to.
fn frames_from(first: Word) -> Vec<(Word, u64)> {
    const CONTINUE: c_int = 0;
    const STOP: c_int = 4;
    const RBP: c_int = 6;
    type Walk = (Word, Vec<(Word, u64)>);
    unsafe extern "C" {
        fn _Unwind_Backtrace(step: extern "C" fn(*mut c_void, &mut Walk) -> c_int, walk: *mut c_void) -> c_int;
        fn _Unwind_GetIP(context: *mut c_void) -> u64;
        fn _Unwind_GetCFA(context: *mut c_void) -> u64;
        fn _Unwind_GetGR(context: *mut c_void, register: c_int) -> u64;
    }
    extern "C" fn step(context: *mut c_void, (first, frames): &mut Walk) -> c_int {
        // SAFETY: the context is the unwinder's own, and it knows each register that a function must preserve.
        unsafe {
            let word = Word { place: _Unwind_GetCFA(context).wrapping_sub(8), value: _Unwind_GetIP(context) };
            if word == *first || word.value != 0 && !frames.is_empty() {
                frames.push((word, _Unwind_GetGR(context, RBP)));
            }
        }
        if frames.len() < MAX_FRAMES { CONTINUE } else { STOP }
    }
    let mut walk = (first, Vec::with_capacity(16));
    // An older unwinder walks the loader's list.
    let _walking = WALKS.read();
    // SAFETY: `step` takes this very pointer.
    unsafe { _Unwind_Backtrace(step, (&raw mut walk).cast()) };
    walk.1
}
