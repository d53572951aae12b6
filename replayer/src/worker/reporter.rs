//! A worker's way to its controller.

use crate::protocol::board::{Board, Progress};
use crate::protocol::event::Event;
use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::sync::Mutex;

pub struct Reporter {
    pub board: Board,
    pub worker: usize,
    events: File,
    topics: Mutex<HashSet<String>>,
}

impl Reporter {
    pub fn new(board: Board, worker: usize, events: File) -> Self {
        Self { board, worker, events, topics: Mutex::default() }
    }

    pub fn progress(&self) -> &Progress {
        self.board.progress(self.worker)
    }

    pub fn send(&self, event: Event) {
        let line = serde_json::to_string(&event).expect("an event is plain data") + "\n";
        // With the supervisor gone, this process is about to be killed.
        _ = (&self.events).write_all(line.as_bytes());
    }

    /// Sends only the first event on each topic.
    pub fn send_once(&self, topic: &str, event: impl FnOnce() -> Event) {
        let mut topics = self.topics.lock().expect("a panic ends the worker");
        if !topics.contains(topic) {
            topics.insert(topic.into());
            self.send(event());
        }
    }

    /// Ends the worker at once: the GPU may be stuck, and other threads may be inside HIP.
    pub fn stop(&self, events: impl IntoIterator<Item = Event>) -> ! {
        events.into_iter().chain([Event::Finished]).for_each(|event| self.send(event));
        // SAFETY: neither call has a precondition. The flush is for what kernels printed.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(0)
        }
    }
}
