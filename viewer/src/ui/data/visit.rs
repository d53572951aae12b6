//! One launch on the data screen: what is asked of the replay for it, and what is made of the answer.

use crate::index::{Progress, Snapshot};
use crate::ui::task::Task;
use crate::values::Replay;
use crate::values::array::Array;
use crate::values::buffers::{Buffer, Description, Origin};
use crate::values::form::{Choice, Form};
use crate::values::summary::Summary;
use anyhow::Result;
use hiptape_formats::capture::{Capture, Captured, Request, Wanted};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Unless the user asks for more, so much is copied of one buffer, and of all of a launch's.
const MAX_BUFFER: u64 = 256 << 20;
const MAX_LAUNCH: u64 = 1 << 30;

pub struct Row {
    pub buffer: Buffer,
    pub form: Form,
    pub origin: Origin,
    choice: Option<Choice>,
    captured: Option<Arc<Captured>>,
    pub array: Option<Array>,
    summary: Task<(), Result<Summary, String>>,
}

impl Row {
    /// A choice that does not fit is left aside.
    fn settle(&mut self, fill: u8) {
        let (usual, origin) = self.buffer.usual_form(self.captured.as_deref());
        let chosen = self.choice.as_ref().and_then(|choice| choice.form(&usual, self.buffer.room).ok());
        (self.form, self.origin) = chosen.map_or((usual, origin), |form| (form, Origin::User));
        self.array = self.captured.clone().map(|captured| Array::new(captured, fill, self.form.clone()));
        self.summary = Task::default();
    }

    pub fn summary(&self) -> Option<&Result<Summary, String>> {
        self.summary.get(&())
    }

    pub fn is_cut(&self) -> bool {
        self.array.as_ref().is_some_and(|array| array.count < array.form.count())
    }

    /// Its end is only where something else seems to start.
    pub fn has_guessed_size(&self) -> bool {
        let is_in_pool = self.captured.as_ref().is_some_and(|captured| captured.likely_len.is_some());
        (is_in_pool || !self.buffer.is_whole)
            && !self.buffer.is_sized
            && !self.choice.as_ref().is_some_and(Choice::is_sized)
    }
}

/// A capture, with its buffers ready to be shared.
#[derive(Default)]
pub struct Answer {
    buffers: Vec<Option<Arc<Captured>>>,
    fill: u8,
    pub failure: Option<String>,
    pub doubts: Vec<String>,
}

pub struct Visit {
    pub description: Description,
    pub rows: Vec<Row>,
    /// Tasks do not start again as a live trace grows.
    snapshot: Arc<Snapshot>,
    request: Request,
    capture: Task<(), Answer>,
    started: Option<Instant>,
}

impl Visit {
    pub fn new(description: Description, snapshot: Arc<Snapshot>, choice: impl Fn(&Buffer) -> Option<Choice>) -> Self {
        let row = |buffer: &Buffer| {
            let ((form, origin), choice) = (buffer.usual_form(None), choice(buffer));
            let (buffer, summary) = (buffer.clone(), Task::default());
            let mut row = Row { buffer, form, origin, choice, captured: None, array: None, summary };
            row.settle(0);
            row
        };
        let rows: Vec<_> = description.buffers.iter().map(row).collect();
        let limit = MAX_BUFFER.min(MAX_LAUNCH / rows.len().next_power_of_two() as u64);
        let wanted = |Row { buffer, form, choice, .. }: &Row| {
            let is_sized = buffer.is_sized || choice.as_ref().is_some_and(Choice::is_sized);
            let len = if is_sized { form.span().max(buffer.usual_form(None).0.span()) } else { buffer.reach };
            Wanted { address: buffer.address, len: len.min(limit), is_sized }
        };
        let request = Request { launch: description.launch, buffers: rows.iter().map(wanted).collect() };
        Self { description, rows, snapshot, request, capture: Task::default(), started: None }
    }

    pub fn answer(&self) -> Option<&Answer> {
        self.capture.get(&())
    }

    /// For how long the replay has run, and the call that it has reached.
    pub fn progress(&self) -> Option<(Duration, u64)> {
        Some((self.started?.elapsed(), self.capture.reached()?))
    }

    pub fn replay_again(&mut self) {
        (self.capture, self.started) = (Task::default(), None);
        for row in &mut self.rows {
            row.captured = None;
            row.settle(0);
        }
    }

    /// Starts the replay, or takes in its answer.
    pub fn update(&mut self, replay: &Arc<dyn Replay>) {
        if self.answer().is_some() || self.rows.is_empty() {
            return;
        }
        let (replay, request) = (replay.clone(), self.request.clone());
        self.started.get_or_insert_with(Instant::now);
        self.capture.want((), &self.snapshot, move |_, progress: &Progress| {
            let goes_on = |seq: hiptape_formats::ids::Seq| {
                progress.seq.store(seq.0, Relaxed);
                !progress.cancelled.load(Relaxed)
            };
            let ended = || Capture { failure: Some("the replay ended".into()), ..Capture::default() };
            let Capture { buffers, fill, failure, doubts } = replay.capture(request, &goes_on).unwrap_or_else(ended);
            Answer { buffers: buffers.into_iter().map(|it| it.map(Arc::new)).collect(), fill, failure, doubts }
        });
        let Some(answer) = self.capture.get(&()) else { return };
        for (row, captured) in self.rows.iter_mut().zip(&answer.buffers) {
            row.captured = captured.clone().filter(|_| row.buffer.room > 0);
            row.settle(answer.fill);
        }
    }

    /// Adds up the buffers one at a time, from this one on. Returns whether all are done.
    pub fn summarize(&mut self, first: usize) -> bool {
        let (earlier, later) = self.rows.split_at_mut(first.min(self.description.buffers.len()));
        later.iter_mut().chain(earlier).all(|row| {
            let Some(array) = row.array.clone() else { return true };
            let add_up = move |_: &Snapshot, it: &Progress| Summary::of(&array, it).map_err(|error| error.to_string());
            row.summary.want((), &self.snapshot, add_up)
        })
    }

    pub fn choose(&mut self, index: usize, choice: Option<Choice>) -> Result<()> {
        let (fill, row) = (self.answer().map_or(0, |answer| answer.fill), &mut self.rows[index]);
        let usual = row.buffer.usual_form(row.captured.as_deref()).0;
        choice.as_ref().map(|choice| choice.form(&usual, row.buffer.room)).transpose()?;
        row.choice = choice;
        row.settle(fill);
        self.read_up_to(index, MAX_BUFFER);
        Ok(())
    }

    /// Replays again, if that gives more of a buffer.
    pub fn read_up_to(&mut self, index: usize, limit: u64) {
        let (row, wanted) = (&self.rows[index], &mut self.request.buffers[index]);
        let len = row.form.span().min(limit);
        if len > row.captured.as_ref().map_or(wanted.len, |captured| captured.len) {
            (wanted.len, wanted.is_sized) = (len, true);
            self.replay_again();
        }
    }
}
