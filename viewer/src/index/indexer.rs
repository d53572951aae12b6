//! Builds the index on a thread of its own, and follows a trace that is still being recorded.

use super::pass::{Index, Pass};
use super::snapshot::Snapshot;
use hiptape_analysis::doctor::{Doctor, HANG_AFTER_NS};
use hiptape_analysis::filter::Filter;
use hiptape_analysis::source::Source;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

const PUBLISH_EVERY: Duration = Duration::from_millis(200);
/// Exits and device times arrive after their calls, so a growing trace's last calls are taken in afresh each time.
const UNSETTLED_CALLS: u64 = 1 << 18;

type LatestSnapshot = Mutex<Arc<Snapshot>>;

/// Dropping it ends its thread.
pub struct Indexer(Arc<LatestSnapshot>);

impl Indexer {
    pub fn start(source: Arc<Source>, filter: Arc<Filter>) -> Self {
        return_freed_memory();
        let first = Snapshot::new(source.clone(), filter.clone(), Index::default(), &Doctor::default());
        let slot = Arc::new(Mutex::new(Arc::new(first)));
        let mut worker = Worker { slot: Arc::downgrade(&slot), source, filter, is_first_pass: true };
        std::thread::spawn(move || worker.run());
        Self(slot)
    }

    pub fn latest(&self) -> Arc<Snapshot> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// glibc would keep each thread's freed chunks and lanes for that thread, which adds over a third to the viewer's memory.
fn return_freed_memory() {
    // SAFETY: both calls take numbers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

struct Worker {
    slot: Weak<LatestSnapshot>,
    source: Arc<Source>,
    filter: Arc<Filter>,
    is_first_pass: bool,
}

/// Each method returns `None` once nobody is looking any more.
impl Worker {
    fn run(&mut self) -> Option<()> {
        if let Some(whole) = self.source.whole() {
            self.source = Arc::new(whole);
        }
        let mut settled = Pass::default();
        loop {
            if self.source.trace.facts.end.is_some() {
                // From the start, since a device time may have come later than any margin.
                let mut pass = Pass::default();
                self.advance(&mut pass, u64::MAX)?;
                return self.publish(pass.index, &pass.doctor);
            }
            self.advance(&mut settled, self.source.trace.call_count().saturating_sub(UNSETTLED_CALLS))?;
            let mut pass = settled.clone();
            self.advance(&mut pass, u64::MAX)?;
            self.publish(pass.index, &pass.doctor)?;
            self.is_first_pass = false;
            self.wait_for_more()?;
            if self.has_late_exit(&settled.index) {
                settled = Pass::default();
            }
        }
    }

    fn advance(&self, pass: &mut Pass, until: u64) -> Option<()> {
        let mut due = Instant::now();
        pass.advance(&self.source, &self.filter, until, |Pass { index, doctor, .. }| {
            self.slot.upgrade()?;
            if self.is_first_pass && Instant::now() >= due && index.calls < self.source.trace.call_count() {
                self.publish(index.preview(), doctor)?;
                due = Instant::now() + PUBLISH_EVERY;
            }
            Some(())
        })
    }

    fn publish(&self, index: Index, doctor: &Doctor) -> Option<()> {
        let mut snapshot = Arc::new(Snapshot::new(self.source.clone(), self.filter.clone(), index, doctor));
        // The old one is dropped once the lock is free again.
        std::mem::swap(&mut *self.slot.upgrade()?.lock().unwrap_or_else(PoisonError::into_inner), &mut snapshot);
        Some(())
    }

    fn wait_for_more(&mut self) -> Option<()> {
        let was_live = self.slot.upgrade()?.lock().ok()?.is_live;
        // Silence alone turns an unfinished call into a finding.
        let hang_is_due = Instant::now() + Duration::from_nanos(HANG_AFTER_NS);
        loop {
            std::thread::sleep(PUBLISH_EVERY);
            self.slot.upgrade()?;
            if let Some(source) = self.source.caught_up() {
                self.source = Arc::new(source);
                return Some(());
            }
            if self.source.is_live() != was_live || was_live && Instant::now() > hang_is_due {
                return Some(());
            }
        }
    }

    /// Whether a call that was settled as unfinished has returned after all.
    fn has_late_exit(&self, settled: &Index) -> bool {
        settled.notices.unfinished().iter().any(|notice| self.source.trace.has_late_exit(notice.seq))
    }
}
