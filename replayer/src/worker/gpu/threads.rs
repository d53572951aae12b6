//! Takes the turns in order, each on the thread that stands for its recorded one: HIP keeps the current device, the last
//! error and a default stream for each thread.

use super::engine::Engine;
use super::engine::issued::Issued;
use super::engine::routine::Workbench;
use super::host_functions;
use super::runtime::own_call_time;
use super::stepping::{Stepped, Stepper};
use crate::calls::schedule::{Entry, Schedule, Turn};
use crate::protocol::sequence::Stage;
use anyhow::Result;
use hiptape_formats::api::Action;
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{Seq, ThreadId};
use hiptape_state::Stream;
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Mutex, MutexGuard};
use std::thread::Thread;
use std::time::{Duration, Instant};

/// A call that overlapped later ones gets this long to return before they go ahead: it may be waiting for them.
const HEAD_START: Duration = Duration::from_millis(50);
/// How long to wait for a host function that is queued: it may lie behind work that waits for a later call.
const PATIENCE: Duration = Duration::from_secs(2);
/// A call that ended during a host function in the recording can be stuck behind it here: at HIP's lock, or in a hardware
/// queue that two streams share.
const LOCKED_OUT: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(4);
/// Host functions have one thread to themselves, since HIP may run one inside another thread's call.
const HOST_FUNCTIONS: ThreadId = ThreadId(u32::MAX);

pub struct Turns {
    pub last_calls: FxHashMap<ThreadId, Seq>,
    /// How many workers take their turns in one order.
    pub workers: usize,
    /// Host functions, pauses and other workers all need a turn for each call.
    pub takes_shortcuts: bool,
}

pub struct Table {
    pub engine: Engine,
    pub stepper: Stepper,
    schedule: Schedule<'static>,
    /// The recorded time from which on no turn is taken.
    end_ns: Option<u64>,
    turns: Turns,
    threads: FxHashMap<ThreadId, Thread>,
    /// The last call that was issued, while it runs and until its head start is over.
    running: Option<(Seq, Instant)>,
    /// How many calls are running that were issued after their recorded starts.
    late_calls: usize,
    /// The count of turns that a stub last saw, and since when it has been that.
    stalled: (u64, Instant),
    /// A turn goes on with the table unlocked.
    is_in_turn: bool,
    /// The next turn waits for stubs to end.
    awaits_host_functions: bool,
    main: Thread,
}

pub type Shared = &'static Mutex<Table>;

pub fn lock(table: Shared) -> MutexGuard<'static, Table> {
    table.lock().expect("a panic ends the worker")
}

fn owner(turn: &Turn) -> ThreadId {
    if turn.entry.is_host_function() { HOST_FUNCTIONS } else { turn.entry.call().thread }
}

/// No turn is taken before the first [`run`].
pub fn lay(engine: Engine, stepper: Stepper, schedule: Schedule<'static>, turns: Turns) -> Shared {
    let (threads, late_calls, is_in_turn, awaits_host_functions) = Default::default();
    let (end_ns, running, main) = (Some(0), None, std::thread::current());
    let table = Table {
        engine,
        stepper,
        schedule,
        end_ns,
        turns,
        threads,
        running,
        late_calls,
        stalled: (0, Instant::now()),
        is_in_turn,
        awaits_host_functions,
        main,
    };
    let table: Shared = Box::leak(Box::new(Mutex::new(table)));
    _ = host_functions::ON_LONG_WAIT.set(Box::new(move |id, turns| Some(table.try_lock().ok()?.unblock(id, turns))));
    table
}

/// Returns when every turn before `end_ns` has been taken. Calls that never returned may still be running then.
pub fn run(table: Shared, end_ns: Option<u64>) {
    lock(table).end_ns = end_ns;
    lock(table).pass_on(table);
    while !lock(table).is_at_end() {
        std::thread::park();
    }
}

impl Table {
    fn or_stop<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.engine.give_up(&error))
    }

    fn next(&self) -> Option<&Turn> {
        self.schedule.peek().filter(|turn| self.end_ns.is_none_or(|end| turn.time < end))
    }

    fn is_at_end(&self) -> bool {
        self.next().is_none() && !self.is_in_turn
    }

    /// The call that would start next, were there no end.
    pub fn next_entry(&self) -> Option<Entry> {
        self.schedule.peek().filter(|turn| turn.is_start).map(|turn| turn.entry.clone())
    }

    fn forget_streams(&mut self, is_going: &dyn Fn(Stream) -> bool) {
        self.engine.forget_streams(is_going);
        self.stepper.pace.forget_streams(is_going);
    }

    /// Wakes the thread whose turn is next.
    fn pass_on(&mut self, table: Shared) {
        let next_time = self.schedule.peek().map_or(u64::MAX, |turn| turn.time);
        self.engine.reporter.progress().next_time.store(next_time, Release);
        match self.next().map(owner) {
            Some(id) => self
                .threads
                .entry(id)
                .or_insert_with(|| std::thread::spawn(move || serve(table, id)).thread().clone())
                .unpark(),
            None => self.main.unpark(),
        }
    }

    /// How long the thread must wait before it looks again, unless its turn has come.
    fn delay(&self, id: ThreadId) -> Option<Duration> {
        let Some(turn) = self.next().filter(|turn| owner(turn) == id && !self.is_in_turn) else {
            return Some(Duration::MAX);
        };
        let reporter = self.engine.reporter;
        let head_start = self.running.and_then(|(_, until)| until.checked_duration_since(Instant::now()));
        head_start.or((!reporter.board.has_reached(turn.time, reporter.worker, self.turns.workers))
            .then_some(Duration::from_micros(50)))
    }

    fn take(&mut self) -> Turn {
        self.engine.reporter.progress().turns.fetch_add(1, Relaxed);
        let turn = self.schedule.take();
        self.or_stop(turn).expect("it was peeked")
    }

    /// Lets a host function that has waited long end now, if nothing has moved since the last time.
    fn unblock(&mut self, id: u64, turns_then: Option<u64>) -> u64 {
        let turns = self.engine.reporter.progress().turns.load(Relaxed);
        if self.stalled.0 != turns {
            self.stalled = (turns, Instant::now());
        }
        let ending = self.schedule.peek().filter(|turn| !turn.is_start && !turn.entry.is_host_function());
        let recorded = ending.map(|turn| Duration::from_nanos(turn.time.saturating_sub(turn.entry.call().start_ns)));
        let is_locked_out = recorded.is_some_and(|recorded| self.stalled.1.elapsed() > LOCKED_OUT + 2 * recorded);
        // One that has started blocked as much in the recording, but for a call that starts here when it ended there.
        let must_end = match self.awaits_host_functions || own_call_time() > HEAD_START {
            true => host_functions::is_running(id) || host_functions::start(id),
            false if host_functions::is_running(id) => {
                turns_then == Some(turns) && self.late_calls > 0 || is_locked_out
            }
            false => turns_then == Some(turns) && host_functions::start(id),
        };
        if must_end {
            let ran = self.engine.run_ahead(id, self.schedule.clone());
            self.or_stop(ran);
        }
        turns
    }
}

fn serve(table: Shared, id: ThreadId) {
    let (mut issued, mut bench) = (None::<Issued>, Workbench::default());
    let mut guard = lock(table);
    loop {
        while let Some(delay) = guard.delay(id) {
            drop(guard);
            std::thread::park_timeout(delay);
            guard = lock(table);
        }
        guard = clear_the_way(table, guard);
        if id == HOST_FUNCTIONS {
            guard = serve_host_function(table, guard);
            continue;
        }
        if guard.turns.takes_shortcuts && issued.is_none() {
            let Table { engine, schedule, turns, .. } = &mut *guard;
            let ran = engine.run_routine(schedule, turns.last_calls.get(&id).copied().unwrap_or_default(), &mut bench);
            guard.or_stop(ran);
            if guard.next().is_none_or(|turn| owner(turn) != id) {
                guard.pass_on(table);
                continue;
            }
        }
        let Turn { entry, is_start, time } = guard.take();
        let (seq, is_late) = (entry.call().seq, usize::from(time > entry.call().start_ns));
        let (Table { engine, stepper, .. }, mut stepped) = (&mut *guard, None);
        if is_start {
            issued = engine.start(entry);
            stepper.release(engine, (seq, Stage::Entry));
            stepped = issued.as_mut().and_then(|issued| stepper.before(engine, issued));
        } else if let Some(issued) = issued.take() {
            engine.finish(issued);
            guard = run_chores(table, guard);
            let Table { engine, stepper, .. } = &mut *guard;
            stepper.show_results(engine, seq, entry.call().outputs());
        }
        for step in issued.iter().flat_map(|issued| &issued.steps).filter(|step| step.action == Action::DestroysStream)
        {
            guard.forget_streams(&|stream| stream == step.stream);
        }
        let is_overlapped = guard.next().is_none_or(|turn| owner(turn) != id);
        if let Some(call) = issued.as_mut().filter(|_| is_start) {
            if is_overlapped {
                guard.running = (!call.is_wait()).then(|| (seq, Instant::now() + HEAD_START));
            }
            let goes_alone = stepped.is_some() && guard.stepper.goes_alone(call);
            guard.is_in_turn |= goes_alone;
            guard.late_calls += is_late;
            guard.pass_on(table);
            loop {
                let runtime = guard.engine.runtime;
                drop(guard);
                match stepped.as_mut().and_then(Stepped::issue_part) {
                    Some(status) => call.give(status),
                    None => call.invoke(runtime),
                }
                call.record_fences(runtime);
                guard = lock(table);
                let Table { engine, stepper, .. } = &mut *guard;
                let Some(left) = stepper.after(engine, call, stepped) else { break };
                guard = end_stubs(table, guard, |table| table.stepper.is_held_up());
                let Table { engine, stepper, .. } = &mut *guard;
                stepped = stepper.next_part(engine, call, left);
            }
            guard.is_in_turn &= !goes_alone;
            guard.late_calls -= is_late;
            guard.running.take_if(|(running, _)| *running == seq);
            guard.engine.returned(call);
        }
        let Table { engine, stepper, .. } = &mut *guard;
        stepper.release(engine, (seq, if is_start { Stage::Work } else { Stage::Exit }));
        if is_overlapped || guard.turns.workers > 1 {
            guard.pass_on(table);
        }
        if !is_start && guard.turns.last_calls.get(&id) == Some(&seq) {
            guard.threads.remove(&id);
            guard.forget_streams(&|stream| matches!(stream, Stream::PerThread { thread, .. } if thread == id));
            return;
        }
    }
}

fn run_chores(table: Shared, mut guard: MutexGuard<'static, Table>) -> MutexGuard<'static, Table> {
    for chore in std::mem::take(&mut guard.engine.memory.filler.due) {
        guard.is_in_turn = true;
        drop(guard);
        _ = chore();
        guard = lock(table);
        guard.is_in_turn = false;
    }
    guard
}

/// No stub gets its turn while another turn waits for the GPU. So those that may hold the GPU up end first.
fn clear_the_way(table: Shared, guard: MutexGuard<'static, Table>) -> MutexGuard<'static, Table> {
    end_stubs(table, guard, |table| {
        let Table { engine, stepper, schedule, .. } = table;
        schedule.peek().is_some_and(|turn| {
            engine.has_unended_stubs() && engine.may_wait_in(turn) || stepper.is_in_the_way_of(engine, turn)
        })
    })
}

fn end_stubs(
    table: Shared,
    mut guard: MutexGuard<'static, Table>,
    is_held_up: impl Fn(&mut Table) -> bool,
) -> MutexGuard<'static, Table> {
    let (mut started, mut pause) = (None, Duration::from_micros(50));
    while is_held_up(&mut guard) && started.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
        guard.awaits_host_functions = true;
        drop(guard);
        std::thread::sleep(pause);
        (guard, pause) = (lock(table), LONGEST_PAUSE.min(2 * pause));
    }
    guard.awaits_host_functions = false;
    guard
}

fn serve_host_function(table: Shared, mut guard: MutexGuard<'static, Table>) -> MutexGuard<'static, Table> {
    let Turn { entry, is_start, .. } = guard.schedule.peek().expect("it is this thread's turn").clone();
    let id = word(entry.call().args);
    while is_start && !guard.engine.went_ahead(&entry) && !host_functions::start(id) {
        drop(guard);
        host_functions::expect(id);
        guard = lock(table);
    }
    guard.take();
    guard.engine.run_host_function(&entry, is_start);
    guard.pass_on(table);
    guard
}
