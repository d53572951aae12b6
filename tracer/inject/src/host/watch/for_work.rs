//! Compares the watched memory that new work can use, before that work is queued.

use super::Watch;
use crate::host::reach::Reach;
use crate::host::watched::{InReach, Look, Scene, WINDOW};
use hiptape_formats::trace::Unseen;

/// With more pieces of escaped memory than this, a launch glances at none but those that it was handed.
const FEW: usize = 16;

impl Watch {
    /// Records what has changed in the memory that a call's work is about to use, and notes what that work may write.
    pub fn reach(&mut self, reach: &Reach, scene: &mut Scene) {
        let has_kernels = reach.has_kernels || reach.is_unbounded;
        self.launches += u64::from(has_kernels);
        self.was_busy |= has_kernels;
        // Nothing may count as written before all has been compared.
        let mut written = Vec::new();
        self.timed(Look::default(), scene, |watch, look, scene| {
            watch.reach_handed(reach, &mut written, look, scene);
            watch.reach_spans(reach, &mut written, look, scene);
        });
        // What it finds there can let more escape.
        let mut reached = 0;
        while has_kernels && std::mem::replace(&mut reached, self.escaped.len()) != reached {
            self.timed(Look::default(), scene, |watch, look, scene| watch.reach_escaped(&mut written, look, scene));
        }
        for start in written {
            self.watched.get_mut(&start).expect("it was reached").unsettled = true;
            self.in_use.insert(start);
        }
    }

    fn reach_handed(&mut self, reach: &Reach, written: &mut Vec<u64>, look: &mut Look, scene: &mut Scene) {
        let mut handed: Vec<_> = reach.pointers.iter().filter_map(|&at| Some((self.find(at)?, at))).collect();
        handed.extend(self.watched.iter().take_while(|_| reach.is_unbounded).map(|(&start, it)| (start, it.pointer)));
        handed.sort_unstable();
        for own in handed.chunk_by(|a, b| a.0 == b.0) {
            self.reach_by_kernel(own[0].0, &Vec::from_iter(own.iter().map(|(_, pointer)| *pointer)), look, scene);
            written.push(own[0].0);
        }
    }

    fn reach_escaped(&mut self, written: &mut Vec<u64>, look: &mut Look, scene: &mut Scene) {
        let are_many = self.is_lean && self.escaped.len() > FEW;
        let mut passes_over = are_many && self.are_escaped_in_use;
        for start in Vec::from_iter(self.escaped.iter().copied().take_while(|_| !passes_over)) {
            let watched = &self.watched[&start];
            if are_many && watched.swept_after == Some(self.waits) {
                passes_over |= watched.whole_at != self.looks;
            } else if watched.reached_at != self.looks {
                self.reach_by_kernel(start, &[], look, scene);
            }
            written.push(start);
        }
        self.are_escaped_in_use = true;
        if passes_over {
            self.passed_escaped_at = self.launches;
            self.admit(Unseen::ByLaunch, scene.outbox);
        }
    }

    fn reach_by_kernel(&mut self, start: u64, pointers: &[u64], look: &mut Look, scene: &mut Scene) {
        let watched = self.watched.get_mut(&start).expect("only what is watched is reached");
        let (is_fresh, is_small) = (watched.whole_at == self.looks, watched.len() <= WINDOW);
        watched.pointer = pointers.last().copied().unwrap_or(watched.pointer);
        if is_fresh {
            watched.launches_seen = self.launches;
        } else if is_small || watched.swept_after != Some(self.waits) {
            self.sweep(start, true, look, scene);
        } else {
            watched.note_passed_over(self.passed_escaped_at);
            let compared = watched.glance(pointers, look, &self.candidates, scene);
            if !compared.outside(watched.shadow.range()).is_empty() {
                watched.note_skipped(compared);
                self.admit(Unseen::ByLaunch, scene.outbox);
            }
        }
        let watched = self.watched.get_mut(&start).expect("as above");
        // Large memory that was just sent is swept once more, which shows where the CPU is filling it.
        if !is_fresh || is_small {
            watched.swept_after = Some(self.waits);
        }
        (watched.in_reach, watched.reached_at, watched.idle_changes) = (InReach::All, self.looks, 0);
    }

    fn reach_spans(&mut self, reach: &Reach, written: &mut Vec<u64>, look: &mut Look, scene: &mut Scene) {
        let escaped = self.escaped.iter().take_while(|_| reach.reads_variable);
        let variables = escaped.filter(|&&start| scene.allocations.shared_near(start).next().is_none());
        let variables = Vec::from_iter(variables.map(|start| (self.watched[start].shadow.range(), false)));
        // The CPU may fill a source later, if the copy waits for a host function, a value or a kernel that spins.
        let is_held_up = reach.has_gate || scene.outstanding.has_gate() || scene.outstanding.has_writer();
        for (span, is_written) in reach.spans.iter().chain(&variables).filter(|(span, _)| !span.is_empty()) {
            for (&start, watched) in self.watched.range_mut(self.find(span.start).unwrap_or(span.start)..span.end) {
                let part = watched.around(span);
                if watched.whole_at != self.looks {
                    watched.note_passed_over(self.passed_escaped_at);
                    watched.compare(&part, look, &self.candidates, scene);
                }
                watched.idle_changes = 0;
                if *is_written || is_held_up {
                    watched.add_to_reach(part);
                    self.in_use.insert(start);
                }
                self.was_busy |= is_written;
                written.extend(is_written.then_some(start));
            }
        }
    }
}
