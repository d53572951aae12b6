//! Device memory and signals that are shared between processes.

use super::agents::{Agent, devices_of};
use super::pools::Pool;
use super::signals::{self, Signal};
use super::*;
use crate::memory::heap::{Allocation, Block, HEAP, Storage};
use crate::memory::{Devices, PAGE, backing::Backing, backing::new_file};
use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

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

impl Handle {
    fn of(file: &File) -> Self {
        let (process, descriptor) = (std::process::id(), file.as_raw_fd());
        Self { process, descriptor, inode: inode(file), pool: 0, offset: 0, size: 0 }
    }

    fn open(&self) -> Option<File> {
        let &Self { process, descriptor, .. } = self;
        let file = File::options().read(true).write(true).open(format!("/proc/{process}/fd/{descriptor}")).ok();
        file.filter(|file| inode(file) == self.inode)
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_ipc_memory_create(address: u64, _size: u64, handle: &mut Handle) -> Status {
    let heap = HEAP.lock().unwrap();
    let Some((start, Allocation { size, pool, storage: Storage::Device(block) })) = heap.find(address) else {
        return INVALID_ARGUMENT;
    };
    let whole = Handle::of(block.backing.export());
    *handle = Handle { pool: *pool as u32, offset: start - block.address(), size: *size, ..whole };
    SUCCESS
}

fn inode(file: &File) -> u32 {
    file.metadata().map_or(0, |metadata| metadata.ino() as u32)
}

fn attach(handle: &Handle, devices: Devices) -> Option<u64> {
    let &Handle { offset, size, .. } = handle;
    let block = Block::new(Backing::import(handle.open()?)?, devices)?;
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

/// The page of each shared signal, by the signal's address.
static SIGNALS: Mutex<BTreeMap<usize, File>> = Mutex::new(BTreeMap::new());

fn open_signal(page: File) -> Option<signals::Handle> {
    Signal::shared(&page).inspect(|&signal| _ = SIGNALS.lock().unwrap().insert(std::ptr::from_ref(signal).addr(), page))
}

pub fn new_signal(value: i64) -> Option<signals::Handle> {
    let page = new_file();
    page.set_len(PAGE).ok()?;
    open_signal(page).inspect(|signal| signal.value.store(value, SeqCst))
}

/// Whether it was a shared one.
pub fn close_signal(signal: signals::Handle) -> bool {
    SIGNALS.lock().unwrap().remove(&std::ptr::from_ref(signal).addr()).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_ipc_signal_create(signal: usize, handle: &mut Handle) -> Status {
    give(handle, SIGNALS.lock().unwrap().get(&signal).map(Handle::of), INVALID_ARGUMENT)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_ipc_signal_attach(handle: &Handle, signal: &mut Option<signals::Handle>) -> Status {
    *signal = handle.open().and_then(open_signal);
    signal.map_or(INVALID_ARGUMENT, |_| SUCCESS)
}
