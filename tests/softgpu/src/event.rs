//! Sleeping until a condition holds, at no cost to the notifier while nobody sleeps.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst, fence};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

/// Kernels change values without notifying anyone, so sleepers look again this often.
const POLL: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Event {
    sleepers: AtomicU32,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Event {
    pub const fn new() -> Self {
        Self { sleepers: AtomicU32::new(0), lock: Mutex::new(()), changed: Condvar::new() }
    }

    pub fn notify(&self) {
        fence(SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            drop(self.lock.lock());
            self.changed.notify_all();
        }
    }

    /// Waits until `attempt` gives something.
    pub fn wait<T>(&self, attempt: impl FnMut() -> Option<T>) -> T {
        self.wait_for(Duration::MAX, attempt).expect("an endless wait cannot time out")
    }

    pub fn wait_for<T>(&self, timeout: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        if let Some(found) = attempt() {
            return Some(found);
        }
        let start = Instant::now();
        self.sleepers.fetch_add(1, SeqCst);
        let mut guard = self.lock.lock().unwrap();
        let found = loop {
            let found = attempt();
            let left = timeout.saturating_sub(start.elapsed());
            if found.is_some() || left.is_zero() {
                break found;
            }
            guard = self.changed.wait_timeout(guard, left.min(POLL)).unwrap().0;
        };
        self.sleepers.fetch_sub(1, SeqCst);
        found
    }
}
