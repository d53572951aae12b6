//! The timeline's state, and how keys and the mouse move through it.

mod draw;
mod rows;
mod strip;

pub use rows::{Row, gutter, summary_rows};
pub use strip::{Strip, from_below, from_left};

use super::Screen;
use super::axis::Axis;
use super::canvas::{Canvas, Scroll, within};
use super::keys::{self, Action, Binding, key};
use super::session::{ScreenId, Selection, Session, further};
use super::task::Task;
use crate::index::Direction;
use crate::index::lanes::{Lane, LaneId, Lanes, Level, Owner, Span, next_gap};
use crate::units;
use hiptape_formats::ids::Seq;
use ratatui::layout::{Position, Rect};
use std::ops::Range;

/// The rows above the lanes: the map and the ruler.
const HEADER_ROWS: i64 = 2;
/// An idle gap takes at least this part of the view.
const GAP_PARTS: u64 = 50;

/// How the view keeps up with a trace or an index that grows.
#[derive(Clone, Copy, Default, PartialEq)]
enum Fit {
    /// From the devices' first work to their last, since starting HIP can take longer than all of it.
    #[default]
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
    area: Rect,
}

impl Timeline {
    fn update(&mut self, session: &mut Session, columns: i64) {
        let end_ns = session.end_ns();
        self.axis = match (self.fit, work_time(session)) {
            (Fit::Work, Some(time)) => Axis::around(time, 2, columns),
            (Fit::Work | Fit::Whole, _) => Axis::new(0..end_ns, columns),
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

    fn select(session: &mut Session, file: usize, span: Option<Span>) {
        session.choose_file(file);
        (session.selection, session.has_jumped) =
            (span.map(|span| Selection { seq: span.seqs[0], work: span.work }), false);
    }

    /// Selects the chosen lane's span that is nearest to the cursor, if it is within so many columns.
    fn pick(&mut self, session: &mut Session, columns: u64) {
        let Some((file, id)) = self.chosen() else { return };
        let time_ns = session.cursor_ns.saturating_sub(session.files[file].offset_ns);
        let reach = self.axis.cell_ns().saturating_mul(columns);
        let is_near = |span: &Span| {
            span.start_ns.saturating_sub(reach) <= time_ns && time_ns <= span.end_ns.saturating_add(reach)
        };
        let span = self.lanes(session, file).get(id).and_then(|lane| lane.nearest(time_ns)).copied().filter(is_near);
        Self::select(session, file, span);
    }

    fn step(&mut self, session: &mut Session, direction: Direction) {
        let Some((file, id)) = self.chosen() else { return };
        let cursor_ns = session.cursor_ns.saturating_sub(session.files[file].offset_ns);
        let selection = session.selection.filter(|_| session.file == file);
        let next = |lanes: &Lanes| {
            let spans = lanes.get(id)?.spans();
            let split = spans.partition_point(|span| span.start_ns <= cursor_ns);
            let is_selected = |span: &Span| selection == Some(Selection { seq: span.seqs[0], work: span.work });
            let is_other = |span: &&Span| !is_selected(span);
            // Spans that are too many to tell apart are passed a column at a time.
            let cell = self.axis.cell_in(self.axis.column(session.cursor_ns), session.files[file].offset_ns);
            let is_dense = lanes.get(id)?.sums(&cell).count > 8;
            match direction {
                Direction::Forward if is_dense => {
                    spans.get(spans.partition_point(|span| span.start_ns < cell.end)).copied()
                }
                Direction::Backward if is_dense => {
                    spans[..spans.partition_point(|span| span.end_ns <= cell.start)].last().copied()
                }
                Direction::Forward => spans[split.saturating_sub(1)..]
                    .iter()
                    .filter(is_other)
                    .find(|span| span.end_ns > cursor_ns)
                    .copied(),
                Direction::Backward => spans[..split].iter().rfind(is_other).copied(),
            }
        };
        match next(self.lanes(session, file)).or_else(|| next(&session.files[file].snapshot.index.lanes)) {
            Some(span) => {
                Self::select(session, file, Some(span));
                self.point_at(session, &span);
            }
            None => session.say(format!("no {} span in this lane", further(direction))),
        }
    }

    /// Marks the next time in which the chosen stream is idle, or from a thread's lane all streams are.
    fn next_gap(&mut self, session: &mut Session, direction: Direction) {
        let Some((file, chosen)) = self.chosen() else { return };
        let (lanes, offset_ns) = (&session.files[file].snapshot.index.lanes, session.files[file].offset_ns);
        let counts = |id: &LaneId| match chosen.owner {
            _ if id.level == Level::Queued || id.process != chosen.process => false,
            Owner::Stream(_) => id.owner == chosen.owner,
            Owner::Thread(_) => matches!(id.owner, Owner::Stream(_)),
        };
        let timed: Vec<&Lane> = lanes.iter().filter(|(id, _)| counts(id)).map(|(_, lane)| lane).collect();
        let (cursor_ns, least_ns) =
            (session.cursor_ns.saturating_sub(offset_ns), lanes.grain_ns().max(self.axis.len_ns() / GAP_PARTS));
        let from = |from_ns| next_gap(&timed, from_ns, least_ns);
        let gap = match direction {
            Direction::Forward => from(cursor_ns),
            Direction::Backward => {
                std::iter::successors(from(0), |gap| from(gap.end)).take_while(|gap| gap.end < cursor_ns).last()
            }
        };
        let Some(gap) = gap else {
            return session.say(format!(
                "no {} idle gap of {} or more; zoom in for shorter ones",
                further(direction),
                units::duration(least_ns)
            ));
        };
        (self.mark_ns, session.cursor_ns) =
            (Some(gap.start.saturating_add(offset_ns)), gap.end.saturating_add(offset_ns));
        if self.axis.reveal(session.cursor_ns, session.end_ns()) {
            self.fit = Fit::Free;
        }
        self.pick(session, 1);
    }

    fn follow(&mut self, session: &mut Session, action: Action) {
        let (Some(details), Some(selection)) = (session.details(), session.selection) else {
            return session.say("choose a span first");
        };
        let awaited = details.awaited.iter().find_map(|awaited| awaited.last.as_ref());
        match (action, awaited) {
            (Action::FollowLink, _) if let Some(range) = &details.range => match selection.work {
                Some(_) => session.select(range.began, None),
                None => session.select_range(range.began),
            },
            (Action::FollowLink, _) if details.work.is_empty() => session.say("this call queued no work"),
            (Action::FollowLink, _) => session.select(selection.seq, selection.work.is_none().then_some(0)),
            (Action::ShowAwaited, Some((seq, _))) => {
                session.go(ScreenId::Timeline, None);
                session.select(*seq, Some(0));
            }
            (Action::ShowAwaited, None) => session.say("this waited for no other work"),
            (Action::FitSelection, _) => {
                let time = Self::time_of(session, &details.span(selection.work).1);
                (self.axis, self.fit) = (Axis::around(time.clone(), 100, self.axis.columns), Fit::Free);
                session.cursor_ns = time.start.midpoint(time.end);
            }
            _ => super::graphs::show_selected(session),
        }
    }

    /// After the user has moved the view: at a live trace's end, it stays there.
    fn moved(&mut self, session: &mut Session) {
        let is_at_end = self.axis.time().end.saturating_add(self.axis.cell_ns()) >= session.end_ns();
        self.fit = if is_at_end && session.snapshot().is_live { Fit::Present } else { Fit::Free };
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

impl Screen for Timeline {
    fn bindings(&self) -> &'static [Binding] {
        const BINDINGS: &[Binding] = &[
            keys::sideways("span", "previous, next span"),
            keys::rows("lane", "choose a lane"),
            keys::ZOOM,
            keys::PAN,
            key!('z', "fit", "zoom to the selection or range", Action::FitSelection),
            key!('0', "all", "the whole run; the GPU's work", Action::FitAll),
            key!('o', "link", "to its work or range, and back", Action::FollowLink),
            key!('b', "awaited", "to the work that it waited for", Action::ShowAwaited),
            key!('m', "measure", "measure; or drag on the ruler", Action::Mark),
            key!('i' 'I', "idle", "next, previous idle gap", Action::NextGap),
            key!('v', "graph", "show this launch's graph", Action::ShowGraph),
            keys::open("call", "show the call in full"),
        ];
        BINDINGS
    }

    fn draw(&mut self, session: &mut Session, canvas: &mut Canvas) {
        self.draw_all(session, canvas);
    }

    fn act(&mut self, session: &mut Session, action: Action) {
        match action {
            Action::Sideways(direction) => self.step(session, direction),
            Action::Rows(rows) => {
                let lanes: Vec<usize> = (0..self.rows.len()).filter(|&index| self.rows[index].lane.is_some()).collect();
                let place =
                    lanes.partition_point(|&index| index < self.scroll.row).saturating_add_signed(rows as isize);
                lanes.get(place).or(lanes.last()).into_iter().for_each(|&index| self.choose_row(index));
                self.pick(session, 2);
            }
            Action::Zoom(direction) => {
                self.axis.zoom(direction, session.cursor_ns, session.end_ns());
                self.moved(session);
            }
            Action::Pan(sign, _) => {
                self.axis.pan(sign * (self.axis.columns / 4).max(1), session.end_ns());
                self.moved(session);
                if !self.axis.time().contains(&session.cursor_ns) {
                    session.cursor_ns = self.axis.middle(self.axis.columns / 2);
                }
            }
            Action::FitAll => self.fit = if self.fit == Fit::Whole { Fit::Work } else { Fit::Whole },
            Action::Mark if self.mark_ns.is_some() => self.mark_ns = None,
            Action::Mark => {
                let selected = session
                    .details()
                    .zip(session.selection)
                    .map(|(details, selection)| Self::time_of(session, &details.span(selection.work).1));
                let time = selected.unwrap_or(session.cursor_ns..session.cursor_ns);
                (self.mark_ns, session.cursor_ns) = (Some(time.start), time.end);
            }
            Action::FitSelection if self.mark_ns.is_some() => {
                let mark_ns = self.mark_ns.unwrap_or_default();
                let time = mark_ns.min(session.cursor_ns)..mark_ns.max(session.cursor_ns);
                (self.axis, self.fit) = (Axis::around(time, 10, self.axis.columns), Fit::Free);
            }
            Action::NextGap(direction) => self.next_gap(session, direction),
            Action::FollowLink | Action::ShowAwaited | Action::ShowGraph | Action::FitSelection => {
                self.follow(session, action)
            }
            Action::Open => {
                let is_span = session.selection.is_some_and(|selection| selection.work.is_some());
                let began =
                    session.details().filter(|_| is_span).and_then(|details| Some(details.range.as_ref()?.began));
                session.go(ScreenId::Calls, began);
            }
            _ => {}
        }
    }

    fn click(&mut self, session: &mut Session, point: Position) {
        let Some((x, y)) = within(self.area, point) else { return };
        (session.cursor_ns, self.mark_ns) = (self.axis.middle(x), None);
        if y == 0 {
            session.cursor_ns = Axis::new(0..session.end_ns(), self.axis.columns).middle(x);
            self.axis.move_to(session.cursor_ns.saturating_sub(self.axis.len_ns() / 2), session.end_ns());
            self.moved(session);
        } else if y >= HEADER_ROWS {
            self.choose_row(self.scroll.top + (y - HEADER_ROWS) as usize);
            self.pick(session, 1);
        }
    }

    fn drag(&mut self, session: &mut Session, from: Position, to: Position) {
        let Some((x, y)) = within(self.area, to) else { return };
        if y < HEADER_ROWS || self.mark_ns.is_some() {
            self.mark_ns.get_or_insert(session.cursor_ns);
            session.cursor_ns = self.axis.middle(x);
        } else {
            self.axis.pan(i64::from(from.x) - i64::from(to.x), session.end_ns());
            self.moved(session);
        }
    }

    fn wheel(&mut self, session: &mut Session, point: Position, direction: Direction) {
        let Some((x, _)) = within(self.area, point) else {
            return self.act(session, Action::Rows(-keys::sign(direction)));
        };
        self.axis.zoom(direction, self.axis.middle(x), session.end_ns());
        self.moved(session);
    }

    fn back(&mut self) -> bool {
        self.mark_ns.take().is_some()
    }
}
