//! Stands in for the program's host functions. A stub holds its stream up until the recorded run has had its turns.

use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, LazyLock, Mutex, OnceLock};
use std::time::Duration;

/// HIP runs all host functions on one thread, so one that comes early here can block the one that is due.
const LONG_WAIT: Duration = Duration::from_millis(200);

/// How many runs of one host function have reached each stage.
#[derive(Clone, Copy, Default)]
struct Runs {
    arrived: u64,
    started: u64,
    released: u64,
    /// The last that returned without being released.
    passed: u64,
}

static RUNS: LazyLock<Mutex<FxHashMap<u64, Runs>>> = LazyLock::new(Mutex::default);
static CHANGED: Condvar = Condvar::new();

static IS_DRAINING: AtomicBool = AtomicBool::new(false);

/// Is told the id of a stub that has waited long for its turn, and how many turns had been taken when it last was.
/// Returns that count as it is now, or `None` if a turn is being taken.
pub type LongWait = dyn Fn(u64, Option<u64>) -> Option<u64> + Send + Sync;
pub static ON_LONG_WAIT: OnceLock<Box<LongWait>> = OnceLock::new();

pub fn stub(with_status: bool) -> u64 {
    extern "C" fn plain(id: u64) {
        arrive(id);
    }
    extern "C" fn with_stream(_stream: u64, _status: u32, id: u64) {
        arrive(id);
    }
    (if with_status { with_stream as *const () } else { plain as *const () }) as u64
}

pub extern "C" fn do_nothing() {}

fn update<T>(id: u64, change: impl FnOnce(&mut Runs) -> T) -> T {
    let result = change(RUNS.lock().expect("a panic ends the worker").entry(id).or_default());
    CHANGED.notify_all();
    result
}

/// Waits until `is_done`, or for `timeout`. Returns the counts then.
fn wait(id: u64, timeout: Duration, is_done: impl Fn(Runs) -> bool) -> Runs {
    let runs = |all: &FxHashMap<u64, Runs>| all.get(&id).copied().unwrap_or_default();
    let all = RUNS.lock().expect("a panic ends the worker");
    runs(&CHANGED.wait_timeout_while(all, timeout, |all| !is_done(runs(all))).expect("a panic ends the worker").0)
}

fn arrive(id: u64) {
    let number = update(id, |runs| {
        runs.arrived += 1;
        runs.arrived
    });
    let mut turns = None;
    loop {
        let runs = wait(id, LONG_WAIT, |runs| runs.released >= number);
        if runs.released >= number {
            return;
        }
        turns = ON_LONG_WAIT.get().and_then(|tell| tell(id, turns.filter(|_| runs.started < number)));
        if turns.is_none() && IS_DRAINING.load(Relaxed) {
            return update(id, |runs| runs.passed = number);
        }
    }
}

/// Makes a call of the replayer's own that waits for a device. No other turn comes meanwhile, so stubs return without.
pub fn draining<T>(call: impl FnOnce() -> T) -> T {
    IS_DRAINING.store(true, Relaxed);
    let result = call();
    IS_DRAINING.store(false, Relaxed);
    result
}

/// Whether a stub holds its stream up before its recorded run had begun.
pub fn is_any_early() -> bool {
    RUNS.lock().expect("a panic ends the worker").values().any(|runs| runs.arrived > runs.started)
}

/// Whether the stub whose turn it is has returned already.
pub fn has_passed(id: u64) -> bool {
    update(id, |runs| runs.passed > runs.released)
}

/// Waits a while for a stub to be called.
pub fn expect(id: u64) {
    wait(id, LONG_WAIT, |runs| runs.arrived > runs.started);
}

/// Returns false if no stub is waiting for its turn.
pub fn start(id: u64) -> bool {
    update(id, |runs| (runs.arrived > runs.started).then(|| runs.started += 1).is_some())
}

pub fn release(id: u64) {
    update(id, |runs| runs.released += 1);
}
