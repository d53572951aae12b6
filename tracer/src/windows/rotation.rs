//! Drops the output for a younger window: once that reaches back far enough, or when there is no room for both.

use super::set::Windows;
use super::window::Window;
use hiptape_formats::ids::{BlobId, ProcessId};
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::Fact;
use std::io::{Error, Result};
use std::time::{Duration, Instant};

/// Blobs are copied for this long at a time, so that the rings do not fill meanwhile.
const SLICE: Duration = Duration::from_millis(10);
/// The share of `--max-size` that the windows aim to stay in, in tenths.
const AIM: u64 = 9;

impl Windows {
    /// Whether `--max-size` or the disk needs the next window to begin now. At the end of this one there are then two checkpoints,
    /// and three times as many calls as now.
    pub fn wants_checkpoint(&self) -> bool {
        let ([output], Some(_)) = (&self.all[..], self.limits.keep) else { return false };
        let max_size = output.file.size().saturating_add(self.room().0);
        let for_calls = ((max_size / 10 * AIM).saturating_sub(2 * output.first_size) / 3).max(max_size / 16);
        output.file.size() >= output.first_size + for_calls
    }

    /// The most that a new checkpoint can take.
    pub fn room_for_checkpoint(&self) -> u64 {
        self.room().0.saturating_add(self.heir(|_| true).map_or(0, |_| self.all[0].file.size()))
    }

    /// The youngest window that can replace the output, among those that `is_due`.
    fn heir(&self, is_due: impl Fn(&Window) -> bool) -> Option<usize> {
        let whole = self.all.len() - usize::from(!self.taking.is_empty());
        let is_sound = |window: &Window| window.failure.is_none() && window.first_size > 0;
        (1..whole).rev().find(|&index| {
            let window = &self.all[index];
            is_sound(window) && self.has_every_busy_process(window) && is_due(window)
        })
    }

    fn has_every_busy_process(&self, window: &Window) -> bool {
        let processes = self.known.iter().flat_map(|known| (0..).map(ProcessId).zip(&known.processes));
        let mut lacking = processes.filter(|(id, process)| !window.has(*id) && process.history.is_some());
        lacking.all(|(_, process)| process.called_ns < window.began_ns)
    }

    /// Time counts only while the run gets on, so a program that hangs and polls keeps the calls that led there.
    fn last_progress_ns(&self) -> u64 {
        let worked = self.known.iter().flat_map(|known| &known.processes).map(|process| process.worked_ns);
        // Only an idle GPU has its memory read.
        let idle = self.all.iter().filter(|_| !self.header.light).map(|window| window.began_ns);
        worked.chain(idle).max().unwrap_or(0)
    }

    /// Does a little of what is due. Returns whether there is more.
    pub fn tend(&mut self, now_ns: u64) -> Result<bool> {
        self.drop_failed();
        let (Some(keep), true) = (self.limits.keep, self.all.len() > 1) else { return Ok(false) };
        let (progress_ns, (size, owed)) = (self.last_progress_ns(), self.size_of_successors());
        let is_old =
            |window: &Window| Duration::from_nanos(progress_ns.saturating_sub(self.covers_from(window))) >= keep;
        let is_crowded =
            self.limits.max_size.is_some_and(|most| self.all[0].file.size() + size + owed > most / 10 * AIM);
        let heir = match (self.heir(|window| window.is_heir).or(self.heir(is_old)), self.heir(|_| is_crowded)) {
            (Some(heir), _) => heir,
            (None, Some(heir)) => {
                self.warnings.push("--max-size has no room for all of --keep, so the trace keeps less".into());
                heir
            }
            (None, None) => return Ok(false),
        };
        self.inherit(heir, now_ns, Some(Instant::now() + SLICE)).map(|()| true)
    }

    /// Makes room by dropping a window, since there is none for this reason. Returns whether it could.
    pub fn relieve(&mut self, why: &Error, now_ns: u64) -> Result<bool> {
        if let Some(heir) = self.heir(|_| true) {
            self.warnings.push(format!("the trace keeps less than --keep asks for, because {why}"));
            self.inherit(heir, now_ns, None)?;
        } else if let [_, .., youngest] = &mut self.all[..] {
            youngest.failure.get_or_insert(Error::new(why.kind(), why.to_string()));
        } else {
            return Ok(false);
        }
        self.drop_failed();
        Ok(true)
    }

    /// Those after it may need its blobs.
    fn drop_failed(&mut self) {
        if let Some((index, why)) = self.all.iter_mut().enumerate().find_map(|(at, it)| Some((at, it.failure.take()?)))
        {
            self.all.drain(index..).for_each(|window| window.retire(true));
            self.taking.clear();
            self.warn_of_loss(&why);
        }
    }

    /// Copies what a window needs of the older ones. If that is done in time, it replaces them.
    fn inherit(&mut self, index: usize, now_ns: u64, deadline: Option<Instant>) -> Result<()> {
        let (older, rest) = self.all.split_at_mut(index);
        let (heir, younger) = rest.split_first_mut().expect("the heir is a window");
        if let Some(known) = &self.known {
            // A process that has not joined yet may still do so.
            known.facts.codes.keys().for_each(|&id| known.owe(heir, id));
        }
        let wanted_later = younger.iter().flat_map(|window| window.owed.iter()).flat_map(|ids| heir.held.outside(ids));
        heir.owed.extend(wanted_later.collect::<Vec<_>>());
        heir.is_heir = true;
        for lender in older {
            let ids: Vec<_> = heir.owed.iter().flat_map(|ids| lender.held.within(ids)).collect();
            if ids.is_empty() {
                continue;
            }
            let mut blobs = lender.read()?.blobs();
            for id in ids.into_iter().flatten().map(BlobId) {
                heir.attempt(|heir| heir.store(id, blobs.blob(id).map_err(Error::other)?))?;
                if heir.failure.is_some() || deadline.is_some_and(|deadline| Instant::now() > deadline) {
                    return Ok(());
                }
            }
        }
        self.replace_output(index, now_ns, deadline.is_none())
    }

    fn replace_output(&mut self, index: usize, now_ns: u64, is_urgent: bool) -> Result<()> {
        self.keep_failure(index, now_ns)?;
        let (heir, path) = (&mut self.all[index], &self.limits.path);
        heir.attempt(|heir| {
            heir.encoder.flush()?;
            heir.successor.as_mut().map_or(Ok(()), |successor| successor.replace(heir.file.file(), path))
        })?;
        if heir.failure.is_none() {
            (heir.successor, heir.owed, heir.owed_bytes) = (None, Ranges::default(), 0);
            for (id, process) in self.known.iter_mut().flat_map(|known| (0..).map(ProcessId).zip(&mut known.processes))
            {
                process.is_left_behind |= self.all[0].has(id) && !self.all[index].has(id);
            }
            self.all.drain(..index).for_each(|window| window.retire(is_urgent));
            self.ids.retain(|id| self.all.iter().any(|window| window.holds(id)));
        }
        Ok(())
    }

    /// One process may have failed or hung while the others go on. The first trace that shows such a thing is kept.
    fn keep_failure(&mut self, heir: usize, now_ns: u64) -> Result<()> {
        let Some(known) = self.known.as_ref().filter(|_| !self.has_kept_failure) else { return Ok(()) };
        let dropped = self.all[0].began_ns.max(1)..self.all[heir].began_ns;
        let mut stalled = (0..).map(ProcessId).zip(&known.processes).filter(|(_, it)| dropped.contains(&it.worked_ns));
        let is_waiting = |id| self.open.iter().any(|call| call.process == id);
        let Some((id, _)) =
            stalled.find(|(id, process)| known.has_failed(*id) || process.is_polling || is_waiting(*id))
        else {
            return Ok(());
        };
        let (pid, name) =
            (known.facts.processes[id.index()].pid, format!("{}.hiptape", known.facts.processes[id.index()].pid));
        let (path, output) = (self.limits.path.with_extension(name), &mut self.all[0]);
        self.has_kept_failure = true;
        output.encoder.fact(Fact::Cut { time_ns: now_ns });
        output.encoder.flush()?;
        self.warnings.push(match std::fs::hard_link(&self.limits.path, &path) {
            Ok(()) => format!(
                "process {pid} has failed or hangs while others go on, so {} keeps its last calls",
                path.display()
            ),
            Err(error) => {
                format!("process {pid} has failed or hangs, and {} cannot keep its last calls: {error}", path.display())
            }
        });
        Ok(())
    }
}
