//! Handlers that wait for signals. One thread runs them all, as in ROCr: one that blocks holds up the others.

use super::signals::{Handle, WATCHED, Watched, holds};
use super::*;
use std::collections::VecDeque;
use std::sync::{Mutex, Once};
use std::time::Duration;

struct Handler {
    signal: Watched,
    condition: u32,
    reference: i64,
    /// Returns whether to go on waiting.
    call: extern "C" fn(i64, usize) -> bool,
    data: usize,
}

struct Handlers {
    waiting: VecDeque<Handler>,
    one_is_running: bool,
}

static HANDLERS: Mutex<Handlers> = Mutex::new(Handlers { waiting: VecDeque::new(), one_is_running: false });

impl Handlers {
    /// The first handler whose condition holds, and the value that satisfied it.
    fn due(&self) -> Option<(usize, i64)> {
        self.waiting.iter().enumerate().find_map(|(index, handler)| {
            let value = handler.signal.0.load();
            holds(value, handler.condition, handler.reference).then_some((index, value))
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_signal_async_handler(
    signal: Handle,
    condition: u32,
    reference: i64,
    call: extern "C" fn(i64, usize) -> bool,
    data: usize,
) -> Status {
    static THREAD: Once = Once::new();
    THREAD.call_once(|| {
        crate::spawn("events", run);
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(catch_up) };
    });
    let handler = Handler { signal: Watched::new(signal), condition, reference, call, data };
    HANDLERS.lock().unwrap().waiting.push_back(handler);
    WATCHED.notify();
    SUCCESS
}

fn run() {
    loop {
        let (handler, value) = WATCHED.wait(|| {
            let mut handlers = HANDLERS.lock().unwrap();
            let (index, value) = handlers.due()?;
            handlers.one_is_running = true;
            Some((handlers.waiting.remove(index)?, value))
        });
        let again = (handler.call)(value, handler.data);
        let mut handlers = HANDLERS.lock().unwrap();
        handlers.one_is_running = false;
        handlers.waiting.extend(again.then_some(handler));
    }
}

/// HIP's teardown frees what its own handlers use. On a busy machine they can be far enough behind for that to crash,
/// so they get time to finish first. Exit handlers run in reverse, so this one runs before HIP's.
extern "C" fn catch_up() {
    let idle = || HANDLERS.try_lock().is_ok_and(|handlers| !handlers.one_is_running && handlers.due().is_none());
    // Not for ever: a callback of the program's may be blocked, or be the caller.
    for _ in (0..2000).take_while(|_| !idle()) {
        std::thread::sleep(Duration::from_millis(1));
    }
}
