//! How a kernel reaches memory. Every global access goes through a [`Port`].

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub address: u64,
    pub is_read_only: bool,
}

/// Device addresses whose bytes lie one after the other in this process, from `host` on.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: u64,
    pub end: u64,
    pub host: *mut u8,
}

// SAFETY: it is only an address. `Memory` says when that can be followed.
unsafe impl Send for Window {}

impl Window {
    const NONE: Self = Self { start: 0, end: 0, host: std::ptr::null_mut() };

    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    #[inline(always)]
    pub fn host_of(&self, address: u64) -> *mut u8 {
        self.host.wrapping_add((address - self.start) as usize)
    }
}

/// What a GPU can reach.
///
/// # Safety
/// A window's bytes must be readable, and writable if that was asked for, during each call of [`Self::hold`] that
/// passes the same number as the one during which the window was given.
pub unsafe trait Memory: Sync {
    /// One that holds `address`.
    fn window(&self, address: u64, is_write: bool) -> Result<Window, Fault>;

    /// Runs `work` while no window ends. The number that it passes changes whenever one has.
    fn hold(&self, work: &mut dyn FnMut(u64));
}

const SLOTS: usize = 128;

/// The windows that one thread has used lately, for reading and for writing.
pub struct Windows {
    generation: Option<u64>,
    slots: [[Window; SLOTS]; 2],
}

impl Default for Windows {
    fn default() -> Self {
        Self { generation: None, slots: [[Window::NONE; SLOTS]; 2] }
    }
}

impl Windows {
    pub fn open<T>(&mut self, memory: &dyn Memory, work: impl FnOnce(&mut Port) -> T) -> T {
        let (mut work, mut result) = (Some(work), None);
        memory.hold(&mut |generation| {
            if self.generation.replace(generation) != Some(generation) {
                self.slots.as_flattened_mut().fill(Window::NONE);
            }
            result = work.take().map(|work| work(&mut Port { memory, slots: &mut self.slots }));
        });
        result.expect("a memory runs the work that it holds for")
    }
}

/// A memory, while it is held.
pub struct Port<'a> {
    memory: &'a dyn Memory,
    slots: &'a mut [[Window; SLOTS]; 2],
}

impl Port<'_> {
    #[inline(always)]
    pub fn window(&mut self, address: u64, is_write: bool) -> Result<Window, Fault> {
        let place = ((address >> 16).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize;
        let slot = &mut self.slots[usize::from(is_write)][place];
        if !slot.range().contains(&address) {
            *slot = self.memory.window(address, is_write)?;
            assert!(slot.range().contains(&address));
        }
        Ok(*slot)
    }

    /// Visits the pieces of a range that each lie in one window, with their offsets and their host address.
    #[inline(always)]
    fn pieces(
        &mut self,
        (address, len): (u64, usize),
        is_write: bool,
        mut visit: impl FnMut(Range<usize>, *mut u8),
    ) -> Result<(), Fault> {
        let mut done = 0;
        while done < len {
            let next = address.wrapping_add(done as u64);
            let window = self.window(next, is_write)?;
            let end = done + (window.end - next).min((len - done) as u64) as usize;
            visit(done..end, window.host_of(next));
            done = end;
        }
        Ok(())
    }

    #[inline]
    pub fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.pieces((address, bytes.len()), false, |piece, host| {
            // SAFETY: the piece lies in both the window and `bytes`.
            unsafe { host.copy_to(bytes[piece.clone()].as_mut_ptr(), piece.len()) }
        })
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.pieces((address, bytes.len()), true, |piece, host| {
            // SAFETY: as in `read`.
            unsafe { host.copy_from(bytes[piece.clone()].as_ptr(), piece.len()) }
        })
    }
}
