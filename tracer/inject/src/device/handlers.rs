//! Follows the handlers that HIP gives the HSA runtime, one for each batch of commands. HIP reports times from those,
//! on the runtime's thread, and so at any moment after the program has seen the work end.

use crate::loaded::Object;
use crate::patch::{Patch, Patcher, keep};
use crate::session;
use crate::static_local::static_local;
use crate::thread::shielded;
use anyhow::Result;
use std::arch::naked_asm;
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::mem::transmute;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

const SUCCESS: u32 = 0;
const NOT_INITIALIZED: u32 = 0x100b;
const SYSTEM_INFO_TIMESTAMP_FREQUENCY: u32 = 3;
/// No wait of ours is longer.
const MAX_WAIT_NS: u64 = 250_000_000;
const LOOK_INTERVAL_NS: i64 = 20_000;
const FUNCTIONS: [&str; 4] =
    ["hsa_amd_signal_async_handler", "hsa_shut_down", "hsa_signal_load_relaxed", "hsa_system_get_info"];

type Handle = extern "C-unwind" fn(i64, usize) -> bool;
type AddHandler = extern "C-unwind" fn(u64, u32, i64, Handle, usize) -> u32;
type ShutDown = extern "C-unwind" fn() -> u32;
type ReadSignal = extern "C" fn(u64) -> i64;
type SystemInfo = extern "C" fn(u32, &mut u64) -> u32;
/// Deletes an object of HIP's.
pub type Destructor = extern "C-unwind" fn(usize);

/// One loaded copy of the HSA runtime.
struct HandlerApi {
    register: AddHandler,
    load: ReadSignal,
}

/// What it takes to follow the end of that copy.
struct ShutDownApi {
    shut_down: ShutDown,
    system_info: SystemInfo,
}

/// Handlers are ordered by age. One that another registers carries on that one's work, and is as old.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HandlerId {
    age: u64,
    number: u64,
}

#[derive(Clone, Copy)]
enum Stage {
    Waiting {
        signal: u64,
        load: ReadSignal,
    },
    Reporting,
    /// HIP holds the signal up until a host function of the program's has returned.
    InHostFunction,
}

/// What the runtime holds in place of the handler's own argument.
struct Wrapped {
    id: HandlerId,
    handle: Handle,
    argument: usize,
    waiting: Stage,
}

struct Handlers {
    count: u64,
    pending: BTreeMap<HandlerId, Stage>,
    /// Each with the count of handlers at its death.
    dead: VecDeque<(u64, Destructor, usize)>,
    /// The count at which a wait was in vain. Those handlers are not waited for again.
    given_up_at: u64,
    is_exiting: bool,
}

static HANDLERS: Mutex<Handlers> = Mutex::new(Handlers {
    count: 0,
    pending: BTreeMap::new(),
    dead: VecDeque::new(),
    given_up_at: 0,
    is_exiting: false,
});
/// The key of the process whose handlers those are. A forked child has no thread that would run them.
static OWNER: AtomicU32 = AtomicU32::new(0);
static ARE_FOLLOWED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
struct OnThisThread {
    /// Of the handler that this thread is running, or 0.
    running_age: u64,
    /// With the number 0 for none.
    last_registered: HandlerId,
}

static_local!(unsafe fn handlers_local() -> &Cell<OnThisThread>);

fn handlers() -> Option<MutexGuard<'static, Handlers>> {
    (OWNER.load(Relaxed) == session::key()).then(|| HANDLERS.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn are_followed() -> bool {
    ARE_FOLLOWED.load(Relaxed)
}

pub fn is_runtime(object: &Object) -> bool {
    FUNCTIONS.iter().all(|name| object.export(name).is_some())
}

pub fn hook(object: &Object) -> Result<Patch> {
    let [register, shut_down, load, system_info] =
        FUNCTIONS.map(|name| object.export(name).expect("it is a runtime").code);
    let mut patcher = Patcher::new(register.start, 2)?;
    // SAFETY: these are the signatures in HSA's headers, and a trampoline has that of its function.
    let runtime = unsafe {
        HandlerApi {
            register: transmute::<u64, AddHandler>(patcher.next_trampoline()),
            load: transmute::<u64, ReadSignal>(load.start),
        }
    };
    patcher.add(&register, register_entry as *const () as u64, std::ptr::from_ref(keep(runtime)) as u64)?;
    // SAFETY: as above.
    let runtime = unsafe {
        ShutDownApi {
            shut_down: transmute::<u64, ShutDown>(patcher.next_trampoline()),
            system_info: transmute::<u64, SystemInfo>(system_info.start),
        }
    };
    patcher.add(&shut_down, shut_down_entry as *const () as u64, std::ptr::from_ref(keep(runtime)) as u64)?;
    patcher.commit().inspect(|_| ARE_FOLLOWED.store(true, Relaxed))
}

/// Takes the [`HandlerApi`] in r11.
#[unsafe(naked)]
unsafe extern "C-unwind" fn register_entry() {
    naked_asm!("endbr64", "mov r9, r11", "jmp {on_register}", on_register = sym on_register)
}

extern "C-unwind" fn on_register(
    signal: u64,
    condition: u32,
    value: i64,
    handle: Handle,
    argument: usize,
    runtime: &HandlerApi,
) -> u32 {
    let waiting = Stage::Waiting { signal, load: runtime.load };
    let Some(id) = add(waiting) else {
        return (runtime.register)(signal, condition, value, handle, argument);
    };
    let wrapped = Box::into_raw(Box::new(Wrapped { id, handle, argument, waiting }));
    let status = (runtime.register)(signal, condition, value, run, wrapped as usize);
    if status != SUCCESS {
        // SAFETY: the runtime has not taken it.
        remove(unsafe { Box::from_raw(wrapped) }.id);
    }
    status
}

/// HIP has started. Its first handler may come only as it shuts down, which is too late to prepare for that.
#[inline]
pub fn await_exit() {
    if OWNER.load(Relaxed) == 0 && OWNER.compare_exchange(0, session::key(), Relaxed, Relaxed).is_ok() {
        // SAFETY: the function stays loaded. It comes after HIP's own, and so runs before them.
        unsafe { libc::atexit(on_exit) };
    }
}

fn add(stage: Stage) -> Option<HandlerId> {
    await_exit();
    let (mut handlers, local) = (handlers()?, handlers_local().get());
    handlers.count += 1;
    let number = handlers.count;
    let id = HandlerId { age: if local.running_age == 0 { number } else { local.running_age }, number };
    handlers.pending.insert(id, stage);
    handlers_local().set(OnThisThread { last_registered: id, ..local });
    Some(id)
}

extern "C-unwind" fn run(value: i64, wrapped: usize) -> bool {
    // SAFETY: it is the box from `on_register`, which lasts until the handler declines to run again.
    let Wrapped { id, handle, argument, waiting } = *unsafe { &*(wrapped as *const Wrapped) };
    let reach = |stage, running_age| {
        handlers_local().update(|local| OnThisThread { running_age, ..local });
        handlers()?.pending.get_mut(&id).map(|own| *own = stage)
    };
    reach(if value > 0 { Stage::InHostFunction } else { Stage::Reporting }, id.age);
    let runs_again = handle(value, argument);
    if runs_again {
        reach(waiting, 0);
    } else {
        // SAFETY: as above.
        drop(unsafe { Box::from_raw(wrapped as *mut Wrapped) });
        remove(id);
        handlers_local().update(|local| OnThisThread { running_age: 0, ..local });
    }
    runs_again
}

/// The handler is pending until the objects that it was the last to need are deleted, so that an exit waits for that.
fn remove(id: HandlerId) -> Option<()> {
    loop {
        let mut handlers = handlers()?;
        let oldest = handlers.pending.keys().find(|other| **other != id).map_or(u64::MAX, |other| other.age);
        let Some((_, destructor, object)) = handlers.dead.pop_front_if(|(count, ..)| *count < oldest) else {
            return handlers.pending.remove(&id).map(drop);
        };
        drop(handlers);
        destructor(object);
    }
}

/// Deletes the object once every handler that could still read it has run. That may be now.
pub fn delete_after_reports(destructor: Destructor, object: usize) {
    if handlers().is_some_and(|handlers| handlers.is_exiting) {
        // The devices go next.
        catch_up();
    }
    match handlers().filter(|handlers| !handlers.pending.is_empty()) {
        Some(handlers) if handlers.is_exiting => {}
        Some(mut handlers) => {
            let count = handlers.count;
            handlers.dead.push_back((count, destructor, object));
        }
        None => destructor(object),
    }
}

impl Stage {
    fn has_finished(self) -> bool {
        match self {
            Self::Waiting { signal, load } => load(signal) <= 0,
            Self::Reporting => true,
            Self::InHostFunction => false,
        }
    }
}

/// Waits a while for the reports of work that has finished by now. No report comes while a host function runs, and that
/// is unfinished work.
pub fn catch_up() -> Option<()> {
    let mut due: Vec<_> = {
        let handlers = handlers().filter(|_| handlers_local().get().running_age == 0)?;
        let awaited = handlers.pending.iter().filter(|(id, _)| id.number > handlers.given_up_at);
        awaited.filter(|(_, stage)| stage.has_finished()).map(|(id, _)| *id).collect()
    };
    let is_over = |handlers: &Handlers| {
        due.retain(|id| handlers.pending.contains_key(id));
        due.is_empty() || handlers.pending.values().any(|stage| matches!(stage, Stage::InHostFunction))
    };
    if !wait_until(is_over) {
        let mut handlers = handlers()?;
        handlers.given_up_at = handlers.count;
    }
    Some(())
}

/// The last handler that HIP registered on this thread, since this was last asked.
pub fn take_last_registered() -> Option<HandlerId> {
    let local = handlers_local().get();
    handlers_local().set(OnThisThread { last_registered: HandlerId { age: 0, number: 0 }, ..local });
    Some(local.last_registered).filter(|id| id.number != 0)
}

impl HandlerId {
    fn has_finished_in(self, handlers: &Handlers) -> bool {
        handlers.pending.get(&self).is_none_or(|stage| stage.has_finished())
    }

    /// Whether the GPU has finished its batch.
    pub fn has_finished(self) -> bool {
        handlers().is_some_and(|handlers| self.has_finished_in(&handlers))
    }

    /// The same after a while.
    pub fn finishes_soon(self) -> bool {
        wait_until(|handlers| self.has_finished_in(handlers))
    }
}

fn wait_until(mut holds: impl FnMut(&Handlers) -> bool) -> bool {
    let deadline = hiptape_channel::now() + MAX_WAIT_NS;
    while !handlers().is_some_and(|handlers| holds(&handlers)) {
        if hiptape_channel::now() > deadline {
            return false;
        }
        let interval = libc::timespec { tv_sec: 0, tv_nsec: LOOK_INTERVAL_NS };
        // SAFETY: the time is valid. The C library's own function would act on a pending cancellation.
        unsafe { libc::syscall(libc::SYS_nanosleep, &interval, 0) };
    }
    true
}

/// HIP is about to take itself apart, so no destructor may run late from now on.
extern "C" fn on_exit() {
    shielded(|| {
        catch_up();
        let mut handlers = handlers()?;
        handlers.is_exiting = true;
        handlers.dead.clear();
        Some(())
    });
}

/// Takes the [`ShutDownApi`] in r11.
#[unsafe(naked)]
unsafe extern "C-unwind" fn shut_down_entry() {
    naked_asm!("endbr64", "mov rdi, r11", "jmp {on_shut_down}", on_shut_down = sym on_shut_down)
}

/// Handlers and their signals go with the runtime, and the libraries may go next. But the runtime counts its users, and
/// other functions can share this entry's code, so only the runtime can say whether it has gone.
extern "C-unwind" fn on_shut_down(runtime: &ShutDownApi) -> u32 {
    shielded(catch_up);
    let status = (runtime.shut_down)();
    if (runtime.system_info)(SYSTEM_INFO_TIMESTAMP_FREQUENCY, &mut 0) == NOT_INITIALIZED {
        shielded(|| {
            let mut handlers = handlers()?;
            handlers.pending.clear();
            handlers.dead.clear();
            Some(())
        });
    }
    status
}
