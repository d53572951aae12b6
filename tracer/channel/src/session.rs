//! The shared memory of one recording: a header, and a slot for each thread's ring. It has no name in any file system,
//! so it is private to the user, counts against no /dev/shm limit, and is gone with its last user.

use crate::bell::Bell;
use crate::clock::Clock;
use crate::exits::Exits;
use crate::steering::Steering;
use memmap2::{MmapOptions, MmapRaw};
use std::ffi::CStr;
use std::fs::{File, Permissions};
use std::io::{Error, Result};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

/// The name of the anonymous file that holds a session.
pub const SESSION_NAME: &CStr = c"hiptape-session";

/// How many threads can be recorded at one time.
const MAX_SLOTS: usize = 8192;
/// A page for a ring's counters, and its records.
pub(crate) const SLOT_SIZE: usize = 4096 + (2 << 20);
const HEADER_SIZE: usize = size_of::<Header>().next_multiple_of(4096);
/// A thread takes this many at a time, so that threads seldom touch the counter.
const TICKET_BATCH: u64 = 64;
const MAGIC: u64 = u64::from_le_bytes(*b"hiptape\0");
const CLOSED: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub light: bool,
    pub device_times: bool,
    /// Each call that has a line gets its whole native stack, as failed calls always do.
    pub stacks: bool,
    /// What each collective sends and receives is stored.
    pub collectives: bool,
}

#[repr(C)]
struct Header {
    magic: AtomicU64,
    light: AtomicBool,
    device_times: AtomicBool,
    stacks: AtomicBool,
    collectives: AtomicBool,
    clock_is_counter: AtomicBool,
    stopped: AtomicBool,
    next_id: AtomicU32,
    last_ticket: AtomicU64,
    lost_threads: AtomicU32,
    doorbell: Bell,
    slots_used: AtomicU32,
    /// 0 for a free slot, else the pid of its sender, with `CLOSED` once that has finished.
    slots: [AtomicU32; MAX_SLOTS],
    exits: Exits,
    steering: Steering,
}

/// A slot that a thread has claimed.
#[derive(Clone, Copy)]
pub struct Slot {
    pub index: usize,
    pub pid: u32,
    pub closed: bool,
}

pub struct Session {
    path: PathBuf,
    inode: u64,
    slot_count: usize,
    header: MmapRaw,
    /// Only the collector keeps a descriptor: a program may close all of its own.
    _owner: Option<File>,
}

impl Session {
    /// An anonymous file, and the path by which this user's other processes open it while it is open here.
    pub fn anonymous_file(name: &CStr) -> Result<(File, PathBuf)> {
        // SAFETY: `name` is a C string, and a descriptor that memfd_create returns has no other owner.
        // glibc has a function for it only from 2.27 on.
        let file = match unsafe { libc::syscall(libc::SYS_memfd_create, name.as_ptr(), libc::MFD_CLOEXEC) as i32 } {
            -1 => return Err(Error::last_os_error()),
            // SAFETY: as above.
            fd => unsafe { File::from_raw_fd(fd) },
        };
        file.set_permissions(Permissions::from_mode(0o600))?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        Ok((file, path.into()))
    }

    pub fn create(options: Options) -> Result<Self> {
        let (file, path) = Self::anonymous_file(SESSION_NAME)?;
        file.set_len(file_size_limit().min((HEADER_SIZE + MAX_SLOTS * SLOT_SIZE) as u64))?;
        let session = Self { _owner: Some(file), ..Self::map(path)? };
        session.header().magic.store(MAGIC, Relaxed);
        session.header().light.store(options.light, Relaxed);
        session.header().device_times.store(options.device_times, Relaxed);
        session.header().stacks.store(options.stacks, Relaxed);
        session.header().collectives.store(options.collectives, Relaxed);
        session.header().clock_is_counter.store(Clock::of_this_machine().is_counter, Relaxed);
        Ok(session)
    }

    pub fn open(path: PathBuf) -> Result<Self> {
        // The path may have outlived the collector, and lead to another process's file.
        let is_session = |session: &Self| session.header().magic.load(Relaxed) == MAGIC;
        Some(Self::map(path)?).filter(is_session).ok_or_else(|| Error::other("not a hiptape session"))
    }

    fn map(path: PathBuf) -> Result<Self> {
        let metadata = path.metadata()?;
        let slot_count = (metadata.len() as usize).saturating_sub(HEADER_SIZE) / SLOT_SIZE;
        if slot_count == 0 {
            return Err(Error::other("it has no room for a ring"));
        }
        let header =
            MmapOptions::new().len(HEADER_SIZE).map_raw(&File::options().read(true).write(true).open(&path)?)?;
        Ok(Self { path, inode: metadata.ino(), slot_count, header, _owner: None })
    }

    pub fn path(&self) -> &PathBuf {
        &self.path
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping is large enough and page-aligned, and holds only atomics, for which zeros are valid.
        unsafe { &*self.header.as_ptr().cast() }
    }

    pub fn options(&self) -> Options {
        let Header { light, device_times, stacks, collectives, .. } = self.header();
        let [light, device_times, stacks, collectives] =
            [light, device_times, stacks, collectives].map(|it| it.load(Relaxed));
        Options { light, device_times, stacks, collectives }
    }

    pub fn clock(&self) -> Clock {
        Clock { is_counter: self.header().clock_is_counter.load(Relaxed) }
    }

    /// A number that no other caller in any recorded process gets.
    pub fn new_id(&self) -> u32 {
        self.header().next_id.fetch_add(1, Relaxed)
    }

    /// Numbers for [`crate::Ticket`]s.
    pub fn new_tickets(&self) -> Range<u64> {
        let first = self.header().last_ticket.fetch_add(TICKET_BATCH, Relaxed) + 1;
        first..first + TICKET_BATCH
    }

    pub(crate) fn map_slot(&self, index: usize) -> Result<MmapRaw> {
        let file = File::options().read(true).write(true).open(&self.path)?;
        if file.metadata()?.ino() != self.inode {
            return Err(Error::other("the collector has gone"));
        }
        MmapOptions::new().offset((HEADER_SIZE + index * SLOT_SIZE) as u64).len(SLOT_SIZE).map_raw(&file)
    }

    /// A thread that gets none is counted, so that the trace can say so.
    pub(crate) fn claim_slot(&self) -> Option<(usize, MmapRaw)> {
        let header = Some(self.header()).filter(|header| !header.stopped.load(Acquire))?;
        let claim = |slot: &AtomicU32| slot.compare_exchange(0, std::process::id(), AcqRel, Relaxed).is_ok();
        let slot = header.slots.iter().take(self.slot_count).position(claim).and_then(|index| {
            header.slots_used.fetch_max(index as u32 + 1, AcqRel);
            Some((index, self.map_slot(index).ok()?))
        });
        slot.or_else(|| {
            self.lose_thread();
            None
        })
    }

    pub(crate) fn lose_thread(&self) {
        self.header().lost_threads.fetch_add(1, Relaxed);
    }

    pub(crate) fn close(&self, index: usize) {
        self.header().slots[index].fetch_or(CLOSED, Release);
    }

    pub fn exits(&self) -> &Exits {
        &self.header().exits
    }

    #[inline]
    pub fn steering(&self) -> &Steering {
        &self.header().steering
    }

    pub fn lost_threads(&self) -> u32 {
        self.header().lost_threads.load(Relaxed)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let header = self.header();
        let states = header.slots.iter().take(header.slots_used.load(Acquire) as usize).map(|slot| slot.load(Acquire));
        let claimed = states.enumerate().filter(|(_, state)| *state != 0);
        claimed.map(|(index, state)| Slot { index, pid: state & !CLOSED, closed: state & CLOSED != 0 })
    }

    pub(crate) fn free(&self, slot: Slot) {
        self.header().slots[slot.index].store(0, Release);
    }

    /// Tells all senders that nothing more will be read.
    pub fn stop(&self) {
        self.header().stopped.store(true, Release);
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.header().stopped.load(Acquire) || !self.path.exists()
    }

    /// Sleeps until the time is up or a ring is filling.
    pub fn sleep(&self, time: Duration) {
        self.header().doorbell.wait(time);
    }

    pub fn wake(&self) {
        self.header().doorbell.ring();
    }
}

/// It holds for shared memory too.
pub fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: u64::MAX, rlim_max: 0 };
    // SAFETY: `limit` takes the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}
