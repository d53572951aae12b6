//! When `--keep` asks for the next round of checkpoints, so that their pauses take under 5% of the run.
//! Times are nanoseconds since the command was started.

/// The run is to be this many times as long as its pauses. 20 would leave no margin for one that takes longer.
const RUN_PER_PAUSE: u64 = 25;
/// Bytes a nanosecond, until a checkpoint has shown better. Compressing them is the slowest part.
const FIRST_SPEED: f64 = 0.5;
/// A smaller checkpoint's pause says nothing of the speed.
const TELLING_SIZE: u64 = 16 << 20;
const SHORTEST_INTERVAL_NS: u64 = 10_000_000;

pub struct Spacing {
    keep_ns: u64,
    speed: f64,
    paused_ns: u64,
    /// Of all processes, since the round began. Their peers wait for each.
    round_ns: u64,
    next_ns: u64,
}

impl Spacing {
    pub fn new(keep_ns: u64) -> Self {
        let keep_ns = keep_ns.max(SHORTEST_INTERVAL_NS);
        Self { keep_ns, speed: FIRST_SPEED, paused_ns: 0, round_ns: 0, next_ns: keep_ns }
    }

    pub fn next_ns(&self) -> u64 {
        self.next_ns
    }

    /// How many bytes all processes together may read now.
    pub fn affordable(&self, now_ns: u64) -> u64 {
        ((now_ns / RUN_PER_PAUSE).saturating_sub(self.paused_ns) as f64 * self.speed) as u64
    }

    /// If nobody answers, it asks again: the next process may be another.
    pub fn begin_round(&mut self, now_ns: u64) {
        (self.round_ns, self.next_ns) = (0, now_ns.saturating_add(self.keep_ns));
    }

    pub fn add_pause(&mut self, pause_ns: u64) {
        self.paused_ns += pause_ns;
        self.round_ns += pause_ns;
    }

    /// A process has taken a checkpoint, or found no room for one. Its pause has been added. Returns the interval to the
    /// next round, if that is longer than `--keep` asks for.
    pub fn after_checkpoint(&mut self, now_ns: u64, pause_ns: u64, bytes: u64) -> Option<u64> {
        if bytes >= TELLING_SIZE {
            self.speed = bytes as f64 / pause_ns.max(1) as f64;
        }
        let earned_ns = RUN_PER_PAUSE * (self.paused_ns + self.round_ns);
        self.put_off(now_ns, earned_ns.max(now_ns + RUN_PER_PAUSE * self.round_ns), now_ns.saturating_add(self.keep_ns))
    }

    /// The processes have this many bytes, which is more than was affordable. Returns the same.
    pub fn after_refusal(&mut self, now_ns: u64, bytes: u64) -> Option<u64> {
        let expected_ns = (bytes as f64 / self.speed) as u64 + SHORTEST_INTERVAL_NS / RUN_PER_PAUSE;
        self.put_off(now_ns, RUN_PER_PAUSE.saturating_mul(self.paused_ns + expected_ns), now_ns)
    }

    fn put_off(&mut self, now_ns: u64, affordable_ns: u64, wanted_ns: u64) -> Option<u64> {
        self.next_ns = affordable_ns.max(wanted_ns);
        (affordable_ns > wanted_ns).then(|| affordable_ns - now_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// The times at which checkpoints of this size and speed end, in a day.
    fn day(keep_ns: u64, bytes: u64, speed: f64) -> Vec<u64> {
        let (mut spacing, mut ends, pause_ns) = (Spacing::new(keep_ns), Vec::new(), (bytes as f64 / speed) as u64);
        while let now_ns @ ..86_400_000_000_000 = spacing.next_ns() {
            spacing.begin_round(now_ns);
            if spacing.affordable(now_ns) < bytes {
                assert!(spacing.after_refusal(now_ns, bytes).is_some());
                continue;
            }
            spacing.add_pause(pause_ns);
            let is_longer = spacing.after_checkpoint(now_ns + pause_ns, pause_ns, bytes).is_some();
            assert_eq!(is_longer, spacing.next_ns() > now_ns + pause_ns + keep_ns);
            ends.push(now_ns + pause_ns);
        }
        ends
    }

    #[test]
    fn a_small_job_is_cut_as_often_as_was_asked() {
        let ends = day(120 * SECOND, 1 << 20, 1.0);
        assert!(ends.windows(2).all(|pair| (120 * SECOND..121 * SECOND).contains(&(pair[1] - pair[0]))));
        assert!(ends.len() > 700);
    }

    #[test]
    fn a_large_job_is_never_paused_for_a_twentieth_of_its_time_so_far() {
        for speed in [0.45, 2.0, 20.0] {
            let (ends, pause_ns) = (day(120 * SECOND, 100 << 30, speed), ((100u64 << 30) as f64 / speed) as u64);
            assert!(ends.len() > 10, "{speed}");
            assert!((1..).zip(ends).all(|(count, end)| 20 * count * pause_ns < end), "{speed}");
        }
    }
}
