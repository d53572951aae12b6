//! Decides how long to wait for the GPU to write host memory, before taking it that the GPU waits for those bytes.

use crate::protocol::event::Event;
use crate::worker::reporter::Reporter;
use hiptape_formats::ids::Seq;
use hiptape_formats::ranges::Ranges;
use std::ops::Range;
use std::time::{Duration, Instant};

/// Work that had written by some time in the recording gets this long here, beyond a multiple of that time.
const MIN_PATIENCE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);
/// A flag is taken to be this large, so that it is known again whichever of its bytes change.
pub const WORD: usize = 4;

pub struct Patience {
    reporter: &'static Reporter,
    /// Words that the GPU was seen to wait for.
    awaited: Ranges,
    /// The recorded time at which the replay was last level with the recording.
    pub level_at: u64,
}

/// The words of `memory`, which lies at `address`, that are not as in `new`.
pub fn missing(address: u64, new: &[u8], memory: &[u8]) -> impl Iterator<Item = Range<u64>> {
    let words = (address..).step_by(WORD).zip(new.chunks(WORD).zip(std::hint::black_box(memory).chunks(WORD)));
    words.filter(|(_, (new, live))| new != live).map(|(at, (new, _))| at..at + new.len() as u64)
}

impl Patience {
    pub fn new(reporter: &'static Reporter) -> Self {
        Self { reporter, awaited: Ranges::default(), level_at: 0 }
    }

    /// Waits until `memory` holds `new`, as it did at the recorded `time`, or the GPU has nothing left to do.
    /// Returns false if it gave up.
    pub fn wait(
        &self,
        address: u64,
        new: &[u8],
        memory: &[u8],
        (seq, time): (Seq, u64),
        is_running: &dyn Fn() -> bool,
    ) -> bool {
        let (started, recorded) = (Instant::now(), Duration::from_nanos(time.saturating_sub(self.level_at)));
        // This GPU may be slower, and the first launch of a kernel loads it.
        let longest = MIN_PATIENCE + recorded.saturating_mul(10).min(recorded.saturating_mul(2) + 2 * MIN_PATIENCE);
        while std::hint::black_box(memory) != new && is_running() {
            let mut lacking = missing(address, new, memory).peekable();
            if lacking.peek().is_none() {
                break;
            }
            if started.elapsed() > recorded && lacking.all(|word| self.is_awaited(word)) {
                return std::hint::black_box(memory) == new;
            }
            if started.elapsed() > longest {
                self.reporter.send_once("awaited", || {
                    Event::Note(format!(
                        "at call {seq}, the replay waited {longest:.1?} to see that the GPU itself was waiting, for host memory that the CPU writes"
                    ))
                });
                return false;
            }
            std::thread::sleep((started.elapsed() / 8).min(LONGEST_PAUSE));
        }
        true
    }

    /// The GPU is waiting for whatever `memory` lacks of `new`. Returns whether it lacks anything.
    pub fn note_awaited(&mut self, address: u64, new: &[u8], memory: &[u8]) -> bool {
        missing(address, new, memory).map(|word| self.awaited.insert(word)).count() > 0
    }

    pub fn has_awaited_any(&self, range: Range<u64>) -> bool {
        self.awaited.within(range).next().is_some()
    }

    fn is_awaited(&self, range: Range<u64>) -> bool {
        self.awaited.outside(range).is_empty()
    }

    pub fn forget(&mut self, range: Range<u64>) {
        self.awaited.remove(range);
    }
}
