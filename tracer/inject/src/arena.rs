//! Memory for the model and the hooks, which last as long as the process. With malloc, their many small blocks and the
//! page faults for them would add milliseconds to a program's start, and would lie about in its heap.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

pub const HUGE_PAGE: usize = 2 << 20;
/// What does not fit comes from malloc.
const SIZE: usize = 2 * HUGE_PAGE;
const MALLOC_ALIGN: usize = 16;

// The C library's own allocator. The program's may not have started when we first need one.
unsafe extern "C" {
    safe fn __libc_malloc(size: usize) -> *mut u8;
    safe fn __libc_calloc(count: usize, size: usize) -> *mut u8;
    safe fn __libc_memalign(align: usize, size: usize) -> *mut u8;
    fn __libc_realloc(block: *mut u8, size: usize) -> *mut u8;
    fn __libc_free(block: *mut u8);
}

struct Arena {
    bytes: UnsafeCell<[u8; SIZE + HUGE_PAGE]>,
    used: AtomicUsize,
    is_open: AtomicBool,
}

// SAFETY: each of its bytes is handed out once, by an atomic step.
unsafe impl Sync for Arena {}

#[global_allocator]
static ARENA: Arena =
    Arena { bytes: UnsafeCell::new([0; _]), used: AtomicUsize::new(0), is_open: AtomicBool::new(false) };

/// What any thread of ours allocates meanwhile is never given back.
pub fn lasting<T>(allocate: impl FnOnce() -> T) -> T {
    if ARENA.used.load(Relaxed) == 0 {
        // SAFETY: the range is the arena's own, and the advice changes none of its bytes.
        unsafe { libc::madvise(ARENA.start().cast(), SIZE, libc::MADV_HUGEPAGE) };
    }
    ARENA.is_open.store(true, Relaxed);
    let result = allocate();
    ARENA.is_open.store(false, Relaxed);
    result
}

impl Arena {
    #[inline]
    fn start(&self) -> *mut u8 {
        self.bytes.get().cast::<u8>().map_addr(|address| address.next_multiple_of(HUGE_PAGE))
    }

    #[inline]
    fn holds(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.start().addr()) < SIZE
    }

    #[inline]
    fn take(&self, layout: Layout) -> Option<*mut u8> {
        (self.is_open.load(Relaxed) && layout.align() <= HUGE_PAGE).then_some(())?;
        let place = |used: usize| used.next_multiple_of(layout.align());
        let end = |used| Some(place(used) + layout.size()).filter(|&end| end <= SIZE);
        self.used.fetch_update(Relaxed, Relaxed, end).ok().map(|used| self.start().wrapping_add(place(used)))
    }
}

// SAFETY: a block is either a part of the arena that nothing else has, or the C library's.
unsafe impl GlobalAlloc for Arena {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.take(layout).unwrap_or_else(|| match layout.align() {
            ..=MALLOC_ALIGN => __libc_malloc(layout.size()),
            align => __libc_memalign(align, layout.size()),
        })
    }

    /// Large ones stay untouched until they are used.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.align() <= MALLOC_ALIGN {
            // The arena starts as zeros.
            return self.take(layout).unwrap_or_else(|| __libc_calloc(1, layout.size()));
        }
        // SAFETY: the caller vouches for the layout, and the block has that size.
        unsafe {
            let block = self.alloc(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        if !self.holds(block) {
            // SAFETY: it is the C library's.
            unsafe { __libc_free(block) }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the size, and a new block does not overlap the old.
        unsafe {
            if !self.holds(block) && layout.align() <= MALLOC_ALIGN {
                return __libc_realloc(block, size);
            }
            let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            new
        }
    }
}
