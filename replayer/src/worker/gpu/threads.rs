//! Takes the turns in order, each on the thread that stands for its recorded one: HIP keeps the current device, the last
//! error and a default stream for each thread.

use super::engine::Engine;
use super::engine::issued::Issued;
use super::engine::routine::Workbench;
use super::host_functions;
use crate::calls::schedule::{Entry, Schedule, Turn};
use anyhow::Result;
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{Seq, ThreadId};
use rustc_hash::FxHashMap;
use std::collections::HashSet;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Mutex, MutexGuard};
use std::thread::Thread;
use std::time::{Duration, Instant};

/// A call that overlapped later ones gets this long to return before they go ahead: it may be waiting for them.
const HEAD_START: Duration = Duration::from_millis(50);
/// Host functions have one thread to themselves, since HIP may run one inside another thread's call.
const HOST_FUNCTIONS: ThreadId = ThreadId(u32::MAX);

pub struct Table {
    pub engine: Engine,
    schedule: Schedule<'static>,
    /// The recorded time from which on no turn is taken.
    end_ns: Option<u64>,
    last_calls: FxHashMap<ThreadId, Seq>,
    threads: FxHashMap<ThreadId, Thread>,
    /// The last call that was issued, while it runs and until its head start is over.
    running: Option<(Seq, Instant)>,
    /// Runs of host functions that were replayed ahead of their turns.
    hurried: HashSet<Seq>,
    /// How many workers take their turns in one order.
    workers: usize,
    main: Thread,
}

type Shared = &'static Mutex<Table>;

fn lock(table: Shared) -> MutexGuard<'static, Table> {
    table.lock().expect("a panic ends the worker")
}

fn owner(turn: &Turn) -> ThreadId {
    if turn.entry.is_host_function() { HOST_FUNCTIONS } else { turn.entry.call().thread }
}

/// Returns when every turn has been taken. Calls that never returned may still be running then.
pub fn run(
    engine: Engine,
    schedule: Schedule<'static>,
    end_ns: Option<u64>,
    last_calls: FxHashMap<ThreadId, Seq>,
    workers: usize,
) -> Shared {
    let (threads, hurried) = Default::default();
    let table = Table {
        engine,
        schedule,
        end_ns,
        last_calls,
        threads,
        running: None,
        hurried,
        workers,
        main: std::thread::current(),
    };
    let table: Shared = Box::leak(Box::new(Mutex::new(table)));
    _ = host_functions::ON_IMPATIENCE.set(Box::new(move |id, turns| lock(table).hurry(id, turns)));
    lock(table).pass_on(table);
    while lock(table).next().is_some() {
        std::thread::park();
    }
    table
}

impl Table {
    fn or_stop<T>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.engine.give_up(&error))
    }

    fn next(&self) -> Option<&Turn> {
        self.schedule.peek().filter(|turn| self.end_ns.is_none_or(|end| turn.time < end))
    }

    /// The call that would start next, were there no end.
    pub fn next_entry(&self) -> Option<Entry> {
        self.schedule.peek().filter(|turn| turn.is_start).map(|turn| turn.entry.clone())
    }

    /// Wakes the thread whose turn is next.
    fn pass_on(&mut self, table: Shared) {
        let next = self.next();
        self.engine.reporter.progress().next_time.store(next.map_or(u64::MAX, |turn| turn.time), Release);
        match next.map(owner) {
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
        let Some(turn) = self.next().filter(|turn| owner(turn) == id) else { return Some(Duration::MAX) };
        let reporter = self.engine.reporter;
        let head_start = self.running.and_then(|(_, until)| until.checked_duration_since(Instant::now()));
        head_start.or((!reporter.board.has_reached(turn.time, reporter.worker, self.workers))
            .then_some(Duration::from_micros(50)))
    }

    fn take(&mut self) -> Turn {
        self.engine.reporter.progress().turns.fetch_add(1, Relaxed);
        let turn = self.schedule.take();
        self.or_stop(turn).expect("it was peeked")
    }

    /// If nothing has moved since the last time, replays a host function's next run now.
    fn hurry(&mut self, id: u64, turns_then: Option<u64>) -> u64 {
        let turns = self.engine.reporter.progress().turns.load(Relaxed);
        if turns_then == Some(turns) && host_functions::start(id) {
            let run = self.next_run(id);
            if let Some(entry) = self.or_stop(run) {
                self.hurried.insert(entry.call().seq);
                for is_start in [true, false] {
                    self.engine.run_host_function(&entry, is_start);
                }
            }
            host_functions::release(id);
        }
        turns
    }

    fn next_run(&self, id: u64) -> Result<Option<Entry>> {
        let mut ahead = self.schedule.clone();
        while let Some(Turn { entry, is_start, .. }) = ahead.take()? {
            if is_start
                && entry.is_host_function()
                && word(entry.call().args) == id
                && !self.hurried.contains(&entry.call().seq)
            {
                return Ok(Some(entry));
            }
        }
        Ok(None)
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
        if id == HOST_FUNCTIONS {
            guard = serve_host_function(table, guard);
            continue;
        }
        if guard.engine.takes_shortcuts && issued.is_none() {
            let Table { engine, schedule, last_calls, .. } = &mut *guard;
            let ran = engine.run_routine(schedule, last_calls.get(&id).copied().unwrap_or_default(), &mut bench);
            guard.or_stop(ran);
            if guard.next().is_none_or(|turn| owner(turn) != id) {
                guard.pass_on(table);
                continue;
            }
        }
        let Turn { entry, is_start, .. } = guard.take();
        let seq = entry.call().seq;
        if is_start {
            issued = guard.engine.start(entry);
        } else {
            issued.take().into_iter().for_each(|issued| guard.engine.finish(issued));
        }
        let is_overlapped = guard.next().is_none_or(|turn| owner(turn) != id);
        if let Some(call) = issued.as_mut().filter(|_| is_start) {
            if is_overlapped {
                guard.running = (!call.is_wait()).then(|| (seq, Instant::now() + HEAD_START));
            }
            guard.pass_on(table);
            loop {
                let runtime = guard.engine.runtime;
                drop(guard);
                call.invoke(runtime);
                guard = lock(table);
                // An experiment can put several calls in the place of one.
                if !guard.engine.in_lab(|lab, engine| lab.after(engine, call)) {
                    break;
                }
            }
            guard.running.take_if(|(running, _)| *running == seq);
            guard.engine.returned(call);
        }
        if is_overlapped || guard.workers > 1 {
            guard.pass_on(table);
        }
        if !is_start && guard.last_calls.get(&id) == Some(&seq) {
            guard.threads.remove(&id);
            return;
        }
    }
}

fn serve_host_function(table: Shared, mut guard: MutexGuard<'static, Table>) -> MutexGuard<'static, Table> {
    let Turn { entry, is_start, .. } = guard.schedule.peek().expect("it is this thread's turn").clone();
    let (id, seq) = (word(entry.call().args), entry.call().seq);
    while is_start && !guard.hurried.contains(&seq) && !host_functions::start(id) {
        drop(guard);
        host_functions::expect(id);
        guard = lock(table);
    }
    guard.take();
    if !guard.hurried.contains(&seq) {
        guard.engine.run_host_function(&entry, is_start);
        if !is_start {
            host_functions::release(id);
        }
    }
    guard.pass_on(table);
    guard
}
