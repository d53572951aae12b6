//! Each thread's own recorder, and the shield between our code and the program's.

use crate::callers::Callers;
use crate::collectives::pending::Collectives;
use crate::device::tickets::Tickets;
use crate::live::Live;
use crate::outbox::Outbox;
use crate::session;
use crate::stacks::SentStacks;
use crate::static_local::static_local;
use crate::window;
use hiptape_channel::Notice;
use hiptape_formats::api::{Function, Model};
use hiptape_formats::ids::ThreadId;
use hiptape_formats::trace::{Circumstance, Fact};
use hiptape_state::Maker;
use std::any::Any;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Default)]
pub struct Scratch {
    pub args: Vec<u8>,
    pub buffer: Vec<u8>,
}

pub struct Thread {
    pub id: ThreadId,
    pub outbox: Outbox,
    pub callers: Callers,
    pub stacks: SentStacks,
    pub tickets: Tickets,
    pub collectives: Collectives,
    /// Whose doing its next call is.
    pub maker: Maker,
    /// Buffers of finished calls, kept so that the next ones allocate nothing.
    pub spare: Vec<Scratch>,
    stack: Range<u64>,
}

struct Local {
    thread: Cell<*mut Thread>,
    /// It got no ring, and does not ask again.
    is_lost: Cell<bool>,
    is_shielded: Cell<bool>,
    errno: Cell<*const Cell<c_int>>,
}

static HAS_STOPPED: AtomicBool = AtomicBool::new(false);

static_local!(unsafe fn local() -> &Local);

impl Local {
    #[inline(always)]
    fn shielded<T>(&self, ours: impl FnOnce() -> Option<T>) -> Option<T> {
        if self.is_shielded.replace(true) {
            return None;
        }
        // SAFETY: errno's place is valid for as long as the thread runs.
        let errno = unsafe {
            if self.errno.get().is_null() {
                self.errno.set(libc::__errno_location().cast());
            }
            &*self.errno.get()
        };
        let saved = errno.get();
        let result = catch_unwind(AssertUnwindSafe(ours)).unwrap_or_else(|panic| self.report(panic).and(None));
        errno.set(saved);
        self.is_shielded.set(false);
        result
    }

    #[cold]
    fn start(&self) -> Option<()> {
        if !self.is_lost.get() {
            self.thread.set(uncancellable(Thread::start).unwrap_or_default());
            self.is_lost.set(self.thread.get().is_null());
            HAS_STOPPED.fetch_or(self.is_lost.get(), Relaxed);
        }
        (!self.is_lost.get()).then_some(())
    }

    #[cold]
    fn report(&self, panic: Box<dyn Any + Send>) -> Option<()> {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        // SAFETY: the code that had borrowed the thread has been unwound.
        let thread = unsafe { self.thread.get().as_mut() }?;
        thread.outbox.gap(format!("the recorder failed: {}", text.unwrap_or_default()));
        Some(())
    }
}

/// Runs our own code. It leaves errno alone, lets no panic out, and records none of the calls that it makes.
/// Inside our own code, as in a signal handler that interrupted it, nothing runs.
pub fn shielded<T>(ours: impl FnOnce() -> T) -> Option<T> {
    local().shielded(|| Some(ours()))
}

/// Whether our own code is running, so that a call of HIP's is not the program's.
pub fn is_shielded() -> bool {
    local().is_shielded.get()
}

/// Runs our own code with the thread's recorder, if it is being recorded.
#[inline(always)]
pub fn with_thread<T>(ours: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    let local = local();
    local.shielded(|| {
        if local.thread.get().is_null() {
            local.start()?;
        }
        // SAFETY: only this thread has the pointer, and the shield keeps it from being borrowed twice.
        let thread = unsafe { &mut *local.thread.get() };
        if thread.outbox.sender.is_abandoned() {
            HAS_STOPPED.store(true, Relaxed);
            return None;
        }
        Some(ours(thread))
    })
}

/// Whether some thread's calls go unseen, as all do once the collector takes no more.
pub fn has_stopped() -> bool {
    HAS_STOPPED.load(Relaxed)
}

pub fn report_gap(reason: String) {
    with_thread(|thread| thread.outbox.fact(Fact::Gap { reason }));
}

pub fn forget_parents_ring() {
    local().is_lost.set(false);
    let inherited = local().thread.replace(null_mut());
    // If the fork interrupted our own code, that code still holds the thread.
    if !inherited.is_null() && !is_shielded() {
        // SAFETY: it came from a box, and nothing else refers to it.
        drop(unsafe { Box::from_raw(inherited) });
    }
}

impl Thread {
    #[cold]
    fn start() -> Option<*mut Self> {
        let session = session::joined()?;
        let mut sender = session.claim()?;
        let (tid, parent_pid) = (tid(), std::os::unix::process::parent_id());
        let read = |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        sender.notice(&Notice::Thread {
            process: session::key(),
            pid: std::process::id(),
            parent_pid,
            command: read("/proc/self/cmdline").split_terminator('\0').map(String::from).collect(),
            folder: std::fs::read_link("/proc/self/cwd").unwrap_or_default().display().to_string(),
            tid,
            name: read("/proc/thread-self/comm").trim_end().into(),
        });
        if let Some(step) = window::greeting() {
            sender.notice(&Notice::Checkpoint { time: session.clock().ticks(), step });
        }
        close_at_thread_exit();
        Some(Box::into_raw(Box::new(Self {
            id: ThreadId(session.new_id()),
            outbox: Outbox::new(sender, session),
            callers: Callers::default(),
            stacks: SentStacks::default(),
            tickets: Tickets::default(),
            collectives: Collectives::default(),
            maker: Maker::Program,
            spare: Vec::new(),
            stack: (tid == std::process::id()).then(first_stack).flatten().unwrap_or_else(stack_bounds),
        })))
    }

    /// Goes into a call. Returns whose doing that is, which must be put back when it ends.
    #[inline]
    pub fn nest(&mut self, function: &Function) -> Maker {
        let inside = self.maker.inside(function, || None);
        std::mem::replace(&mut self.maker, inside)
    }

    /// Whether the call that returns to this address is RCCL's own doing.
    pub fn is_in_network(&self, return_address: u64) -> bool {
        self.maker == Maker::Network || self.callers.is_networked(return_address) && !self.collectives.is_lending
    }

    /// Records the start of one of the program's own callbacks, by its name in the model. Returns what `nest` does.
    pub fn enter_callback(&mut self, name: &str, caller: u32, argument: u64) -> Maker {
        let id = Model::builtin().function_named(name).expect("the model has each callback");
        self.outbox.enter(Some(id.0), caller, &argument.to_le_bytes());
        self.nest(&Model::builtin()[id])
    }

    #[inline]
    pub fn live(&self) -> Live {
        Live::new(self.stack_in_use())
    }

    /// The slot of the stack of the call whose return address lies at `place`.
    /// This asks the loader, so the process's shared state must not be locked.
    #[inline]
    pub fn stack_of(&mut self, place: u64) -> Option<u32> {
        Some(self.stacks.slot(self.stack_from(place), self.outbox.stacks, &mut self.outbox.sender))
    }

    /// Gives the next exit a whole stack, on the same terms.
    #[cold]
    pub fn send_stack_if_failed(&mut self, function: &Function, status: u64, place: u64) {
        if status != 0 && !function.is_answer(status) {
            let slot = self.stacks.slot(self.stack_from(place), true, &mut self.outbox.sender);
            self.outbox.sender.stack(slot);
        }
    }

    /// The part of its stack from a return address outwards.
    #[inline]
    pub fn stack_from(&self, place: u64) -> Range<u64> {
        place..if self.stack.contains(&place) { self.stack.end } else { place + 8 }
    }

    /// The rest of its stack, with that return address. Empty in a coroutine.
    pub fn stack_below(&self, place: u64) -> Range<u64> {
        if self.stack.contains(&place) { self.stack.start..place + 8 } else { 0..0 }
    }

    /// Empty in a coroutine, which runs on a stack of its own.
    #[inline]
    fn stack_in_use(&self) -> Range<u64> {
        let here = (&raw const self) as u64;
        if self.stack.contains(&here) { here..self.stack.end } else { 0..0 }
    }
}

pub fn tid() -> u32 {
    // SAFETY: the call has no precondition.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Opening a file would act on a cancellation that the program has pending.
fn uncancellable<T>(ours: fn() -> T) -> T {
    const DISABLE: c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, earlier: &mut c_int) -> c_int;
    }
    let mut earlier = 0;
    pthread_setcancelstate(DISABLE, &mut earlier);
    let result = ours();
    pthread_setcancelstate(earlier, &mut 0);
    result
}

fn close_at_thread_exit() {
    extern "C" fn close(_: *mut c_void) {
        let thread = local().thread.replace(null_mut());
        if !thread.is_null() {
            // SAFETY: it came from a box, and no call is running on the thread.
            let mut thread = unsafe { Box::from_raw(thread) };
            if session::is_exiting() {
                shielded(|| thread.outbox.circumstance(Circumstance::ThreadEnded { tid: tid() }));
            }
            thread.outbox.sender.close();
        }
    }
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let mut key = 0;
    // SAFETY: the key is only used once it is created, and its value only has to be other than null.
    unsafe {
        if let Some(key) = KEY.get_or_init(|| (libc::pthread_key_create(&mut key, Some(close)) == 0).then_some(key)) {
            libc::pthread_setspecific(*key, std::ptr::dangling());
        }
    }
}

/// The process's first stack, if this runs on it. The C library would ask the program's allocator, which in a
/// constructor may not have started.
fn first_stack() -> Option<Range<u64>> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let end_of = |line: &str| u64::from_str_radix(line.split([' ', '-']).nth(1)?, 16).ok();
    let maps = String::from_utf8_lossy(&maps);
    let (below, own) = maps.lines().zip(maps.lines().skip(1)).find(|(_, line)| line.ends_with(" [stack]"))?;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` takes the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
    let (start, end) = (end_of(below)?, end_of(own)?);
    Some(start.max(end.saturating_sub(limit.rlim_cur))..end).filter(|stack| stack.contains(&(&raw const limit as u64)))
}

fn stack_bounds() -> Range<u64> {
    let (mut start, mut size) = (null_mut(), 0);
    // SAFETY: the attributes are read only once they are filled in, and then destroyed.
    unsafe {
        let mut attributes = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
    start as u64..start as u64 + size as u64
}
