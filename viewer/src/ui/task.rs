//! Reading that a frame asks for and does not wait for.

use crate::index::{Progress, Snapshot};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

struct Running<K, T> {
    key: K,
    generation: u64,
    progress: Arc<Progress>,
    thread: JoinHandle<T>,
}

/// Runs one job at a time, and keeps the last result until the next is ready.
pub struct Task<K, T> {
    running: Option<Running<K, T>>,
    done: Option<(K, u64, T)>,
}

impl<K, T> Default for Task<K, T> {
    fn default() -> Self {
        Self { running: None, done: None }
    }
}

impl<K, T> Drop for Task<K, T> {
    fn drop(&mut self) {
        self.running.iter().for_each(|running| running.progress.cancelled.store(true, Relaxed));
    }
}

impl<K: PartialEq, T: Send + 'static> Task<K, T> {
    /// Returns whether the result is up to date. A newer snapshot alone cancels nothing, or no job would end
    /// while a trace grows.
    pub fn want(
        &mut self,
        key: K,
        snapshot: &Arc<Snapshot>,
        job: impl FnOnce(&Snapshot, &Progress) -> T + Send + 'static,
    ) -> bool {
        if let Some(Running { key, generation, progress, thread }) =
            self.running.take_if(|running| running.thread.is_finished())
            && !progress.cancelled.load(Relaxed)
        {
            self.done = thread.join().ok().map(|result| (key, generation, result));
        }
        let is_current =
            self.done.as_ref().is_some_and(|(done, generation, _)| *done == key && *generation == snapshot.generation);
        match &self.running {
            Some(running) if running.key != key => running.progress.cancelled.store(true, Relaxed),
            None if !is_current => {
                let (progress, generation) = (Arc::<Progress>::default(), snapshot.generation);
                let shared = (snapshot.clone(), progress.clone());
                let thread = std::thread::spawn(move || job(&shared.0, &shared.1));
                self.running = Some(Running { key, generation, progress, thread });
            }
            _ => {}
        }
        is_current
    }

    /// The last result, which may be for an earlier key.
    pub fn last(&self) -> Option<(&K, &T)> {
        self.done.as_ref().map(|(key, _, result)| (key, result))
    }

    pub fn get(&self, key: &K) -> Option<&T> {
        self.last().filter(|(done, _)| *done == key).map(|(_, result)| result)
    }

    /// The call that the running job has reached.
    pub fn reached(&self) -> Option<u64> {
        self.running.as_ref().map(|running| running.progress.seq.load(Relaxed))
    }
}
