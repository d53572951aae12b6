//! The timeline's state: the time and the lanes that it shows.

mod draw;
mod input;
mod pace;
mod rows;
mod strip;

pub use rows::{Row, gutter, summary_rows};
pub use strip::{Strip, from_below, from_left};

use super::axis::Axis;
use super::canvas::Scroll;
use super::session::{Session, StepAt};
use super::task::Task;
use crate::index::idle::Accounts;
use hiptape_analysis::lanes::{Lane, LaneId, Lanes, Level, Owner, Span};
use hiptape_formats::ids::Seq;
use ratatui::layout::Rect;
use std::ops::Range;

/// The rows above the lanes: the map and the ruler.
const HEADER_ROWS: i64 = 2;

/// How the view keeps up with a trace or an index that grows.
#[derive(Clone, Copy, Default, PartialEq)]
enum Fit {
    /// A typical step if there is one, and else the work.
    #[default]
    Opening,
    Step(StepAt),
    /// From the devices' first work to their last, since starting HIP can take longer than all of it.
    Work,
    Whole,
    /// It keeps its length, and ends at the present.
    Present,
    Free,
}

#[derive(Default)]
pub struct Timeline {
    axis: Axis,
    fit: Fit,
    rows: Vec<Row>,
    scroll: Scroll,
    /// The chosen lane, which keeps its place as rows come and go.
    lane: Option<(usize, LaneId)>,
    mark_ns: Option<u64>,
    /// For each file, its lanes around the view with their folds opened.
    unfolded: Vec<Task<Range<u64>, Option<Lanes>>>,
    /// For each file, where the time in view went.
    accounts: Vec<Task<Range<u64>, Accounts>>,
    area: Rect,
}

impl Timeline {
    fn update(&mut self, session: &mut Session, columns: i64) {
        let end_ns = session.end_ns();
        if let Some(step) = session.wanted_step.take() {
            (self.fit, self.mark_ns, session.cursor_ns) = (Fit::Step(step), None, u64::MAX);
        }
        let step_time = self.fitted_step(session).and_then(|step| session.time_of(step));
        self.axis = match (self.fit, step_time.or_else(|| work_time(session))) {
            (Fit::Opening | Fit::Step(_) | Fit::Work, Some(time)) => Axis::around(time, 2, columns),
            (Fit::Opening | Fit::Step(_) | Fit::Work | Fit::Whole, _) => Axis::new(session.whole_time(), columns),
            (Fit::Present, _) => Axis::new(end_ns.saturating_sub(self.axis.len_ns())..end_ns, columns),
            (Fit::Free, _) => Axis::new(self.axis.time(), columns),
        };
        let chosen = self.rows.iter().position(|row| row.lane.is_some_and(|id| self.lane == Some((row.file, id))));
        self.scroll.row = chosen.or_else(|| self.rows.iter().position(|row| row.lane.is_some())).unwrap_or(0);
        if let (true, Some(details), Some(selection)) = (session.has_jumped, session.details(), session.selection) {
            let (id, span) = details.span(selection.work);
            session.has_jumped = false;
            self.row_of(session, *id, details.seq, span.start_ns).into_iter().for_each(|row| self.choose_row(row));
            self.point_at(session, span);
        }
        if !self.axis.time().contains(&session.cursor_ns) && session.selection.is_none() && self.mark_ns.is_none() {
            session.cursor_ns = self.axis.middle(columns / 2);
        }
        self.unfold(session);
        self.load_accounts(session);
    }

    fn unfold(&mut self, session: &mut Session) {
        self.unfolded.resize_with(session.files.len(), Task::default);
        for (file, task) in session.files.iter().zip(&mut self.unfolded) {
            if self.axis.cell_ns() < file.snapshot.index.lanes.grain_ns().saturating_mul(2) {
                // In whole steps, so that panning asks for new lanes only now and then, and before it needs them.
                let step = (self.axis.len_ns() / 2).checked_next_power_of_two().unwrap_or(u64::MAX);
                let first = self.axis.time().start.saturating_sub(file.offset_ns) / step;
                let time = first.saturating_sub(1) * step..first.saturating_add(4).saturating_mul(step);
                session.is_waiting |= !task
                    .want(time.clone(), &file.snapshot, move |snapshot, progress| snapshot.unfold(&time, progress));
            } else {
                *task = Task::default();
            }
        }
    }

    /// The most exact lanes of a file that cover the view.
    fn lanes<'a>(&'a self, session: &'a Session, file: usize) -> &'a Lanes {
        let (view, offset_ns) = (self.axis.time(), session.files[file].offset_ns);
        let covers = |time: &Range<u64>| {
            time.start <= view.start.saturating_sub(offset_ns) && view.end.saturating_sub(offset_ns) <= time.end
        };
        let unfolded = self.unfolded.get(file).and_then(Task::last).filter(|(time, _)| covers(time));
        unfolded.and_then(|(_, lanes)| lanes.as_ref()).unwrap_or(&session.files[file].snapshot.index.lanes)
    }

    /// The row of a span in the current file, whose level only the lanes know if it is timed work.
    fn row_of(&self, session: &Session, id: LaneId, seq: Seq, start_ns: u64) -> Option<usize> {
        let lanes = self.lanes(session, session.file);
        let holds = |lane: &Lane| {
            let is_it = |span: &Span| {
                span.start_ns == start_ns || span.is_fold() && (span.seqs[0]..=span.seqs[1]).contains(&seq)
            };
            lane.spans()[lane.overlapping(&(start_ns..start_ns.saturating_add(1)))].iter().any(is_it)
        };
        let row = |test: &dyn Fn(LaneId) -> bool| {
            self.rows.iter().position(|row| row.file == session.file && row.lane.is_some_and(test))
        };
        let is_timed = |id: LaneId| matches!((id.owner, id.level), (Owner::Stream(_), Level::Stacked(_)));
        row(&|other| {
            is_timed(other) && LaneId { level: Level::Stacked(0), ..other } == id && lanes.get(other).is_some_and(holds)
        })
        .or_else(|| row(&|other| other == id))
    }

    fn choose_row(&mut self, index: usize) {
        if let Some(Row { file, lane: Some(id), .. }) = self.rows.get(index) {
            (self.scroll.row, self.lane) = (index, Some((*file, *id)));
        }
    }

    fn chosen(&self) -> Option<(usize, LaneId)> {
        self.rows.get(self.scroll.row).and_then(|row| Some((row.file, row.lane?)))
    }

    /// A span's time on the shared axis.
    fn time_of(session: &Session, span: &Span) -> Range<u64> {
        let end_ns = span.end_ns.min(session.snapshot().end_ns()).max(span.start_ns);
        span.start_ns.saturating_add(session.offset_ns())..end_ns.saturating_add(session.offset_ns())
    }

    /// Puts the cursor on a span, and brings it into view.
    fn point_at(&mut self, session: &mut Session, span: &Span) {
        let (time, view) = (Self::time_of(session, span), self.axis.time());
        let is_in_view = time.start < view.end && view.start < time.end;
        session.cursor_ns = match self.mark_ns {
            // So that a range takes in the whole span.
            Some(mark_ns) => {
                if time.start < mark_ns {
                    time.start
                } else {
                    time.end
                }
            }
            None if is_in_view => time.start.max(view.start).midpoint(time.end.min(view.end)),
            None => time.start.midpoint(time.end.min(time.start.saturating_add(self.axis.len_ns() / 2))),
        };
        if self.axis.reveal(session.cursor_ns, session.end_ns()) {
            self.fit = Fit::Free;
        }
    }
}

/// From the first work of any device to the last, or to the present.
fn work_time(session: &Session) -> Option<Range<u64>> {
    let times = session.files.iter().flat_map(|file| {
        let (snapshot, shifted) = (&file.snapshot, |time: u64| time.saturating_add(file.offset_ns));
        let is_open = !snapshot.index.notices.unfinished().is_empty() || !snapshot.is_indexed() || snapshot.is_live;
        let streams = snapshot.index.lanes.iter().filter(|(id, _)| matches!(id.owner, Owner::Stream(_)));
        streams.filter_map(move |(_, lane)| {
            let end_ns = if is_open { snapshot.end_ns() } else { lane.spans().last()?.end_ns };
            Some(shifted(lane.spans().first()?.start_ns)..shifted(end_ns))
        })
    });
    times.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}
