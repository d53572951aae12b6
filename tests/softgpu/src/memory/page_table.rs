//! Translates a device address to the host address of its bytes, without a lock.

use super::{PAGE, backing, mapping::Mapping};
use hiptape_emulator::{Fault, Window};
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::sync::{RwLock, RwLockReadGuard};

/// A set of devices, one bit each.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Devices(u8);

impl Devices {
    pub const ALL: Self = Self(u8::MAX);

    pub fn one(device: usize) -> Self {
        Self(1 << device)
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn read(self) -> Access {
        Access(u64::from(self.0) << READ_SHIFT)
    }

    pub fn write(self) -> Access {
        Access(u64::from(self.0) << WRITE_SHIFT)
    }

    pub fn read_write(self) -> Access {
        Access(self.read().0 | self.write().0)
    }
}

/// Permissions, at their place in an entry.
#[derive(Clone, Copy, Default)]
pub struct Access(u64);

const READ_SHIFT: u32 = 48;
const WRITE_SHIFT: u32 = 56;
const HOST_PAGE: u64 = (1 << READ_SHIFT) - PAGE;
/// The page may still lack its garbage. Filling on first use keeps a huge allocation cheap.
const FRESH: u64 = 1;
/// A window lies in one such step.
const WINDOW_PAGES: u64 = 64;
const LEAF_PAGES: u64 = 1 << 18;

/// The address of the leaf for each GiB, or 0.
static LEAVES: [AtomicU64; 1 << 17] = [const { AtomicU64::new(0) }; 1 << 17];
/// Changes whenever a translation may have.
static GENERATION: AtomicU64 = AtomicU64::new(0);
static IN_USE: RwLock<()> = RwLock::new(());

#[inline]
fn entry(address: u64) -> Option<&'static AtomicU64> {
    let leaf = LEAVES.get((address / PAGE / LEAF_PAGES) as usize)?.load(Acquire) as *const AtomicU64;
    // SAFETY: a leaf holds LEAF_PAGES entries and is never unmapped.
    (!leaf.is_null()).then(|| unsafe { &*leaf.add((address / PAGE % LEAF_PAGES) as usize) })
}

fn entries(address: u64, size: u64) -> impl Iterator<Item = &'static AtomicU64> {
    (address / PAGE..(address + size).div_ceil(PAGE)).map(|page| {
        entry(page * PAGE).unwrap_or_else(|| {
            let leaf = Mapping::private(LEAF_PAGES * 8).expect("no memory for the page table");
            if LEAVES[(page / LEAF_PAGES) as usize].compare_exchange(0, leaf.address, AcqRel, Acquire).is_ok() {
                std::mem::forget(leaf);
            }
            entry(page * PAGE).expect("the leaf was just added")
        })
    })
}

/// Maps the pages of a range to those from `host` on, which must stay until `unmap`.
pub fn map(address: u64, size: u64, host: u64, access: Access) {
    for (page, entry) in (host / PAGE..).zip(entries(address, size)) {
        entry.store((page * PAGE) | access.0 | FRESH, Release);
    }
    GENERATION.fetch_add(1, AcqRel);
}

pub fn allow(address: u64, size: u64, access: Access) {
    for entry in entries(address, size) {
        entry.fetch_or(access.0, AcqRel);
    }
}

pub fn forbid(address: u64, size: u64, access: Access) {
    for entry in entries(address, size) {
        entry.fetch_and(!access.0, AcqRel);
    }
    GENERATION.fetch_add(1, AcqRel);
}

pub fn allows(address: u64, access: Access) -> bool {
    entry(address).is_some_and(|entry| entry.load(Acquire) & access.0 != 0)
}

/// Once this returns, no device still uses the pages.
pub fn unmap(address: u64, size: u64) {
    entries(address, size).for_each(|entry| entry.store(0, Release));
    GENERATION.fetch_add(1, AcqRel);
    while_paused(|| ());
}

pub fn generation() -> u64 {
    GENERATION.load(Acquire)
}

/// Keeps translated addresses valid. Hold it briefly, since it holds up every `unmap`.
pub fn pin() -> RwLockReadGuard<'static, ()> {
    IN_USE.read().unwrap()
}

/// Runs `action` while no device touches memory.
pub fn while_paused<T>(action: impl FnOnce() -> T) -> T {
    let _paused = IN_USE.write().unwrap();
    action()
}

#[inline]
pub fn translate(address: u64, access: Access) -> Result<*mut u8, Fault> {
    let value = entry(address).map_or(0, |entry| entry.load(Acquire));
    if value & access.0 == 0 || value & FRESH != 0 {
        first_use(address, value, access)?;
    }
    Ok(((value & HOST_PAGE) + address % PAGE) as *mut u8)
}

/// The pages around an address that follow each other on the host too, and that are ready for this access.
pub fn window(address: u64, access: Access) -> Result<Window, Fault> {
    let page = address / PAGE;
    let host = translate(address, access)? as u64 / PAGE;
    let is_alike = |other: &u64| {
        let value = entry(other * PAGE).map_or(0, |entry| entry.load(Acquire));
        value & access.0 != 0 && value & FRESH == 0 && (value & HOST_PAGE) / PAGE == (host + other).wrapping_sub(page)
    };
    let first = (page / WINDOW_PAGES * WINDOW_PAGES..page).rev().take_while(is_alike).last().unwrap_or(page);
    let last = (page + 1..(page + 1).next_multiple_of(WINDOW_PAGES)).take_while(is_alike).last().unwrap_or(page);
    Ok(Window { start: first * PAGE, end: (last + 1) * PAGE, host: ((host + first - page) * PAGE) as *mut u8 })
}

#[cold]
fn first_use(address: u64, value: u64, access: Access) -> Result<(), Fault> {
    if value & access.0 == 0 {
        let writers = Devices((access.0 >> WRITE_SHIFT) as u8);
        return Err(Fault { address, is_read_only: value & writers.read().0 != 0 });
    }
    backing::fill_untouched(value & HOST_PAGE, PAGE);
    // Failure means that the entry was replaced, and its successor is fresh in its own right.
    _ = entry(address).map(|entry| entry.compare_exchange(value, value & !FRESH, AcqRel, Acquire));
    Ok(())
}
