//! HIP's callback for tracers, by which it asks whether to time each command and later reports the times.
//! There is room for one callback, so the program's own profiler is called from ours.

use super::correlation::find_variable;
use super::handlers;
use super::tag::Tag;
use crate::live::Live;
use crate::static_local::static_local;
use crate::thread::{has_stopped, is_shielded, shielded, with_thread};
use crate::window::is_outside;
use hiptape_channel::Ran;
use hiptape_formats::trace::SpanKind;
use std::arch::{asm, global_asm};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub const REGISTER_CALLBACK: &str = "hipRegisterTracerCallback";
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
const KERNEL_COMMAND: u32 = 0x11f0;
const GRAPH_COMMAND: u32 = 0x11f1;
const FILL_COMMANDS: [u32; 3] = [0x1207, 0x1208, 0x120b];
const MAX_COPIES: usize = 4;
/// For each copy of HIP. The first is for no profiler.
const LINKS: usize = 8;
const ENTRY_SIZE: usize = 16;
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
    name: u64,
}

type Callback = unsafe extern "C-unwind" fn(u32, u32, *mut Record) -> i32;

/// The callback's state for one copy of HIP.
pub struct Activity {
    is_claimed: AtomicBool,
    /// Each callback that the program registers gets an entry point of its own. A profiler may keep the one that it
    /// found, and call it: that must lead to the profiler before it, and not back to itself.
    profilers: [AtomicU64; LINKS],
    /// The link that HIP calls.
    current: AtomicUsize,
    /// Of HIP's correlation id, from the thread pointer; 0 until it is found.
    offset: AtomicI64,
    searches: AtomicU32,
}

static ACTIVITIES: [Activity; MAX_COPIES] = [const {
    Activity {
        is_claimed: AtomicBool::new(false),
        profilers: [const { AtomicU64::new(0) }; _],
        current: AtomicUsize::new(0),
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
        self.profilers.iter().for_each(|profiler| profiler.store(0, Relaxed));
        self.current.store(0, Relaxed);
        self.offset.store(0, Relaxed);
        self.searches.store(0, Relaxed);
        self.is_claimed.store(false, Relaxed);
    }

    /// What to register with HIP.
    pub fn callback(&'static self) -> u64 {
        self.entry_point(self.current.load(Relaxed))
    }

    fn entry_point(&'static self, link: usize) -> u64 {
        let index = ACTIVITIES.iter().position(|activity| std::ptr::eq(activity, self)).expect("there are no others");
        (hiptape_activity_entries as *const () as usize + (index * LINKS + link) * ENTRY_SIZE) as u64
    }

    /// Takes the callback that the program is registering, and returns what HIP is to get in its place.
    pub fn register(&'static self, profiler: u64) -> u64 {
        let is_known = |&link: &usize| [self.profilers[link].load(Relaxed), self.entry_point(link)].contains(&profiler);
        let link = (0..LINKS).find(is_known).unwrap_or_else(|| {
            let link = self.current.load(Relaxed) % (LINKS - 1) + 1;
            self.profilers[link].store(profiler, Release);
            link
        });
        self.current.store(link, Relaxed);
        self.entry_point(link)
    }

    fn can_tag(&self) -> bool {
        self.offset.load(Relaxed) != 0
    }

    pub fn can_time(&self) -> bool {
        self.can_tag() && handlers::are_followed()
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
    fn pass_on(&self, link: usize, domain: u32, op: u32, data: *mut Record) -> i32 {
        // SAFETY: the program registered this callback, or none, and it gets what HIP passed.
        unsafe {
            let profiler = std::mem::transmute::<u64, Option<Callback>>(self.profilers[link].load(Acquire));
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
    fn answer(&self, link: usize, op: u32) -> i32 {
        let profilers_answer = self.pass_on(link, DOMAIN_COMMANDS, op, std::ptr::null_mut());
        if !self.can_time() || has_stopped() || is_outside() {
            return profilers_answer;
        }
        handlers::await_exit();
        let tag = current().with_profilers_answer(op, profilers_answer == YES);
        current_tag().set(tag.id());
        match self.correlation_id() {
            id if id == 0 || Tag::from_id(id).is_some() => self.set_correlation_id(tag.id()),
            id => _ = shielded(|| remember_profiler_id(id, tag)),
        }
        YES
    }

    #[inline(never)]
    fn report(&self, link: usize, op: u32, record: &mut Record) -> i32 {
        let id = record.correlation_id;
        let own = Tag::from_id(id);
        if is_timed(op)
            && let Some(tag) = own.or_else(|| shielded(|| profiler_ids().get(&id).copied())?)
        {
            send(tag, record);
            if !tag.profiler_wants(op) {
                return YES;
            }
        }
        record.correlation_id = if own.is_some() { 0 } else { id };
        let answer = self.pass_on(link, DOMAIN_COMMANDS, op, record);
        // HIP uses one record for all kernels of a graph.
        record.correlation_id = id;
        answer
    }
}

fn is_timed(op: u32) -> bool {
    [OP_KERNEL, OP_COPY].contains(&op)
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
        OP_KERNEL if [KERNEL_COMMAND, GRAPH_COMMAND].contains(&record.command) => SpanKind::Kernel,
        // Newer HIP counts waits for a value, and writes of one, as kernels.
        OP_KERNEL => return None,
        _ if FILL_COMMANDS.contains(&record.command) => SpanKind::Fill,
        _ => SpanKind::Copy,
    };
    let has_name = tag.is_graph() && kind == SpanKind::Kernel && record.name != 0;
    let Record { agent, begin_ns, end_ns, .. } = *record;
    with_thread(|thread| {
        // HIP may take the name from a module that has been unloaded.
        let live = thread.live();
        let name = if has_name { live.text(record.name)? } else { &[] };
        let ran = Ran { ticket, kind, agent, begin_ns, end_ns, is_paired: record.command == GRAPH_COMMAND, name };
        thread.outbox.sender.ran(thread.outbox.clock.unordered_ticks(), ran);
        Some(())
    })?
}

// HIP passes its callback no context, so each link of each copy has an entry point that passes its own number.
global_asm!(
    ".pushsection .text",
    ".globl hiptape_activity_entries",
    ".hidden hiptape_activity_entries",
    ".balign {size}",
    "hiptape_activity_entries:",
    ".set hiptape_link, 0",
    ".rept {count}",
    "endbr64",
    "mov ecx, offset hiptape_link",
    "jmp 2f",
    ".balign {size}",
    ".set hiptape_link, hiptape_link + 1",
    ".endr",
    "2:",
    "mov r8, [rsp]",
    "jmp {on_activity}",
    ".popsection",
    size = const ENTRY_SIZE,
    count = const MAX_COPIES * LINKS,
    on_activity = sym on_activity,
);

unsafe extern "C" {
    fn hiptape_activity_entries();
}

unsafe extern "C-unwind" fn on_activity(domain: u32, op: u32, data: *mut Record, entry: usize, resume: u64) -> i32 {
    let (activity, link) = (&ACTIVITIES[entry / LINKS], entry % LINKS);
    let is_from_hip = link == activity.current.load(Relaxed);
    if is_from_hip && domain == DOMAIN_CALLS && !activity.can_tag() {
        activity.search(resume);
    }
    match data.addr() {
        _ if domain != DOMAIN_COMMANDS => activity.pass_on(link, domain, op, data),
        QUESTION | PROMISE if !is_from_hip || !is_timed(op) => activity.pass_on(link, domain, op, data),
        QUESTION => activity.answer(link, op),
        PROMISE if activity.can_time() && !has_stopped() && !is_outside() && !current().profiler_wants(op) => YES,
        PROMISE => activity.pass_on(link, domain, op, data),
        // SAFETY: anything else is a record on HIP's stack. No profiler has seen one that still has our tag.
        _ if is_from_hip || Tag::from_id(unsafe { (*data).correlation_id }).is_some() => {
            // SAFETY: as above.
            activity.report(link, op, unsafe { &mut *data })
        }
        _ => activity.pass_on(link, domain, op, data),
    }
}
