//! The bytes behind device addresses: a device's physical memory.

use super::{PAGE, mapping::Mapping, page_table};
use crate::settings::{MAX_DEVICES, SETTINGS};
use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

static USED: [AtomicU64; MAX_DEVICES] = [const { AtomicU64::new(0) }; MAX_DEVICES];
/// For each backing by host address, which pages are still to be filled with garbage.
static UNTOUCHED: Mutex<BTreeMap<u64, Vec<bool>>> = Mutex::new(BTreeMap::new());

/// The CPU's first use of a page goes unseen, so garbage cannot wait for it. The limit keeps a huge allocation cheap.
const GARBAGE_IN_BAR: u64 = 4 << 20;

pub struct Backing {
    pub bytes: Mapping,
    /// The device whose memory this uses up.
    device: Option<usize>,
    /// Without a large BAR it is made on first export, so that ordinary allocations use no descriptor.
    file: OnceLock<File>,
}

pub fn available(device: usize) -> u64 {
    SETTINGS.memory_bytes - USED[device].load(Relaxed)
}

/// Endless words that differ on every call.
pub fn garbage() -> impl Iterator<Item = u64> {
    hiptape_emulator::garbage(RandomState::new().hash_one(()))
}

/// Gives their garbage to those pages of a host range that belong to a backing and have none yet.
pub fn fill_untouched(host: u64, size: u64) {
    let mut backings = UNTOUCHED.lock().unwrap();
    let Some((&start, untouched)) = backings.range_mut(..=host).next_back() else { return };
    for page in (host..host + size).step_by(PAGE as usize) {
        if untouched.get_mut(((page - start) / PAGE) as usize).is_some_and(std::mem::take) {
            // SAFETY: a backing stays mapped while it is listed, and no device has used this page yet.
            let words = unsafe { std::slice::from_raw_parts_mut(page as *mut u64, PAGE as usize / 8) };
            words.iter_mut().zip(garbage()).for_each(|(word, random)| *word = random);
        }
    }
}

pub fn new_file() -> File {
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(c"softgpu".as_ptr(), libc::MFD_CLOEXEC) };
    assert!(fd >= 0, "memfd_create: {}", std::io::Error::last_os_error());
    // SAFETY: the descriptor is new, so nothing else owns it.
    unsafe { File::from_raw_fd(fd) }
}

impl Backing {
    /// New memory of a device, or of the host. `size` is a number of whole pages, in bytes.
    pub fn new(device: Option<usize>, size: u64) -> Option<Self> {
        let bytes = Mapping::private(size)?;
        if let Some(device) = device {
            let fits = |used: u64| used.checked_add(size).filter(|&sum| sum <= SETTINGS.memory_bytes);
            USED[device].fetch_update(Relaxed, Relaxed, fits).ok()?;
            UNTOUCHED.lock().unwrap().insert(bytes.address, vec![!SETTINGS.large_bar; (size / PAGE) as usize]);
        }
        let backing = Self { bytes, device, file: OnceLock::new() };
        if backing.is_in_bar() {
            let file = backing.file.get_or_init(new_file);
            file.set_len(size).ok()?;
            backing.bytes.overlay(backing.bytes.address, size, Some(file));
            backing.spoil(0, size.min(GARBAGE_IN_BAR));
        }
        Some(backing)
    }

    /// Whether the CPU can reach it at a device address too.
    pub fn is_in_bar(&self) -> bool {
        SETTINGS.large_bar && self.device.is_some()
    }

    /// Memory that `export` gave out, in this process or another.
    pub fn import(file: File) -> Option<Self> {
        let bytes = Mapping::shared(&file, file.metadata().ok()?.len())?;
        Some(Self { bytes, device: None, file: file.into() })
    }

    pub fn export(&self) -> &File {
        self.file.get_or_init(|| {
            let mut file = new_file();
            let Mapping { address, size } = self.bytes;
            page_table::while_paused(|| {
                fill_untouched(address, size);
                // SAFETY: the range is mapped, and no device writes to it during the pause.
                let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, size as usize) };
                file.write_all(bytes).expect("cannot share device memory");
                self.bytes.overlay(address, size, Some(&file));
            });
            file
        })
    }

    /// Makes a part new again, for the next allocation that is packed there.
    pub fn spoil(&self, offset: u64, size: u64) {
        if let Some(untouched) = UNTOUCHED.lock().unwrap().get_mut(&self.bytes.address) {
            untouched[(offset / PAGE) as usize..((offset + size) / PAGE) as usize].fill(true);
        }
        // The CPU or another process may write there first, and would not know of garbage that is still due.
        if self.file.get().is_some() {
            fill_untouched(self.bytes.address + offset, size);
        }
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        if let Some(device) = self.device {
            USED[device].fetch_sub(self.bytes.size, Relaxed);
            UNTOUCHED.lock().unwrap().remove(&self.bytes.address);
        }
    }
}
