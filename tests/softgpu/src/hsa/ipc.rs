//! Device memory shared between processes.

use super::agents::{Agent, devices_of};
use super::pools::Pool;
use super::*;
use crate::memory::heap::{Allocation, Block, HEAP, Storage};
use crate::memory::{Devices, backing::Backing};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

/// Names the exporter's open file, so that, as with ROCr, a handle is good only while its allocation lives.
#[repr(C, packed(4))]
struct Handle {
    process: u32,
    descriptor: i32,
    /// Tells the file from a later one with the same descriptor.
    inode: u32,
    pool: u32,
    offset: u64,
    size: u64,
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_ipc_memory_create(address: u64, _size: u64, handle: &mut Handle) -> Status {
    let heap = HEAP.lock().unwrap();
    let Some((start, Allocation { size, pool, storage: Storage::Device(block) })) = heap.find(address) else {
        return INVALID_ARGUMENT;
    };
    let file = block.backing.export();
    *handle = Handle {
        process: std::process::id(),
        descriptor: file.as_raw_fd(),
        inode: inode(file),
        pool: *pool as u32,
        offset: start - block.address(),
        size: *size,
    };
    SUCCESS
}

fn inode(file: &File) -> u32 {
    file.metadata().map_or(0, |metadata| metadata.ino() as u32)
}

fn attach(handle: &Handle, devices: Devices) -> Option<u64> {
    let &Handle { process, descriptor, offset, size, .. } = handle;
    let file = File::options().read(true).write(true).open(format!("/proc/{process}/fd/{descriptor}")).ok();
    let block = Block::new(Backing::import(file.filter(|file| inode(file) == handle.inode)?)?, devices)?;
    let address = block.address() + offset;
    let allocation = Allocation { size, pool: handle.pool.into(), storage: Storage::Attached(block) };
    Some(HEAP.lock().unwrap().insert(address, allocation))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_ipc_memory_attach(
    handle: &Handle,
    _size: u64,
    agent_count: u32,
    agents: Array<Agent>,
    address: &mut u64,
) -> Status {
    let devices = match agents.take(agent_count as usize) {
        [] => Devices::ALL,
        agents => devices_of(agents).with(devices_of(&[Pool(handle.pool.into()).owner()])),
    };
    give(address, attach(handle, devices), INVALID_ARGUMENT)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_ipc_memory_detach(address: u64) -> Status {
    pools::hsa_amd_memory_pool_free(address)
}
