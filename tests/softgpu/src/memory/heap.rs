//! Allocations, laid out as ROCr does it: device memory in 4 KiB steps inside 2 MiB blocks, host memory in whole pages.

use super::backing::{Backing, garbage};
use super::{Devices, PAGE, mapping::Mapping, page_table};
use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Arc, Mutex, Weak};

pub const BLOCK: u64 = 2 << 20;

/// Device addresses with bytes behind them.
pub struct Block {
    addresses: Mapping,
    pub backing: Backing,
}

impl Block {
    pub fn new(backing: Backing, devices: Devices) -> Option<Self> {
        // The extra page keeps a neighbour away, so that running off the end faults.
        let addresses = Mapping::reserve(backing.bytes.size + PAGE, BLOCK)?;
        page_table::map(addresses.address, backing.bytes.size, backing.bytes.address, devices.read_write());
        if backing.is_in_bar() {
            addresses.overlay(addresses.address, backing.bytes.size, Some(backing.export()));
        }
        Some(Self { addresses, backing })
    }

    pub fn address(&self) -> u64 {
        self.addresses.address
    }

    pub fn size(&self) -> u64 {
        self.backing.bytes.size
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        page_table::unmap(self.address(), self.size());
    }
}

/// Host memory that the CPU and the devices know by the same address.
pub struct HostPages(Mapping);

impl HostPages {
    pub fn new(size: u64, devices: Devices) -> Option<Self> {
        let size = size.checked_next_multiple_of(PAGE)?;
        let pages = Mapping::private(size.checked_add(PAGE)?)?;
        // As in a block, the extra page makes a kernel fault when it runs off the end.
        page_table::map(pages.address, size, pages.address, devices.read_write());
        Some(Self(pages))
    }

    pub fn address(&self) -> u64 {
        self.0.address
    }

    pub fn share_first(&self, page: &File) {
        self.0.overlay(self.0.address, PAGE, Some(page));
    }
}

impl Drop for HostPages {
    fn drop(&mut self) {
        page_table::unmap(self.0.address, self.0.size);
    }
}

pub enum Storage {
    Host(HostPages),
    Device(Arc<Block>),
    /// A part of another process's block.
    Attached(#[expect(dead_code, reason = "held to keep it mapped")] Block),
}

pub struct Allocation {
    pub size: u64,
    /// The handle of the pool that it came from.
    pub pool: u64,
    pub storage: Storage,
}

pub struct Heap {
    allocations: BTreeMap<u64, Allocation>,
    /// The blocks that small allocations share, with their pool.
    shared: Vec<(u64, Weak<Block>)>,
}

pub static HEAP: Mutex<Heap> = Mutex::new(Heap { allocations: BTreeMap::new(), shared: Vec::new() });

/// Moves all later mappings by a random distance, so that addresses vary even under a debugger.
pub fn shift_addresses() {
    std::mem::forget(garbage().next().and_then(|random| Mapping::reserve((random % 4096 + 1) * BLOCK, PAGE)));
}

impl Heap {
    pub fn allocate_host(&mut self, pool: u64, size: u64) -> Option<u64> {
        let pages = HostPages::new(size, Devices::default())?;
        let size = size.next_multiple_of(PAGE);
        Some(self.insert(pages.address(), Allocation { size, pool, storage: Storage::Host(pages) }))
    }

    pub fn allocate_device(&mut self, pool: u64, device: usize, size: u64) -> Option<u64> {
        let size = size.checked_next_multiple_of(PAGE)?;
        let (block, address) = match self.find_gap(pool, size) {
            Some((block, address)) => {
                let offset = address - block.address();
                block.backing.spoil(offset, size);
                page_table::map(address, size, block.backing.bytes.address + offset, Devices::one(device).read_write());
                (block, address)
            }
            None => {
                let backing = Backing::new(Some(device), size.checked_next_multiple_of(BLOCK)?)?;
                let block = Arc::new(Block::new(backing, Devices::one(device))?);
                if size < BLOCK {
                    self.shared.push((pool, Arc::downgrade(&block)));
                }
                let address = block.address();
                (block, address)
            }
        };
        Some(self.insert(address, Allocation { size, pool, storage: Storage::Device(block) }))
    }

    fn find_gap(&mut self, pool: u64, size: u64) -> Option<(Arc<Block>, u64)> {
        self.shared.retain(|(_, block)| block.strong_count() > 0);
        let blocks = self.shared.iter().rev().filter(|(owner, _)| *owner == pool);
        blocks.filter_map(|(_, block)| block.upgrade()).find_map(|block| {
            let (mut start, end) = (block.address(), block.address() + BLOCK);
            for (&address, allocation) in self.allocations.range(start..end) {
                if address - start >= size {
                    break;
                }
                start = address + allocation.size;
            }
            (end - start >= size).then_some((block, start))
        })
    }

    pub fn insert(&mut self, address: u64, allocation: Allocation) -> u64 {
        self.allocations.insert(address, allocation);
        address
    }

    /// Whether an allocation started there. Its pages fault from now on, even while their block lives.
    pub fn free(&mut self, address: u64) -> bool {
        self.allocations.remove(&address).inspect(|freed| page_table::unmap(address, freed.size)).is_some()
    }

    /// The allocation around an address, and its start.
    pub fn find(&self, address: u64) -> Option<(u64, &Allocation)> {
        let (&start, allocation) = self.allocations.range(..=address).next_back()?;
        (address - start < allocation.size).then_some((start, allocation))
    }
}
