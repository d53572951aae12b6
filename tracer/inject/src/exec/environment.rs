//! Adds the recording's variables to a new program's, and takes them out again before that program can see them.
//!
//! The list becomes: `ASAN_OPTIONS`, the session, the program's own, `LD_PRELOAD`, and a mark. AddressSanitizer takes
//! the first variable of a name, from the kernel's copy of the list, and the loader takes the last.

use crate::live::Live;
use hiptape_channel::{ASAN_OPTION, SESSION_VARIABLE};
use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

pub type List = *const *const c_char;

const PRELOAD: &[u8] = b"LD_PRELOAD";
const ASAN: &[u8] = b"ASAN_OPTIONS";
const MARK: &CStr = c"HIPTAPE_RESTORED=1";
/// How many of ours come before the program's own, and how many after.
const ADDED: usize = 2;
const AT_IGNORE: usize = 1;
/// `posix_spawn` gives its child a stack of 32 KiB.
const STACK_WORDS: usize = 1024;

/// What a process needs in order to be recorded.
pub struct Injection {
    pub library: CString,
    pub session: Vec<u8>,
}

fn value<'a>(variable: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    variable.strip_prefix(name)?.strip_prefix(b"=")
}

fn paths(preload: &[u8]) -> impl Iterator<Item = &[u8]> {
    preload.split(|byte| b": ".contains(byte)).filter(|path| !path.is_empty())
}

/// # Safety
/// `list` must be null, or a list of C strings that ends with null.
unsafe fn entries<'a>(list: List) -> &'a [*const c_char] {
    if list.is_null() {
        return &[];
    }
    // SAFETY: the caller vouches for the list.
    unsafe { std::slice::from_raw_parts(list, (0..).take_while(|&at| !(*list.add(at)).is_null()).count()) }
}

/// Returns the session's path, and leaves the list as the process's parent made it.
///
/// # Safety
/// `list` must be the one that the process was started with.
pub unsafe fn take_session(list: List) -> Option<&'static [u8]> {
    // SAFETY: the kernel made the list, in writable memory, and nothing else uses it yet.
    unsafe {
        let text = |&variable: &*const c_char| CStr::from_ptr(variable).to_bytes();
        let all = entries(list);
        let session = all.iter().find_map(|variable| value(text(variable), SESSION_VARIABLE.as_bytes()))?;
        if let [_, second, .., _, mark] = all
            && text(mark) == MARK.to_bytes()
            && value(text(second), SESSION_VARIABLE.as_bytes()).is_some()
        {
            let (list, own) = (list.cast_mut(), all.len() - 2 * ADDED);
            list.copy_from(list.add(ADDED), own);
            // Go and others find the kernel's auxiliary pairs just past the list's end.
            let rest = [0, AT_IGNORE, 0, AT_IGNORE, 0];
            list.add(own).cast::<[usize; 2 * ADDED + 1]>().write(rest);
        }
        Some(session)
    }
}

pub struct Environment<'a> {
    injection: &'a Injection,
    entries: &'a [*const c_char],
    preload: &'a [u8],
    asan: &'a [u8],
    has_session: bool,
}

impl<'a> Environment<'a> {
    /// `None` if the kernel will refuse the list, or it belongs to a recording inside this one.
    pub fn read(list: List, injection: &'a Injection) -> Option<Self> {
        let (slots, texts) = (Live::new(0..0), Live::new(0..0));
        let (mut preload, mut asan, mut session) = (None, None, None);
        for slot in (list as u64..).step_by(8).take_while(|_| !list.is_null()) {
            let variable @ 1.. = slots.word(slot)? else { break };
            texts.text(variable)?;
            // SAFETY: it has just been read.
            let variable = unsafe { CStr::from_ptr(variable as _) }.to_bytes();
            preload = value(variable, PRELOAD).or(preload);
            asan = asan.or(value(variable, ASAN));
            session = session.or(value(variable, SESSION_VARIABLE.as_bytes()).filter(|path| !path.is_empty()));
        }
        session.is_none_or(|session| session == injection.session).then(|| Self {
            injection,
            // SAFETY: as above.
            entries: unsafe { entries(list) },
            preload: preload.unwrap_or_default(),
            asan: asan.unwrap_or_default(),
            has_session: session.is_some(),
        })
    }

    fn has_library(&self) -> bool {
        paths(self.preload).any(|path| path == self.injection.library.to_bytes())
    }

    fn other_libraries(&self) -> impl Iterator<Item = &[u8]> {
        paths(self.preload).filter(|path| *path != self.injection.library.to_bytes())
    }

    /// `None` if it has all that it needs.
    pub fn with_recording(&self, exec: &dyn Fn(List) -> i64) -> Option<i64> {
        (!(self.has_library() && self.has_session && self.asan.ends_with(ASAN_OPTION.as_bytes()))).then_some(())?;
        self.build(exec, |list| {
            list.add_joined(ASAN, [self.asan, ASAN_OPTION.as_bytes()].into_iter().filter(|part| !part.is_empty()));
            list.add_joined(SESSION_VARIABLE.as_bytes(), [&self.injection.session[..]].into_iter());
            self.entries.iter().for_each(|&variable| list.add(variable));
            list.add_joined(PRELOAD, self.other_libraries().chain([self.injection.library.to_bytes()]));
            list.add(MARK.as_ptr());
        })
    }

    /// `None` if it is without.
    pub fn without_library(&self, exec: &dyn Fn(List) -> i64) -> Option<i64> {
        self.has_library().then_some(())?;
        // SAFETY: they have been read.
        let is_kept = |variable: &&_| value(unsafe { CStr::from_ptr(**variable) }.to_bytes(), PRELOAD).is_none();
        self.build(exec, |list| {
            self.entries.iter().filter(is_kept).for_each(|&variable| list.add(variable));
            if self.other_libraries().next().is_some() {
                list.add_joined(PRELOAD, self.other_libraries());
            }
        })
    }

    /// A mapping would be left behind in a parent that shares our memory, so only a very long list gets one.
    #[inline(never)]
    fn build(&self, exec: &dyn Fn(List) -> i64, fill: impl FnOnce(&mut Builder)) -> Option<i64> {
        let Injection { library, session } = self.injection;
        let count = self.entries.len() + 2 * ADDED + 1;
        let texts = self.preload.len() + self.asan.len() + library.count_bytes() + session.len() + 128;
        let (mut on_stack, size) = ([null::<c_char>(); STACK_WORDS], 8 * count + texts);
        let is_mapped = size > size_of_val(&on_stack);
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: either way there are `size` bytes of zeros, which the two slices share out.
        unsafe {
            let start = if is_mapped {
                libc::mmap(null_mut(), size, protection, flags, -1, 0)
            } else {
                on_stack.as_mut_ptr().cast()
            };
            (start != libc::MAP_FAILED).then_some(())?;
            let slots = std::slice::from_raw_parts_mut(start.cast(), count).iter_mut();
            fill(&mut Builder {
                slots,
                room: std::slice::from_raw_parts_mut(start.cast::<u8>().add(8 * count), texts),
            });
            let status = exec(start.cast());
            if is_mapped {
                libc::munmap(start, size);
            }
            Some(status)
        }
    }
}

/// Both parts start as zeros.
struct Builder<'a> {
    slots: std::slice::IterMut<'a, *const c_char>,
    room: &'a mut [u8],
}

impl Builder<'_> {
    fn add(&mut self, variable: *const c_char) {
        self.slots.next().into_iter().for_each(|slot| *slot = variable);
    }

    /// `NAME=PART:PART`.
    fn add_joined<'b>(&mut self, name: &'b [u8], parts: impl Iterator<Item = &'b [u8]>) {
        self.add(self.room.as_ptr().cast());
        let parts = parts.enumerate().flat_map(|(index, part)| [if index == 0 { b"=" } else { b":" }, part]);
        for text in [name].into_iter().chain(parts).chain([&b"\0"[..]]) {
            self.room.split_off_mut(..text.len()).into_iter().for_each(|place| place.copy_from_slice(text));
        }
    }
}
