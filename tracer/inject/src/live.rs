//! Reads the program's memory. A bad pointer must get HIP's error or HIP's crash, never one of ours.

use hiptape_formats::api::Memory;
use hiptape_formats::bytes::PAGE;
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The source of a kernel can be long.
const MAX_TEXT: usize = 16 << 20;
/// Beyond this, one system call for all pages costs less than one for each.
const MANY_PAGES: u64 = 4 * PAGE;

/// One page stands for so many bytes, where memory is only sampled.
const STRETCH: u64 = 64 * PAGE;

static HEAP_START: AtomicU64 = AtomicU64::new(u64::MAX);

/// Must come before the program's own code has run.
pub fn note_start_of_heap() {
    // SAFETY: asking for no new end changes nothing.
    HEAP_START.store(unsafe { libc::syscall(libc::SYS_brk, 0) } as u64, Relaxed);
}

/// Frameworks keep the arguments of most calls in the first thread's heap, and a system call for each would cost more than
/// all the rest of recording them.
#[inline]
fn is_in_heap(start: u64, end: u64) -> bool {
    unsafe extern "C" {
        safe static __curbrk: AtomicU64;
    }
    HEAP_START.load(Relaxed) <= start && end <= __curbrk.load(Relaxed) && end - start <= PAGE
}

/// Valid for one moment of one call, since it remembers what it found readable.
pub struct Live {
    stack: Range<u64>,
    constants: Range<u64>,
    /// The latest first.
    readable: Cell<[(u64, u64); 4]>,
    /// The number of the last stretch in which a sample was readable.
    sampled: Cell<u64>,
    pub found_size: Cell<Option<u64>>,
}

impl Live {
    /// `stack` is the part of the thread's stack that is in use, where most arguments lie.
    #[inline]
    pub fn new(stack: Range<u64>) -> Self {
        Self { stack, constants: 0..0, readable: Cell::default(), sampled: Cell::new(0), found_size: Cell::new(None) }
    }

    /// `constants` need not be probed.
    #[inline]
    pub fn knowing(self, constants: &Range<u64>) -> Self {
        Self { constants: constants.clone(), ..self }
    }

    /// For buffers, which HIP may never touch. So the heap is probed too: a program can protect a part of it.
    pub fn range(&self, range: &Range<u64>) -> Option<&[u8]> {
        let is_readable = self.is_on_stack(range.start, range.end) || self.is_mapped(range.start, range.end);
        is_readable.then(|| self.read(range.start, (range.end - range.start) as usize))?
    }

    /// Spares the probes of memory that the GPU has mapped, which cost as much as comparing it. A program cannot protect
    /// single pages of it and go on using the GPU, so samples will do. Unless `is_hips`, the program may have unmapped any of it.
    pub fn sample(&self, range: &Range<u64>, is_hips: bool) {
        let pages = range.start - range.start % PAGE..range.end.next_multiple_of(PAGE);
        let is_readable = |page: u64| {
            let is_readable = is_hips && self.sampled.get() == page / STRETCH || page_is_readable(page);
            self.sampled.set(if is_readable && is_hips { page / STRETCH } else { 0 });
            is_readable
        };
        let is_mapped = if pages.end - pages.start > MANY_PAGES { pages_are_mapped(&pages) } else { is_hips };
        if is_mapped && pages.clone().step_by(STRETCH as usize).chain([pages.end - PAGE]).all(is_readable) {
            self.remember(pages);
        }
    }

    fn remember(&self, readable: Range<u64>) {
        self.readable.update(|[a, b, c, _]| [(readable.start, readable.end), a, b, c]);
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.read(address, 8).map(hiptape_formats::bytes::word)
    }

    /// A string without its NUL.
    pub fn text(&self, address: u64) -> Option<&[u8]> {
        let mut len = 0;
        while len < MAX_TEXT {
            let start = address.checked_add(len as u64)?;
            let rest_of_page = self.read(start, (PAGE - start % PAGE) as usize)?;
            // SAFETY: it reads no further than the page.
            let part = unsafe { libc::strnlen(rest_of_page.as_ptr().cast(), rest_of_page.len()) };
            len += part;
            if part < rest_of_page.len() {
                return self.read(address, len);
            }
        }
        None
    }

    #[inline]
    fn is_on_stack(&self, start: u64, end: u64) -> bool {
        self.stack.start <= start && end <= self.stack.end
    }

    #[inline]
    fn is_readable(&self, start: u64, end: u64) -> bool {
        self.is_on_stack(start, end) || is_in_heap(start, end) || self.is_mapped(start, end)
    }

    #[inline(never)]
    fn is_mapped(&self, start: u64, end: u64) -> bool {
        let [a, b, c, d] = self.readable.get();
        let known = [(self.constants.start, self.constants.end), a, b, c, d];
        if known.iter().any(|&(known_start, known_end)| known_start <= start && end <= known_end) {
            return true;
        }
        let first = start - start % PAGE;
        let readable = first != 0
            && (end - first > MANY_PAGES && pages_are_readable(first..end)
                || (first..end).step_by(PAGE as usize).all(page_is_readable));
        if readable {
            self.remember(first..end.next_multiple_of(PAGE));
        }
        readable
    }
}

impl Memory for Live {
    #[inline(always)]
    fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
        let readable = self.is_readable(address, address.checked_add(len as u64)?);
        // SAFETY: every page is readable, and the call that was handed this memory relies on it staying so.
        readable.then(|| unsafe { std::slice::from_raw_parts(address as *const u8, len) })
    }

    fn found_size(&self) -> Option<u64> {
        self.found_size.get()
    }
}

fn pages_are_mapped(pages: &Range<u64>) -> bool {
    // SAFETY: with this flag, the call only looks for holes.
    unsafe { libc::syscall(libc::SYS_msync, pages.start, pages.end - pages.start, libc::MS_ASYNC) == 0 }
}

/// This does to the pages what reading them would. False proves nothing: Linux before 5.14 refuses it, as any does for
/// the memory of a device.
fn pages_are_readable(pages: Range<u64>) -> bool {
    const MADV_POPULATE_READ: libc::c_int = 22;
    // SAFETY: the advice changes no byte.
    unsafe { libc::madvise(pages.start as _, (pages.end - pages.start) as usize, MADV_POPULATE_READ) == 0 }
}

/// The kernel reads the new signal mask before it rejects the unknown operation. This needs no descriptor and no
/// signal handler, and no container forbids it.
fn page_is_readable(page: u64) -> bool {
    // SAFETY: the call fails either way, so it changes nothing.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, page, 0, 8) };
    std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}
