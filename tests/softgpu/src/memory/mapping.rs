//! A range of the process's address space, owned.

use super::PAGE;
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};
use libc::{PROT_NONE, PROT_READ, PROT_WRITE};
use std::fs::File;
use std::os::fd::AsRawFd;

const ANONYMOUS: i32 = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

pub struct Mapping {
    pub address: u64,
    pub size: u64,
}

impl Mapping {
    fn new(address: u64, size: u64, protection: i32, flags: i32, fd: i32) -> Option<Self> {
        // SAFETY: no caller passes MAP_FIXED, so nothing is replaced.
        let start = unsafe { libc::mmap(address as _, size as usize, protection, flags, fd, 0) };
        (start != libc::MAP_FAILED).then(|| Self { address: start as u64, size })
    }

    pub fn private(size: u64) -> Option<Self> {
        Self::new(0, size, PROT_READ | PROT_WRITE, ANONYMOUS, -1)
    }

    pub fn shared(file: &File, size: u64) -> Option<Self> {
        Self::new(0, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.as_raw_fd())
    }

    /// Inaccessible addresses at exactly this place.
    pub fn reserve_at(address: u64, size: u64) -> Option<Self> {
        Self::new(address, size, PROT_NONE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1)
    }

    /// Inaccessible addresses anywhere.
    pub fn reserve(size: u64, alignment: u64) -> Option<Self> {
        let whole = Self::new(0, size.checked_add(alignment - PAGE)?, PROT_NONE, ANONYMOUS, -1)?;
        let address = whole.address.next_multiple_of(alignment);
        drop(Self { address: whole.address, size: address - whole.address });
        drop(Self { address: address + size, size: whole.end() - (address + size) });
        std::mem::forget(whole);
        Some(Self { address, size })
    }

    pub fn end(&self) -> u64 {
        self.address + self.size
    }

    pub fn contains(&self, address: u64, size: u64) -> bool {
        address >= self.address && address.checked_add(size).is_some_and(|end| end <= self.end())
    }

    /// Puts the start of `file` over a part of the range, or makes that part inaccessible.
    pub fn overlay(&self, address: u64, size: u64, file: Option<&File>) {
        assert!(self.contains(address, size));
        let (protection, flags, fd) = match file {
            Some(file) => (PROT_READ | PROT_WRITE, MAP_SHARED, file.as_raw_fd()),
            None => (PROT_NONE, ANONYMOUS, -1),
        };
        // SAFETY: the pages are this mapping's own, and no reference points into them.
        let start = unsafe { libc::mmap(address as _, size as usize, protection, flags | MAP_FIXED, fd, 0) };
        assert_ne!(start, libc::MAP_FAILED);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.size > 0 {
            // SAFETY: the range is this mapping's own.
            unsafe { libc::munmap(self.address as _, self.size as usize) };
        }
    }
}
