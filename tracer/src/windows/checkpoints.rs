//! Takes in the processes' checkpoints. A process joins the youngest window with one, or begins the next window.

use super::known::Process;
use super::set::Windows;
use super::successor::Successor;
use super::window::Window;
use hiptape_channel::{Piece, PieceBytes};
use hiptape_formats::ids::{CallerId, ProcessId};
use hiptape_formats::trace::Fact;
use hiptape_state::history::{Contents, Setup};
use std::io::{Error, Result};

const MAX_WINDOWS: usize = 3;

impl Windows {
    fn youngest(&mut self) -> &mut Window {
        self.all.last_mut().expect("the output is always there")
    }

    /// Whether a checkpoint would be of use now.
    pub fn takes_checkpoint(&self) -> bool {
        self.all.len() < MAX_WINDOWS || self.lacks_busy_process(MAX_WINDOWS - 1)
    }

    pub fn is_keeping(&self) -> bool {
        self.limits.keep.is_some()
    }

    pub fn is_taking(&self) -> bool {
        !self.taking.is_empty()
    }

    /// Whether some process has made a call, and is inside its window.
    pub fn has_members(&self) -> bool {
        self.members().any(|process| process.called_ns > 0)
    }

    /// The same for one that has given the GPU work. A launcher may only have loaded HIP.
    pub fn has_working_members(&self) -> bool {
        self.members().any(|process| process.worked_ns > 0)
    }

    fn members(&self) -> impl Iterator<Item = &Process> {
        let processes = self.known.iter().flat_map(|known| (0..).map(ProcessId).zip(&known.processes));
        processes.filter(|(id, _)| self.all[0].has(*id)).map(|(_, process)| process)
    }

    /// Whether a window can never stand for the run, since calls have been made that it lacks.
    fn lacks_busy_process(&self, index: usize) -> bool {
        index > 0 && self.all.get(index).is_some_and(|window| self.covers_from(window) > window.began_ns)
    }

    /// From when on it has every call.
    pub(super) fn covers_from(&self, window: &Window) -> u64 {
        let processes = self.known.iter().flat_map(|known| (0..).map(ProcessId).zip(&known.processes));
        let lacking = processes.filter(|(id, process)| !window.has(*id) && !process.is_done);
        lacking.map(|(_, process)| process.called_ns).fold(window.began_ns, u64::max)
    }

    pub fn begin_checkpoint(&mut self, process: ProcessId, now_ns: u64) {
        let has_history = self.known.as_ref().is_some_and(|known| known.processes[process.index()].history.is_some());
        if !has_history || self.is_closed() {
            return;
        }
        if self.youngest().has(process) {
            if self.limits.keep.is_none() || !self.taking.is_empty() {
                return;
            }
            if self.lacks_busy_process(self.all.len() - 1) {
                self.all.pop();
            }
            if self.all.len() == MAX_WINDOWS {
                return;
            }
            if let Err(error) = self.add_window(now_ns) {
                return self.warn_of_loss(&error);
            }
        }
        self.taking.insert(process, Contents::default());
    }

    pub(super) fn warn_of_loss(&mut self, why: &Error) {
        self.warnings.push(format!("a checkpoint was dropped, so the trace keeps its earlier start: {why}"));
    }

    fn add_window(&mut self, now_ns: u64) -> Result<()> {
        self.count += 1;
        let (successor, file) = Successor::create(&self.limits.path, self.count)?;
        let mut window = Window::new(self.all[0].file.sibling(file), Some(successor), &self.header)?;
        (window.members, window.began_ns) = (vec![false; self.all[0].members.len()], now_ns);
        self.known.iter_mut().flat_map(|known| known.opening_facts()).for_each(|fact| window.encoder.fact(fact));
        self.all.push(window);
        Ok(())
    }

    pub fn piece(&mut self, process: ProcessId, Piece { place, offset, bytes }: Piece) -> Result<()> {
        let Some(mut contents) = self.taking.remove(&process) else { return Ok(()) };
        let youngest = self.all.len() - 1;
        match bytes {
            PieceBytes::Stored(bytes) => {
                contents.add_blob(place, offset, bytes.len() as u64, self.blob_from(youngest, bytes)?)
            }
            PieceBytes::Repeated { byte, len } => {
                contents.add_repeated((place, offset), (byte, len), |bytes| self.blob_from(youngest, bytes))?
            }
        }
        self.taking.insert(process, contents);
        Ok(())
    }

    pub fn abandon_checkpoint(&mut self, process: ProcessId) {
        if self.taking.remove(&process).is_some() && self.taking.is_empty() && self.all.len() > 1 {
            self.all.pop_if(|window| window.first_size == 0);
        }
    }

    /// The calls of a checkpoint whose memory has all come.
    pub fn lay_out(&mut self, process: ProcessId, recorder: CallerId) -> Result<Option<Setup>> {
        let Some((known, contents)) = self.known.as_mut().zip(self.taking.get_mut(&process)) else { return Ok(None) };
        let history = known.processes[process.index()].history.as_mut();
        let setup = history.map(|it| it.checkpoint(&known.model, &known.facts, std::mem::take(contents), recorder));
        setup.transpose().map_err(Error::other)
    }

    /// From here on, the youngest window takes the process's calls.
    pub fn end_checkpoint(&mut self, process: ProcessId, setup: Setup) -> Result<()> {
        let Some((known, _)) = self.known.as_mut().zip(self.taking.remove(&process)) else { return Ok(()) };
        let window = self.all.last_mut().expect("the output is always there");
        known.retain_codes_of(process, &setup.calls);
        known.introduce(window, known.processes[process.index()].codes.iter().copied());
        if self.limits.keep.is_none() {
            known.processes[process.index()].history = None;
        }
        known.processes[process.index()].called_ns = setup.checkpoint.time_ns;
        window.set_member(process, true);
        window.began_ns = setup.checkpoint.time_ns;
        setup.caveat.into_iter().for_each(|reason| window.encoder.fact(Fact::Caveat { reason }));
        window.encoder.fact(Fact::Checkpoint { process, checkpoint: setup.checkpoint });
        window.attempt(|window| {
            for call in setup.calls.iter().map(|call| call.view()) {
                let seq = window.encoder.enter(&call.entry)?;
                call.exit.iter().for_each(|exit| window.encoder.leave(seq, exit));
            }
            Ok(())
        })?;
        window.first_size = (window.file.size() + window.owed_bytes).max(1);
        Ok(())
    }
}
