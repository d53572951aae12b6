//! HIP's callback for tracers, by which it asks whether to time each command and later reports the times.
//! There is room for one callback, so the program's own profiler is called from ours.

use super::correlation::find_variable;
use super::tag::Tag;
use crate::live::Live;
use crate::static_local::static_local;
use crate::thread::{is_shielded, shielded, with_thread};
use hiptape_channel::Ran;
use hiptape_formats::trace::SpanKind;
use std::arch::{asm, naked_asm};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

const DOMAIN_COMMANDS: u32 = 2;
const DOMAIN_CALLS: u32 = 3;
const OP_KERNEL: u32 = 0;
const OP_COPY: u32 = 1;
/// In place of a record: should this command be timed?
const QUESTION: usize = 0;
/// In place of a record: one will follow.
const PROMISE: usize = 1;
const YES: i32 = 0;
const NO: i32 = -1;
/// OpenCL's numbers for commands: a kernel and a graph's kernels; then fills of buffers, images and shared memory.
const NAMED_COMMANDS: [u32; 2] = [0x11f0, 0x11f1];
const FILL_COMMANDS: [u32; 3] = [0x1207, 0x1208, 0x120b];
const MAX_SEARCHES: u32 = 256;
const MAX_PROFILER_IDS: usize = 1 << 17;

#[repr(C)]
struct Record {
    domain: u32,
    command: u32,
    op: u32,
    correlation_id: u64,
    begin_ns: u64,
    end_ns: u64,
    agent: u32,
    queue: u64,
    name: *const c_char,
}

type Callback = unsafe extern "C-unwind" fn(u32, u32, *mut Record) -> i32;

/// The callback's state for one copy of HIP.
pub struct Activity {
    is_claimed: AtomicBool,
    /// The program's own callback, or 0.
    profiler: AtomicU64,
    /// Of HIP's correlation id, from the thread pointer; 0 until it is found.
    offset: AtomicI64,
    searches: AtomicU32,
}

/// HIP passes its callback no context, so each copy of HIP needs a function of its own.
const CALLBACKS: [Callback; 4] = [entry::<0>, entry::<1>, entry::<2>, entry::<3>];
static ACTIVITIES: [Activity; CALLBACKS.len()] = [const {
    Activity {
        is_claimed: AtomicBool::new(false),
        profiler: AtomicU64::new(0),
        offset: AtomicI64::new(0),
        searches: AtomicU32::new(0),
    }
}; _];

/// A profiler that follows calls gives their commands ids of its own. This holds the tag that each would have had.
static PROFILER_IDS: Mutex<BTreeMap<u64, Tag>> = Mutex::new(BTreeMap::new());

static_local!(unsafe fn current_tag() -> &Cell<u64>);

/// The tag of the commands that this thread builds.
fn current() -> Tag {
    Tag::from_id(current_tag().get()).unwrap_or(Tag::NONE)
}

impl Activity {
    pub fn claim() -> Option<&'static Self> {
        ACTIVITIES.iter().find(|activity| !activity.is_claimed.swap(true, Relaxed))
    }

    /// Its copy of HIP has been unloaded.
    pub fn release(&self) {
        self.profiler.store(0, Relaxed);
        self.offset.store(0, Relaxed);
        self.searches.store(0, Relaxed);
        self.is_claimed.store(false, Relaxed);
    }

    /// What to register with HIP.
    pub fn callback(&'static self) -> u64 {
        let index = ACTIVITIES.iter().position(|activity| std::ptr::eq(activity, self));
        CALLBACKS[index.expect("there are no others")] as usize as u64
    }

    pub fn set_profiler(&self, callback: u64) {
        self.profiler.store(callback, Release);
    }

    pub fn can_tag(&self) -> bool {
        self.offset.load(Relaxed) != 0
    }

    /// Commands that this thread builds from now on belong to the tag's call.
    pub fn tag_commands(&self, tag: Tag) {
        current_tag().set(tag.id());
        if Tag::from_id(self.correlation_id()).is_some() {
            self.set_correlation_id(0);
        }
    }

    fn correlation_id(&self) -> u64 {
        let (offset, mut id) = (self.offset.load(Relaxed), 0);
        if offset != 0 {
            // SAFETY: HIP's own code keeps a word at this offset, which is the same on every thread.
            unsafe { asm!("mov {}, fs:[{}]", out(reg) id, in(reg) offset, options(nostack, readonly)) };
        }
        id
    }

    fn set_correlation_id(&self, id: u64) {
        // SAFETY: as above; it is only set once the offset is known.
        unsafe { asm!("mov fs:[{}], {}", in(reg) self.offset.load(Relaxed), in(reg) id, options(nostack)) };
    }

    /// The profiler does not see the calls that we make ourselves.
    fn pass_on(&self, domain: u32, op: u32, data: *mut Record) -> i32 {
        // SAFETY: the program registered this callback, or none, and it gets what HIP passed.
        unsafe {
            let profiler = std::mem::transmute::<u64, Option<Callback>>(self.profiler.load(Acquire));
            profiler
                .filter(|_| domain != DOMAIN_CALLS || !is_shielded())
                .map_or(NO, |profiler| profiler(domain, op, data))
        }
    }

    #[cold]
    fn search(&self, resume: u64) {
        if self.searches.load(Relaxed) < MAX_SEARCHES {
            self.searches.fetch_add(1, Relaxed);
            if let Some(offset) = shielded(|| find_variable(resume, &Live::new(0..0))).flatten() {
                self.offset.store(offset, Relaxed);
            }
        }
    }

    /// HIP asks just before it copies the id into a new command.
    #[inline(never)]
    fn answer(&self, op: u32) -> i32 {
        let profilers_answer = self.pass_on(DOMAIN_COMMANDS, op, std::ptr::null_mut());
        if !self.can_tag() {
            return profilers_answer;
        }
        let tag = current().with_profilers_answer(op, profilers_answer == YES);
        current_tag().set(tag.id());
        match self.correlation_id() {
            id if id == 0 || Tag::from_id(id).is_some() => self.set_correlation_id(tag.id()),
            id => _ = shielded(|| remember_profiler_id(id, tag)),
        }
        YES
    }

    #[inline(never)]
    fn report(&self, op: u32, record: &mut Record) -> i32 {
        let id = record.correlation_id;
        let own = Tag::from_id(id);
        let Some(tag) = own.or_else(|| shielded(|| profiler_ids().get(&id).copied())?) else {
            return self.pass_on(DOMAIN_COMMANDS, op, record);
        };
        send(tag, record);
        if !tag.profiler_wants(op) {
            return YES;
        }
        record.correlation_id = if own.is_some() { 0 } else { id };
        let answer = self.pass_on(DOMAIN_COMMANDS, op, record);
        // HIP uses one record for all kernels of a graph.
        record.correlation_id = id;
        answer
    }
}

fn profiler_ids() -> MutexGuard<'static, BTreeMap<u64, Tag>> {
    PROFILER_IDS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remember_profiler_id(id: u64, tag: Tag) {
    let mut ids = profiler_ids();
    ids.entry(id).and_modify(|known| *known = known.merge(tag)).or_insert(tag);
    if ids.len() > MAX_PROFILER_IDS {
        ids.pop_first();
    }
}

fn send(tag: Tag, record: &Record) -> Option<()> {
    let ticket = tag.ticket()?;
    let kind = match record.op {
        OP_KERNEL => SpanKind::Kernel,
        _ if FILL_COMMANDS.contains(&record.command) => SpanKind::Fill,
        _ => SpanKind::Copy,
    };
    let has_name = tag.is_graph() && NAMED_COMMANDS.contains(&record.command) && !record.name.is_null();
    // SAFETY: the records of these commands hold the kernel's name, which lasts until the callback returns.
    let name = if has_name { unsafe { CStr::from_ptr(record.name) }.to_bytes() } else { &[] };
    let Record { agent, begin_ns, end_ns, .. } = *record;
    with_thread(|thread| {
        thread
            .outbox
            .sender
            .ran(thread.outbox.clock.unordered_ticks(), Ran { ticket, kind, agent, begin_ns, end_ns, name })
    })
}

#[unsafe(naked)]
unsafe extern "C-unwind" fn entry<const INDEX: usize>(domain: u32, op: u32, data: *mut Record) -> i32 {
    naked_asm!("endbr64", "mov ecx, {index}", "mov r8, [rsp]", "jmp {on_activity}", index = const INDEX, on_activity = sym on_activity)
}

unsafe extern "C-unwind" fn on_activity(domain: u32, op: u32, data: *mut Record, index: usize, resume: u64) -> i32 {
    let activity = &ACTIVITIES[index];
    if domain == DOMAIN_CALLS && !activity.can_tag() {
        activity.search(resume);
    }
    match data.addr() {
        _ if domain != DOMAIN_COMMANDS || ![OP_KERNEL, OP_COPY].contains(&op) => activity.pass_on(domain, op, data),
        QUESTION => activity.answer(op),
        PROMISE if activity.can_tag() && !current().profiler_wants(op) => YES,
        PROMISE => activity.pass_on(domain, op, data),
        // SAFETY: anything else is a record on HIP's stack.
        _ => activity.report(op, unsafe { &mut *data }),
    }
}
