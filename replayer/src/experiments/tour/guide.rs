//! The client that leads a tour's workers to each launch that is ordered, and holds them there until the next.

use super::copies::Copier;
use crate::calls::clues::Clues;
use crate::controller::client::{Client, Paused, Resume};
use crate::controller::outcome::Outcome;
use crate::experiments::setup::Until;
use crate::protocol::command::{Goal, Operation, Pause, Stop};
use crate::protocol::conditions::FILLS;
use crate::protocol::event::Event;
use crate::protocol::job::Manner;
use anyhow::Result;
use hiptape_formats::capture::{Capture, Launch, Request};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::Trace;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

/// After so long with no order, the GPU and its memory are given back.
const IDLE_TIME: Duration = Duration::from_secs(600);
const HAD_COMPANY: &str = "other work ran at the same time, and may have made some of these changes";

pub struct Order {
    pub request: Request,
    pub reply: Sender<Capture>,
}

/// How a launch can be reached.
#[derive(Clone, Copy)]
pub struct Route {
    pub process: ProcessId,
    before: Goal,
    after: Goal,
    /// Another thread makes a call during it.
    is_overlapped: bool,
    /// Stops at calls cannot single it out. To wait for each operation can, and is slower.
    needs_steps: bool,
}

impl Route {
    pub fn of(trace: &Trace, launch: Launch) -> Result<Self> {
        let Until { goals, process, .. } = Until::new(trace, &[Stop::Before(launch.seq), Stop::After(launch.seq)])?;
        let (before, after, mut thread, mut is_overlapped) = (goals[0], goals[1], None, false);
        let chunks = trace.chunk_of(launch.seq).unwrap_or(0)..trace.chunks.len();
        for index in chunks.take_while(|&index| trace.chunks[index].time_ns.start < after.end_ns) {
            let chunk = trace.read_chunk(index)?;
            for call in chunk.calls().filter(|call| call.seq >= launch.seq && call.start_ns < after.end_ns) {
                let is_beside = *thread.get_or_insert(call.thread) != call.thread;
                let is_ours = trace.facts.threads[call.thread.index()].process == process;
                is_overlapped |= is_beside && is_ours && trace.model[call.function].acts;
            }
        }
        let needs_steps = launch.node.is_some() || is_overlapped && !launch.is_library_call;
        Ok(Self { process, before, after, is_overlapped, needs_steps })
    }

    pub fn manner(&self) -> Manner {
        Manner {
            steps: self.needs_steps,
            clears_the_way: self.needs_steps,
            unrolls_graphs: self.needs_steps,
            stops_in: Some(self.process),
            stops_inside_a_call: true,
            ..Manner::default()
        }
    }
}

/// The order that is being served.
struct Visit {
    order: Order,
    route: Route,
    capture: Capture,
    /// Its operation's number, once that has been announced.
    operation: Option<u64>,
}

/// What the guides of one replay share.
pub struct Itinerary<'a> {
    trace: &'a Trace,
    copier: Copier<'a>,
    doubts: Vec<String>,
    orders: &'a Receiver<Order>,
    is_dropped: &'a AtomicBool,
    process: ProcessId,
    steps: bool,
    /// Every worker runs to each in turn.
    goals: Vec<Goal>,
    visit: Option<Visit>,
    /// The latest launch's call, and the launches from that call on that have been announced.
    latest: Seq,
    passed: BTreeSet<(Seq, Option<(u32, Seq)>)>,
    /// An order that lies behind the workers.
    deferred: Option<Order>,
    /// How many of the worker's events had come by its last pause, and why it ended.
    known_events: usize,
    ending: Option<String>,
    has_ended: bool,
    is_worth_retrying: bool,
    is_over: bool,
}

impl<'a> Itinerary<'a> {
    pub fn new(
        trace: &'a Trace,
        clues: &'a Clues,
        doubts: Vec<String>,
        orders: &'a Receiver<Order>,
        is_dropped: &'a AtomicBool,
        (order, route): (Order, Route),
    ) -> Self {
        let mut itinerary = Self {
            trace,
            copier: Copier::new(clues, is_dropped),
            doubts,
            orders,
            is_dropped,
            process: route.process,
            steps: route.needs_steps,
            goals: Vec::new(),
            visit: None,
            latest: Seq(0),
            passed: BTreeSet::new(),
            deferred: None,
            known_events: 0,
            ending: None,
            has_ended: false,
            is_worth_retrying: false,
            is_over: false,
        };
        itinerary.plan(order, route);
        itinerary
    }

    /// Answers an order that the replay did not live to serve. Returns one that needs a new start.
    pub fn end(mut self, error: Option<anyhow::Error>, last_line: impl FnOnce() -> Option<String>) -> Option<Order> {
        if self.visit.is_some() && !self.is_dropped.load(Relaxed) {
            let why = error.map(|error| format!("{error:#}")).or(self.ending.take());
            let printed =
                last_line().map(|line| format!(" (the last line that the replay printed: {line})")).unwrap_or_default();
            self.answer(Some(why.unwrap_or("the replay ended".into()) + &printed));
        }
        self.deferred
    }

    fn is_stepped(&self, launch: Launch) -> bool {
        self.steps && !launch.is_library_call
    }

    fn plan(&mut self, order: Order, route: Route) {
        let (launch, last) = (order.request.launch, self.goals.last().copied());
        let wanted = [route.before, route.after].into_iter().skip(self.is_stepped(launch).into());
        let is_ahead = |goal: &Goal| !self.is_stepped(launch) || last.is_none_or(|last| last.end_ns < goal.end_ns);
        let wanted: Vec<_> = wanted.filter(is_ahead).collect();
        // Other workers may have been sent to the last goal again before this order came, so all are.
        self.goals.extend(last.filter(|_| !wanted.is_empty()).into_iter().chain(wanted));
        (self.latest, self.passed) = (launch.seq, self.passed.split_off(&(launch.seq, None)));
        self.visit = Some(Visit { order, route, capture: Capture::default(), operation: None });
    }

    fn lies_ahead(&self, launch: Launch, route: &Route) -> bool {
        let is_ahead = match self.is_stepped(launch) {
            true => launch.seq >= self.latest && !self.passed.contains(&(launch.seq, launch.node)),
            false => !route.needs_steps && self.goals.last().is_none_or(|last| last.end_ns <= route.before.end_ns),
        };
        is_ahead && route.process == self.process
    }

    /// Waits for the next order. Returns false if this replay is to end.
    fn take_order(&mut self) -> bool {
        let Ok(first) = self.orders.recv_timeout(IDLE_TIME) else { return false };
        // Nobody waits for any but the last.
        let order = self.orders.try_iter().last().unwrap_or(first);
        match Route::of(self.trace, order.request.launch) {
            Ok(route) if self.lies_ahead(order.request.launch, &route) => self.plan(order, route),
            _ => self.deferred = Some(order),
        }
        self.deferred.is_none()
    }

    fn answer(&mut self, failure: Option<String>) {
        if let Some(Visit { order, capture, .. }) = self.visit.take() {
            _ = order.reply.send(Capture { fill: FILLS[0], failure, ..capture });
        }
    }

    fn before(&mut self, is_alone: bool, worker: &mut Paused) -> Result<()> {
        let Some(Visit { order: Order { request, .. }, capture, .. }) = &mut self.visit else { return Ok(()) };
        let doubts = worker.events.iter().filter_map(|event| match event {
            Event::Differs(found) => {
                Some(format!("the replay has differed from the recording since call {}", found.seq))
            }
            Event::Doubt(doubt) => Some(doubt.clone()),
            _ => None,
        });
        capture.doubts = self.doubts.iter().cloned().chain(doubts.take(1)).collect();
        capture.doubts.extend((!is_alone).then(|| HAD_COMPANY.into()));
        capture.buffers = self.copier.before(request, worker)?;
        Ok(())
    }

    fn after(&mut self, worker: &mut Paused) -> Result<()> {
        if let Some(Visit { order, capture, .. }) = &mut self.visit {
            self.copier.after(&order.request, &mut capture.buffers, worker)?;
        }
        self.answer(None);
        Ok(())
    }

    fn announced(&mut self, operation: &Operation, worker: &mut Paused) -> Result<()> {
        let (seq, node) = (operation.seq, operation.node.map(|index| (index, operation.described_by)));
        if operation.kernels.is_empty() || seq < self.latest || !self.passed.insert((seq, node)) {
            return Ok(());
        }
        let is_it = |visit: &&mut Visit| visit.order.request.launch == Launch { seq, node, is_library_call: false };
        let Some(visit) = self.visit.as_mut().filter(is_it) else { return Ok(()) };
        visit.operation = Some(operation.number);
        self.before(operation.is_alone, worker)
    }

    /// `reached` is how many goals the worker has reached.
    fn paused(&mut self, pause: &Pause, reached: usize, worker: &mut Paused) -> Result<()> {
        self.known_events = worker.events.len();
        let Some(visit) = &self.visit else { return Ok(()) };
        let (is_stepped, left) =
            (self.is_stepped(visit.order.request.launch), self.goals.len().saturating_sub(reached));
        match (pause, left) {
            (Pause::Before(operation), _) => self.announced(operation, worker)?,
            (Pause::After { finished, .. }, _) => match finished.iter().find(|(it, _)| Some(*it) == visit.operation) {
                Some((_, true)) => self.after(worker)?,
                Some((_, false)) => self.answer(Some("HIP refused the launch here".into())),
                None => {}
            },
            (Pause::Stopped { .. }, 0) if is_stepped => {
                let why = worker.events.iter().rev().find_map(|event| match event {
                    Event::Unproven(why) => Some(format!(": {why}")),
                    _ => None,
                });
                self.answer(Some(format!("the kernel could not be run by itself{}", why.unwrap_or_default())));
            }
            (Pause::Stopped { .. }, 0) => self.after(worker)?,
            (Pause::Stopped { .. }, 1) if !is_stepped => self.before(!visit.route.is_overlapped, worker)?,
            _ => {}
        }
        Ok(())
    }
}

/// There are several only where processes share memory.
pub struct Guide<'a, 'b> {
    itinerary: &'b RefCell<Itinerary<'a>>,
    /// Its process is the one that is looked at.
    leads: bool,
    reached: usize,
}

impl<'a, 'b> Guide<'a, 'b> {
    pub fn new(itinerary: &'b RefCell<Itinerary<'a>>, process: ProcessId) -> Self {
        let mut shared = itinerary.borrow_mut();
        // The controller also replays again for the sake of a verdict, which a tour does not give.
        if std::mem::take(&mut shared.has_ended) {
            shared.is_over |= !std::mem::take(&mut shared.is_worth_retrying);
        }
        Self { itinerary, leads: process == shared.process, reached: 0 }
    }
}

impl Client for Guide<'_, '_> {
    fn paused(&mut self, pause: Pause, worker: &mut Paused) -> Result<Resume> {
        let mut itinerary = self.itinerary.borrow_mut();
        if matches!(pause, Pause::Stopped { .. }) {
            self.reached = itinerary.goals.len().min(self.reached + 1);
        }
        if self.leads && !itinerary.is_over {
            itinerary.paused(&pause, self.reached, worker)?;
            itinerary.is_over = itinerary.visit.is_none() && !itinerary.take_order();
        }
        Ok(match (pause, itinerary.goals.get(self.reached).or(itinerary.goals.last())) {
            _ if itinerary.is_over => Resume::End(Vec::new()),
            (Pause::Ready(_) | Pause::Stopped { .. }, Some(&goal)) => Resume::RunTo(goal),
            _ => Resume::GoOn,
        })
    }

    fn is_cancelled(&self) -> bool {
        let itinerary = self.itinerary.borrow();
        itinerary.is_over || itinerary.is_dropped.load(Relaxed)
    }

    fn ended(&mut self, outcome: &Outcome) {
        let mut itinerary = self.itinerary.borrow_mut();
        itinerary.has_ended = true;
        itinerary.is_worth_retrying |= outcome.events.iter().any(|event| matches!(event, Event::AddressTaken));
        if self.leads && !itinerary.is_over {
            itinerary.ending = outcome.events.iter().skip(itinerary.known_events).rev().find_map(|event| match event {
                Event::Reproduced(how) => Some(format!("as in the recording, {how}")),
                Event::Differs(found) if found.bytes.is_none() => {
                    Some(format!("at call {}: {}", found.seq, found.replayed))
                }
                Event::Doubt(why) => Some(why.clone()),
                _ => None,
            });
        }
    }
}
