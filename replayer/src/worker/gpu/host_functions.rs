//! Stands in for the program's host functions. A stub holds its stream up until the recorded run has had its turns.

use super::runtime::own_call_time;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

/// HIP runs all host functions on one thread, so one that comes early here can block whatever is due.
const LONG_WAIT: Duration = Duration::from_millis(25);
/// No turn is taken during a call of the replayer's own. One that lasts this long may be waiting for a stub.
const LONGEST_OWN_CALL: Duration = Duration::from_secs(1);

/// A stub that HIP has called, until its run is over.
struct Stub {
    id: u64,
    number: u64,
    has_started: bool,
    /// It has returned without being released.
    has_passed: bool,
}

struct Stubs {
    present: Vec<Stub>,
    arrived: u64,
    returned: u64,
}

impl Stubs {
    fn first(&self, id: u64, has_started: bool) -> Option<usize> {
        self.present.iter().position(|stub| stub.id == id && stub.has_started == has_started)
    }
}

static STUBS: Mutex<Stubs> = Mutex::new(Stubs { present: Vec::new(), arrived: 0, returned: 0 });
static CHANGED: Condvar = Condvar::new();

/// Is told the id of a stub that has waited long, and how many turns had been taken when it last was.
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

fn stubs() -> MutexGuard<'static, Stubs> {
    STUBS.lock().expect("a panic ends the worker")
}

fn update<T>(change: impl FnOnce(&mut Stubs) -> T) -> T {
    let result = change(&mut stubs());
    CHANGED.notify_all();
    result
}

/// Returns false if `timeout` passed first.
fn wait(timeout: Duration, is_done: impl Fn(&Stubs) -> bool) -> bool {
    let waited = CHANGED.wait_timeout_while(stubs(), timeout, |stubs| !is_done(stubs));
    !waited.expect("a panic ends the worker").1.timed_out()
}

fn arrive(id: u64) {
    let number = update(|stubs| {
        stubs.arrived += 1;
        stubs.present.push_mut(Stub { id, number: stubs.arrived, has_started: false, has_passed: false }).number
    });
    let mut turns = None;
    while !wait(LONG_WAIT, |stubs| stubs.present.iter().all(|stub| stub.number != number)) {
        turns = ON_LONG_WAIT.get().and_then(|tell| tell(id, turns));
        if own_call_time() > LONGEST_OWN_CALL {
            stubs().present.iter_mut().for_each(|stub| stub.has_passed |= stub.number == number);
            break;
        }
    }
    update(|stubs| stubs.returned += 1);
}

/// How many stubs have returned so far.
pub fn returned() -> u64 {
    stubs().returned
}

/// Waits a while for a stub to be called.
pub fn expect(id: u64) {
    wait(LONG_WAIT, |stubs| stubs.first(id, false).is_some());
}

/// Returns false if no stub is waiting for its turn.
pub fn start(id: u64) -> bool {
    update(|stubs| stubs.first(id, false).map(|index| stubs.present[index].has_started = true).is_some())
}

pub fn is_running(id: u64) -> bool {
    stubs().first(id, true).is_some()
}

/// Whether the stub that is running has returned already.
pub fn has_passed(id: u64) -> bool {
    let stubs = stubs();
    stubs.first(id, true).is_some_and(|index| stubs.present[index].has_passed)
}

pub fn release(id: u64) {
    update(|stubs| stubs.first(id, true).map(|index| stubs.present.remove(index)));
}
