//! Making the program's own memory visible to the devices.

use super::agents::Agent;
use super::pools::PointerInfo;
use super::*;
use crate::memory::{Devices, PAGE, heap::HEAP, mapping::Mapping, page_table};
use crate::settings::SETTINGS;
use std::ops::Range;
use std::sync::Mutex;

struct Pin {
    host: u64,
    size: u64,
    /// The device addresses, where they are not the host's.
    moved: Option<Mapping>,
    /// Those of other pins at this host address. Unlocking does not say which it means, so they last until the last.
    inherited: Vec<Mapping>,
}

impl Pin {
    fn pages(&self) -> Range<u64> {
        self.host / PAGE * PAGE..(self.host + self.size).next_multiple_of(PAGE)
    }

    fn device_address(&self) -> u64 {
        self.moved.as_ref().map_or(self.host, |moved| moved.address + self.host % PAGE)
    }
}

/// Pins may overlap, and one range may be pinned twice.
static PINS: Mutex<Vec<Pin>> = Mutex::new(Vec::new());

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_lock_to_pool(
    host: u64,
    size: u64,
    _agents: usize,
    _agent_count: i32,
    _pool: u64,
    _flags: u32,
    device_address: &mut u64,
) -> Status {
    if host == 0 || size == 0 || host.saturating_add(size) >= 1 << 47 {
        return INVALID_ARGUMENT;
    }
    let mut pin = Pin { host, size, moved: None, inherited: Vec::new() };
    let Range { start, end } = pin.pages();
    // SAFETY: this only faults pages in. As pinning does, it fails on those that are unmapped or inaccessible.
    if unsafe { libc::madvise(start as _, (end - start) as usize, libc::MADV_POPULATE_READ) } != 0 {
        return ERROR;
    }
    if SETTINGS.move_registered {
        let Some(moved) = Mapping::reserve(end - start, PAGE) else { return OUT_OF_RESOURCES };
        pin.moved = Some(moved);
    }
    let mut pins = PINS.lock().unwrap();
    *device_address = pin.device_address();
    page_table::map(*device_address, size, host, Devices::ALL.read_write());
    pins.push(pin);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_unlock(address: u64) -> Status {
    let mut pins = PINS.lock().unwrap();
    // The address does not say which of several is meant, so none that may still be in use loses a page.
    // ROCr releases neither of two that differ in size.
    let meant = pins.iter().enumerate().rev().filter(|(_, pin)| pin.host == address || pin.device_address() == address);
    let Some((index, _)) = meant.min_by_key(|(_, pin)| pin.size) else { return ERROR };
    let mut pin = pins.remove(index);
    if let Some(moved) = pin.moved.take() {
        pin.inherited.push(moved);
        match pins.iter_mut().find(|other| other.host == pin.host) {
            Some(other) => other.inherited.append(&mut pin.inherited),
            None => pin.inherited.iter().for_each(|moved| page_table::unmap(moved.address, moved.size)),
        }
    } else if HEAP.lock().unwrap().find(pin.host).is_none() {
        let mut others: Vec<_> = pins.iter().map(Pin::pages).collect();
        others.sort_by_key(|other| other.start);
        let Range { mut start, end } = pin.pages();
        for other in others.into_iter().chain(std::iter::once(end..end)) {
            if other.start.min(end) > start {
                page_table::unmap(start, other.start.min(end) - start);
            }
            start = start.max(other.end);
        }
    }
    SUCCESS
}

pub fn describe(address: u64, info: &mut PointerInfo) {
    let pins = PINS.lock().unwrap();
    let holds =
        |pin: &&Pin| [pin.host, pin.device_address()].iter().any(|&start| address.wrapping_sub(start) < pin.size);
    if let Some(pin) = pins.iter().rfind(holds) {
        (info.kind, info.owner) = (2, Agent::CPU); // LOCKED
        (info.device_address, info.host_address, info.bytes) = (pin.device_address(), pin.host, pin.size);
    }
}
