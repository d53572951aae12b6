//! A replay that goes from launch to launch as it is asked, and shows memory before and after each.

mod copies;
mod guess;
mod guide;

use crate::calls::clues::Clues;
use crate::controller::attempts::Replay;
use crate::controller::survey::Survey;
use crate::protocol::options::Options;
use anyhow::{Context, Result, ensure};
use guide::{Guide, Itinerary, Order, Route};
use hiptape_formats::capture::{Capture, Request};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Trace;
use std::cell::RefCell;
use std::io::{BufRead, BufReader, PipeReader, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(20);
const LONGEST_LINE: u64 = 300;
/// A worker's own children can hold its output open.
const WAIT_FOR_OUTPUT: Duration = Duration::from_secs(1);

/// Runs nothing until the first capture. Dropping it ends its workers.
pub struct Tour {
    orders: Sender<Order>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    is_dropped: AtomicBool,
    /// The call that the replay has reached.
    seq: AtomicU64,
}

impl Tour {
    /// `worker` makes the command that runs [`crate::work`].
    pub fn new(trace: PathBuf, options: Options, worker: impl Fn() -> Command + Send + 'static) -> Self {
        let ((orders, taken), shared) = (mpsc::channel(), Arc::<Shared>::default());
        let own = shared.clone();
        // A worker dies with the thread that started it.
        std::thread::spawn(move || {
            let mut next = None::<Order>;
            while let Some(order) = next.take().or_else(|| taken.recv().ok()).filter(|_| !own.is_dropped.load(Relaxed))
            {
                let reply = order.reply.clone();
                match replay(&trace, &options, &worker, order, &taken, &own) {
                    Ok(left) => next = left,
                    Err(error) => _ = reply.send(Capture { failure: Some(format!("{error:#}")), ..Capture::default() }),
                }
            }
        });
        Self { orders, shared }
    }

    /// Goes on from the last launch if this one comes later, and otherwise starts again. `goes_on` is told the call that
    /// has been reached. If it returns false nothing more is waited for, and the replay stays ready for later launches.
    pub fn capture(&self, request: Request, goes_on: &dyn Fn(Seq) -> bool) -> Option<Capture> {
        let (reply, replies) = mpsc::channel();
        self.orders.send(Order { request, reply }).ok()?;
        loop {
            match replies.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) if goes_on(Seq(self.shared.seq.load(Relaxed))) => {}
                received => return received.ok(),
            }
        }
    }
}

impl Drop for Tour {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, Relaxed);
    }
}

/// Serves orders from `first` on. Returns one that needs a new start.
fn replay(
    path: &Path,
    options: &Options,
    worker: &dyn Fn() -> Command,
    first: Order,
    orders: &Receiver<Order>,
    shared: &Shared,
) -> Result<Option<Order>> {
    shared.seq.store(0, Relaxed);
    let trace = &Trace::open(path)?;
    let (route, survey) = (Route::of(trace, first.request.launch)?, Survey::of(trace)?);
    ensure!(survey.processes.contains(&route.process), "{}", survey.doubts.join("; "));
    // Where a trace stops short has no bearing on the launches before that.
    let doubts = survey.doubts.into_iter().filter(|doubt| Some(doubt) != trace.shortfall().as_ref()).collect();
    let (clues, manner) = (Clues::of(trace, route.process)?, route.manner());
    let itinerary = RefCell::new(Itinerary::new(trace, &clues, doubts, orders, &shared.is_dropped, (first, route)));

    let ((output, printed), (said, last_line)) = (std::io::pipe().context("cannot make a pipe")?, mpsc::channel());
    std::thread::spawn(move || said.send(last_line_of(output)));
    let quiet_worker = move || {
        let mut command = worker();
        command.stderr(printed.try_clone().map_or_else(|_| std::process::Stdio::null(), Into::into));
        command
    };
    let show_progress = &mut |seq: Seq, _| shared.seq.store(seq.0, Relaxed);
    let ran = Replay { trace, path, options: options.clone(), worker: &quiet_worker, show_progress }
        .steer(&manner, &|process| Guide::new(&itinerary, process))
        .map(drop);
    drop(quiet_worker);
    Ok(itinerary.into_inner().end(ran.err(), || last_line.recv_timeout(WAIT_FOR_OUTPUT).ok().flatten()))
}

/// What ROCm or a kernel printed last can say why it failed.
fn last_line_of(output: PipeReader) -> Option<String> {
    let (mut output, mut line, mut last) = (BufReader::new(output), Vec::new(), None);
    while output.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
        last = Some(String::from_utf8_lossy(&line).trim().to_owned()).filter(|line| !line.is_empty()).or(last);
        line.clear();
    }
    last
}
