//! How keys and the mouse move through the timeline.

use super::{Fit, HEADER_ROWS, Timeline};
use crate::index::Direction;
use crate::ui::axis::Axis;
use crate::ui::canvas::{Canvas, within};
use crate::ui::keys::{self, Action, Binding, key};
use crate::ui::screen::Screen;
use crate::ui::session::{ScreenId, Selection, Session, further};
use hiptape_analysis::lanes::{Lane, LaneId, Lanes, Level, Owner, Span, next_gap};
use hiptape_analysis::units;
use ratatui::layout::Position;

/// An idle gap takes at least this part of the view.
const GAP_PARTS: u64 = 50;

impl Timeline {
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
            _ => crate::ui::graphs::show_selected(session),
        }
    }

    /// After the user has moved the view: at a live trace's end, it stays there.
    fn moved(&mut self, session: &mut Session) {
        let is_at_end = self.axis.time().end.saturating_add(self.axis.cell_ns()) >= session.end_ns();
        self.fit = if is_at_end && session.snapshot().is_live { Fit::Present } else { Fit::Free };
    }
}

impl Screen for Timeline {
    fn bindings(&self) -> &'static [Binding] {
        const BINDINGS: &[Binding] = &[
            keys::sideways("span", "previous, next span"),
            keys::rows("lane", "choose a lane"),
            keys::groups("step", "previous, next step"),
            keys::STEPS,
            keys::ZOOM,
            Binding { bar: ("ad", ""), ..keys::PAN },
            key!('z', "fit", "zoom to the selection or range", Action::FitSelection),
            key!('0', "all", "the whole run; the GPU's work", Action::FitAll),
            key!('o', "link", "to its work or range, and back", Action::FollowLink),
            key!('b', "", "to the work that it waited for", Action::ShowAwaited),
            key!('m', "measure", "measure; or drag on the ruler", Action::Mark),
            key!('i' 'I', "idle", "next, previous idle gap", Action::NextGap),
            key!('v', "", "show this launch's graph", Action::ShowGraph),
            Binding { bar: ("D", ""), ..keys::DATA },
            keys::RANKS,
            Binding { bar: (".", ""), ..keys::UNFOLD },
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
            Action::NextGroup(direction) => self.next_step(session, direction),
            Action::TypicalStep => self.choose_step(session, |steps| steps.typical),
            Action::SlowestStep => self.choose_step(session, |steps| steps.slowest),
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
            session.cursor_ns = Axis::new(session.whole_time(), self.axis.columns).middle(x);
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
