//! What the threads of one process share.

use crate::device::Progress;
use crate::host::HostMemory;
use crate::host_functions::HostFunctions;
use crate::library::Objects;
use crate::loaded::WALKS;
use crate::symbols::Symbols;
use hiptape_channel::Session;
use hiptape_state::{State, Stream};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, LockResult, Mutex, MutexGuard, OnceLock, PoisonError, RwLockWriteGuard};

#[derive(Default)]
pub struct Shared {
    pub state: State,
    pub symbols: Symbols,
    pub host: HostMemory,
    pub host_functions: HostFunctions,
    pub objects: Objects,
    pub progress: Progress,
}

impl Shared {
    /// Returns the stream's device.
    #[inline]
    pub fn queues_timed_work(&mut self, stream: Stream) -> u32 {
        self.progress.queue(stream);
        self.state.streams.device_of(stream)
    }
}

static SHARED: LazyLock<Mutex<Shared>> = LazyLock::new(Mutex::default);
static KEY: AtomicU32 = AtomicU32::new(0);

type Locks = (LockResult<RwLockWriteGuard<'static, ()>>, MutexGuard<'static, Shared>);

thread_local! {
    static HELD_OVER_FORK: Cell<Option<ManuallyDrop<Locks>>> = const { Cell::new(None) };
}

/// Never held across a call of the program's, or while asking the dynamic loader anything.
#[inline]
pub fn shared() -> MutexGuard<'static, Shared> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

static SESSION: OnceLock<Option<Session>> = OnceLock::new();

/// Joins the recording. A process that never loads a library of ours does not.
pub fn session() -> Option<&'static Session> {
    let join = || {
        let session = Session::open(crate::exec::session_path()?).ok()?;
        KEY.store(session.new_id() + 1, Relaxed);
        // A panic is reported in the trace, and not on the program's stderr.
        std::panic::set_hook(Box::new(|_| {}));
        // SAFETY: the handlers stay loaded, as a preloaded library does.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork_in_child)) };
        Some(session)
    };
    SESSION.get_or_init(join).as_ref()
}

pub fn has_joined() -> bool {
    SESSION.get().is_some_and(Option::is_some)
}

/// Tells this program image from every other in the recording. Never 0.
#[inline]
pub fn key() -> u32 {
    KEY.load(Relaxed)
}

extern "C" fn before_fork() {
    crate::thread::shielded(|| HELD_OVER_FORK.set(Some(ManuallyDrop::new((WALKS.write(), shared())))));
}

extern "C" fn after_fork() {
    drop(HELD_OVER_FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn after_fork_in_child() {
    after_fork();
    KEY.store(session().map_or(0, Session::new_id) + 1, Relaxed);
    crate::thread::forget_parents_ring();
}
