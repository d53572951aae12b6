//! Addresses and memory that are obtained separately, and then mapped.

use super::agents::Agent;
use super::pools::{PointerInfo, Pool};
use super::*;
use crate::memory::{Access, Devices, PAGE, backing::Backing, heap::BLOCK, mapping::Mapping, page_table};
use crate::settings::SETTINGS;
use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::{Arc, Mutex};

const READ: u32 = 1;
const WRITE: u32 = 2;

struct Memory {
    backing: Backing,
    owner: Agent,
}

struct Mapped {
    size: u64,
    memory: Arc<Memory>,
    cpu_permissions: u32,
}

struct Space {
    reservations: BTreeMap<u64, Mapping>,
    mapped: BTreeMap<u64, Mapped>,
    /// One element for each reference that the program holds.
    handles: BTreeMap<u64, Vec<Arc<Memory>>>,
}

static SPACE: Mutex<Space> =
    Mutex::new(Space { reservations: BTreeMap::new(), mapped: BTreeMap::new(), handles: BTreeMap::new() });

impl Space {
    fn reservation(&self, address: u64, size: u64) -> Option<&Mapping> {
        let (_, reservation) = self.reservations.range(..=address).next_back()?;
        reservation.contains(address, size).then_some(reservation)
    }

    /// The last mapping that overlaps a range, and its start.
    fn overlapping(&self, address: u64, size: u64) -> Option<(u64, &Mapped)> {
        let (&start, mapped) = self.mapped.range(..address.saturating_add(size)).next_back()?;
        (start + mapped.size > address).then_some((start, mapped))
    }

    /// The starts and sizes of the mappings that make up exactly this range.
    fn tiles(&self, address: u64, size: u64) -> Option<Vec<(u64, u64)>> {
        let (mut tiles, mut done) = (Vec::new(), 0);
        while done < size {
            let tile = self.mapped.get(&(address + done))?.size;
            tiles.push((address + done, tile));
            done += tile;
        }
        (done == size).then_some(tiles)
    }

    fn retain(&mut self, memory: Arc<Memory>) -> u64 {
        let handle = Arc::as_ptr(&memory) as u64;
        self.handles.entry(handle).or_default().push(memory);
        handle
    }

    fn memory(&self, handle: u64) -> Option<Arc<Memory>> {
        self.handles.get(&handle)?.first().cloned()
    }
}

fn whole_pages(size: u64) -> bool {
    size > 0 && size.is_multiple_of(PAGE)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_address_reserve(address: &mut u64, size: u64, hint: u64, flags: u64) -> Status {
    hsa_amd_vmem_address_reserve_align(address, size, hint, 0, flags)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_address_reserve_align(
    address: &mut u64,
    size: u64,
    hint: u64,
    align: u64,
    _: u64,
) -> Status {
    if !SETTINGS.virtual_memory {
        return NOT_SUPPORTED;
    }
    if !whole_pages(size) {
        return INVALID_ARGUMENT;
    }
    let hinted = (hint != 0 && SETTINGS.address_hints).then(|| Mapping::reserve_at(hint, size)).flatten();
    let alignment = align.max(if size >= BLOCK { BLOCK } else { PAGE });
    // The hinted range is held meanwhile, or the kernel would often hand out just that hole.
    let _avoided = (hint != 0 && hinted.is_none()).then(|| Mapping::reserve_at(hint, size));
    let Some(reservation) = hinted.or_else(|| Mapping::reserve(size, alignment)) else { return OUT_OF_RESOURCES };
    *address = reservation.address;
    SPACE.lock().unwrap().reservations.insert(*address, reservation);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_address_free(address: u64, size: u64) -> Status {
    let mut space = SPACE.lock().unwrap();
    match space.reservations.get(&address) {
        None => INVALID_ALLOCATION,
        Some(reservation) if reservation.size != size => INVALID_ARGUMENT,
        Some(_) if space.overlapping(address, size).is_some() => ERROR,
        Some(_) => {
            space.reservations.remove(&address);
            SUCCESS
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_handle_create(pool: Pool, size: u64, _kind: u32, _flags: u64, handle: &mut u64) -> Status {
    if !SETTINGS.virtual_memory {
        return NOT_SUPPORTED;
    }
    if !whole_pages(size) {
        return INVALID_ARGUMENT;
    }
    let memory = Backing::new(pool.owner().device(), size).map(|backing| Memory { backing, owner: pool.owner() });
    give(handle, memory.map(|memory| SPACE.lock().unwrap().retain(memory.into())), OUT_OF_RESOURCES)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_handle_release(handle: u64) -> Status {
    let mut space = SPACE.lock().unwrap();
    let Some(references) = space.handles.get_mut(&handle) else { return INVALID_ALLOCATION };
    references.pop();
    if references.is_empty() {
        space.handles.remove(&handle);
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_retain_alloc_handle(handle: &mut u64, address: u64) -> Status {
    let mut space = SPACE.lock().unwrap();
    let memory = space.overlapping(address, 1).map(|(_, mapped)| mapped.memory.clone());
    give(handle, memory.map(|memory| space.retain(memory)), INVALID_ALLOCATION)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_map(address: u64, size: u64, offset: u64, handle: u64, _flags: u64) -> Status {
    let mut space = SPACE.lock().unwrap();
    let Some(memory) = space.memory(handle) else { return INVALID_ARGUMENT };
    let fits = whole_pages(size) && offset == 0 && size <= memory.backing.bytes.size;
    let vacant = space.reservation(address, size).is_some() && space.overlapping(address, size).is_none();
    if !(fits && vacant && address.is_multiple_of(PAGE)) {
        return INVALID_ARGUMENT;
    }
    page_table::map(address, size, memory.backing.bytes.address, Access::default());
    space.mapped.insert(address, Mapped { size, memory, cpu_permissions: 0 });
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_unmap(address: u64, size: u64) -> Status {
    let mut space = SPACE.lock().unwrap();
    let Some(tiles) = space.tiles(address, size) else { return INVALID_ALLOCATION };
    page_table::unmap(address, size);
    for (start, size) in tiles {
        space.mapped.remove(&start);
        space.reservation(start, size).expect("mappings lie in reservations").overlay(start, size, None);
    }
    SUCCESS
}

#[repr(C)]
struct Grant {
    permissions: u32,
    agent: Agent,
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_set_access(address: u64, size: u64, grants: Array<Grant>, count: usize) -> Status {
    let mut space = SPACE.lock().unwrap();
    let Some(tiles) = space.tiles(address, size) else { return INVALID_ALLOCATION };
    for &Grant { permissions, agent } in grants.take(count) {
        if let Some(device) = agent.device().map(Devices::one) {
            for (permission, access) in [(READ, device.read()), (WRITE, device.write())] {
                let change = if permissions & permission != 0 { page_table::allow } else { page_table::forbid };
                change(address, size, access);
            }
            continue;
        }
        for &(start, size) in &tiles {
            let memory = &space.mapped[&start].memory;
            if memory.owner != Agent::CPU && !SETTINGS.large_bar {
                return INVALID_AGENT;
            }
            let file = (permissions != 0).then(|| memory.backing.export());
            space.reservation(start, size).expect("mappings lie in reservations").overlay(start, size, file);
            space.mapped.entry(start).and_modify(|mapped| mapped.cpu_permissions = permissions);
        }
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_get_access(address: u64, permissions: &mut u32, agent: Agent) -> Status {
    let space = SPACE.lock().unwrap();
    let granted = space.overlapping(address, 1).map(|(_, mapped)| match agent.device().map(Devices::one) {
        Some(device) => {
            let allows = |access| u32::from(page_table::allows(address, access));
            READ * allows(device.read()) + WRITE * allows(device.write())
        }
        None => mapped.cpu_permissions,
    });
    give(permissions, granted, INVALID_ALLOCATION)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_export_shareable_handle(descriptor: &mut i32, handle: u64, _flags: u64) -> Status {
    let file = SPACE.lock().unwrap().memory(handle).and_then(|memory| memory.backing.export().try_clone().ok());
    give(descriptor, file.map(IntoRawFd::into_raw_fd), INVALID_ALLOCATION)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_vmem_import_shareable_handle(descriptor: i32, handle: &mut u64) -> Status {
    // SAFETY: the descriptor is only duplicated, which fails if it is not open.
    let file = (descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned().ok());
    let backing = file.flatten().and_then(|file| Backing::import(file.into()));
    let memory = backing.map(|backing| Memory { backing, owner: Agent::gpu(0) });
    give(handle, memory.map(|memory| SPACE.lock().unwrap().retain(memory.into())), INVALID_ARGUMENT)
}

pub fn describe(address: u64, info: &mut PointerInfo) {
    if let Some((start, mapped)) = SPACE.lock().unwrap().overlapping(address, 1) {
        (info.kind, info.owner) = (6, mapped.memory.owner); // HSA_VMEM
        (info.device_address, info.bytes) = (start, mapped.size);
    }
}
