//! Draws the timeline: ruler, lanes, the selection with its links, and the details.

use super::rows::{Row, all_rows, device_of, gutter};
use super::{HEADER_ROWS, Strip, Timeline};
use crate::ui::canvas::Canvas;
use crate::ui::session::Session;
use crate::ui::theme;
use hiptape_analysis::lanes::{LaneId, Level, Owner};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units;
use ratatui::style::{Modifier, Style};

/// A graph launch leads to its first pieces of work only, or the links would hide the lanes.
const MAX_LINKS: usize = 8;

impl Timeline {
    pub(super) fn draw_all(&mut self, session: &mut Session, canvas: &mut Canvas) {
        let room = canvas.height() - (canvas.height() / 4).clamp(5, 10);
        self.rows = all_rows(session, room - HEADER_ROWS, self.steady_time(session));
        let gutter = gutter(&self.rows, canvas.width());
        self.update(session, canvas.width() - gutter);
        if self.rows.is_empty() {
            return canvas.notice(crate::ui::calls::emptiness(&session.snapshot()));
        }
        let split = room.min(HEADER_ROWS + self.rows.len() as i64 + 1);
        self.area = canvas.part(gutter..i64::MAX, 0..split).area;
        let ticks = self.axis.draw_ruler(&mut canvas.part(gutter..i64::MAX, 1..2));
        canvas.text(1, 1, &Phrase::of(Tone::Faint, format!("← {} →", units::duration(self.axis.len_ns()))));
        self.draw_step_number(session, &mut canvas.part(0..gutter - 1, 0..1));
        self.draw_map(session, &mut canvas.part(gutter..i64::MAX, 0..1));
        self.draw_lanes(session, &mut canvas.rows(HEADER_ROWS..split), gutter);
        let mut lanes = canvas.part(gutter..i64::MAX, HEADER_ROWS..split);
        self.draw_selection(session, &mut lanes);
        let columns = [Some(session.cursor_ns), self.mark_ns].map(|time| time.map(|time| self.axis.column(time)));
        for y in 0..lanes.height() {
            columns.iter().flatten().for_each(|&x| lanes.put_behind(x, y, '╎', Style::new().fg(theme::ACCENT)));
            ticks.iter().for_each(|&x| lanes.put_behind(x, y, '·', theme::FAINT));
        }
        if let [Some(cursor), Some(mark)] = columns {
            let range = cursor.min(mark)..cursor.max(mark) + 1;
            canvas.part(gutter..i64::MAX, 1..2).restyle(range, 0, Style::new().fg(theme::ACCENT).reversed());
        }
        self.draw_details(session, &mut canvas.rows(split..i64::MAX));
    }

    /// Where the view lies in the whole run.
    fn draw_map(&self, session: &Session, canvas: &mut Canvas) {
        let (whole, time) = (crate::ui::axis::Axis::new(session.whole_time(), canvas.width()), self.axis.time());
        canvas.fill(0..i64::MAX, 0, '─', theme::FAINT);
        canvas.fill(whole.column(time.start)..whole.column(time.end - 1) + 1, 0, '━', Style::new().fg(theme::ACCENT));
    }

    fn draw_lanes(&mut self, session: &Session, canvas: &mut Canvas, gutter: i64) {
        // The headings above the first lane scroll in with it.
        if self.rows[..self.scroll.row].iter().all(|row| row.lane.is_none()) {
            self.scroll.top = 0;
        }
        for (index, y) in self.scroll.shown(self.rows.len(), canvas.height()) {
            let (row, is_chosen) = (&self.rows[index], index == self.scroll.row);
            let (strip, lanes) = (
                Strip::new(&session.files[row.file], &self.axis).folding(session.folds),
                self.lanes(session, row.file),
            );
            if row.is_spacer() {
                continue;
            }
            let Some(id) = row.lane else {
                let first =
                    self.rows.get(index + 1).and_then(|row| row.lane).filter(|first| device_of(*first).is_some());
                let is_beside = |id: &LaneId| {
                    first.is_some_and(|first| (id.process, device_of(*id)) == (first.process, device_of(first)))
                };
                let timed = lanes.iter().filter(|(id, _)| is_beside(id) && id.level != Level::Queued);
                strip.draw_load(
                    &mut canvas.part(gutter..i64::MAX, y..y + 1),
                    timed.map(|(_, lane)| lane).collect::<Vec<_>>().into_iter(),
                );
                // A process's gaps are those of all its GPUs, and go beside the first.
                let is_same = |row: &&Row, first: LaneId| {
                    row.lane.is_some_and(|it| it.process == first.process && device_of(it).is_some())
                };
                let above = || self.rows[..index].iter().filter(|other| other.file == row.file);
                if let Some(first) = first.filter(|first| !above().any(|other| is_same(&other, *first))) {
                    self.draw_gaps(session, &mut canvas.part(gutter..i64::MAX, y..y + 1), (row.file, first.process));
                }
                canvas.styled(1..if first.is_some() { gutter - 1 } else { i64::MAX }, y, &row.label, Style::new());
                continue;
            };
            canvas.styled(
                1..gutter - 1,
                y,
                &row.label,
                if is_chosen { Style::new().fg(theme::ACCENT).bold() } else { Style::new() },
            );
            if is_chosen {
                canvas.put(0, y, '▶', Style::new().fg(theme::ACCENT));
            }
            if let Some(lane) = lanes.get(id) {
                let mut row = canvas.part(gutter..i64::MAX, y..y + 1);
                strip.draw(&mut row, id, lane);
                strip.draw_findings(&mut row, id, lane);
            }
        }
    }

    fn draw_selection(&self, session: &Session, canvas: &mut Canvas) {
        let (Some(details), Some(selection)) = (session.details(), session.selection) else { return };
        let strip = Strip::new(&session.files[session.file], &self.axis);
        let y = |id, seq, start_ns| Some(self.row_of(session, id, seq, start_ns)? as i64 - self.scroll.top as i64);
        let start = |work| {
            let (id, span) = details.span(work);
            Some((strip.column(span.start_ns), y(*id, details.seq, span.start_ns)?))
        };
        let own = selection.work.map_or(0..details.work.len().min(MAX_LINKS) as u32, |work| work..work + 1);
        for work in own.filter(|work| matches!(details.span(Some(*work)).0.level, Level::Stacked(_))) {
            start(None)
                .zip(start(Some(work)))
                .into_iter()
                .for_each(|(from, to)| self.draw_link(canvas, from, to, Style::new().fg(theme::ACCENT).bold()));
        }
        // A call that waits ends once the work has, and work that waits begins then.
        let waiter = match selection.work.or((!details.work.is_empty()).then_some(0)) {
            None => start(None).map(|(_, y)| (strip.columns(&details.span(None).1).end - 1, y)),
            work => start(work),
        };
        for awaited in details.awaited.iter().take(MAX_LINKS) {
            let link = || {
                let (seq, work) = awaited.last.as_ref()?;
                let ran = work
                    .ran_ns
                    .as_ref()
                    .filter(|ran| selection.work.is_some() || ran.end > details.span(None).1.start_ns)?;
                let id =
                    LaneId { process: details.process, owner: Owner::Stream(work.stream), level: Level::Stacked(0) };
                Some(((strip.column(ran.end), y(id, *seq, ran.start)?), waiter?))
            };
            link()
                .into_iter()
                .for_each(|(from, to)| self.draw_link(canvas, from, to, Style::new().fg(theme::CRITICAL).bold()));
        }
        let Some((_, row)) = start(selection.work) else { return };
        for x in canvas.visible(strip.columns(&details.span(selection.work).1)) {
            let Some(cell) = canvas.cell(x, row) else { break };
            if cell.symbol().starts_with(|glyph| ('\u{2500}'..='\u{259f}').contains(&glyph)) {
                cell.set_char(' ');
            }
            cell.set_style(theme::SELECTED.add_modifier(Modifier::UNDERLINED));
        }
    }

    fn draw_details(&self, session: &Session, canvas: &mut Canvas) {
        let (source, work) =
            (&session.files[session.file].snapshot.source, session.selection.and_then(|selection| selection.work));
        let details = session.recent_details();
        if details.is_none() && self.mark_ns.is_none() && self.draw_account(session, canvas) {
            return;
        }
        canvas.heading(0, details.as_ref().map(|details| details.title(source, work)).unwrap_or_default());
        let position = Phrase::of(Tone::Faint, format!(" {} ", units::moment(session.cursor_ns, self.axis.cell_ns())));
        canvas.text_right(canvas.width() - 1, 0, &position);
        let mut lines: Vec<_> = self.measurement(session).into_iter().chain(self.gap_line(session)).collect();
        match details {
            Some(details) => {
                lines.extend(session.job_lines(&details, canvas.width() - 2).into_iter().take(2));
                lines.extend(details.summary(source, work, canvas.width() - 2));
            }
            None => lines.push(Phrase::of(Tone::Faint, "Choose a span with the arrows or the mouse.")),
        }
        canvas.rows(1..i64::MAX).lines(&lines, 0);
    }

    /// What the chosen lane holds between the mark and the cursor.
    fn measurement(&self, session: &Session) -> Option<Phrase> {
        let (mark_ns, row) = (self.mark_ns?, self.rows.get(self.scroll.row)?);
        let (from, to) = (mark_ns.min(session.cursor_ns), mark_ns.max(session.cursor_ns));
        let file = &session.files[row.file];
        let is_in_view = self.axis.time().contains(&from) && self.axis.time().contains(&to);
        let lanes = if is_in_view { self.lanes(session, row.file) } else { &file.snapshot.index.lanes };
        let time = from.saturating_sub(file.offset_ns)..to.saturating_sub(file.offset_ns);
        let sums = lanes.get(row.lane?).map(|lane| lane.sums(&time)).unwrap_or_default();
        let about = if lanes.grain_ns() > 0 { "about " } else { "" };
        let share = 100.0 * sums.busy_ns as f64 / (to - from).max(1) as f64;
        let busy =
            if row.lane?.level == Level::Queued { String::new() } else { format!(", and is busy {share:.0}% of it") };
        let text = format!("; this lane has {about}{} in it{busy}", units::counted(sums.count, "span"));
        Some(
            Phrase::of(Tone::Faint, "range     ").and(Tone::Warning, units::duration(to - from)).and(Tone::Plain, text),
        )
    }

    /// Runs along the source's column, and then beside the target's lane or, with no room there, behind its spans.
    fn draw_link(&self, canvas: &mut Canvas, (from_x, from_y): (i64, i64), (to_x, to_y): (i64, i64), style: Style) {
        let (step, to_x) = ((to_y - from_y).signum(), to_x.max(from_x));
        let [corner, tip] = if step > 0 { ['╰', '▼'] } else { ['╭', '▲'] };
        let beside = self.rows.get(self.scroll.top.saturating_add_signed((to_y - step) as isize));
        let is_beside = beside.is_some_and(|row| row.lane.is_none());
        let y = if is_beside || to_x - from_x < 2 { to_y - step } else { to_y };
        let mut put = |x, y, glyph| match self.rows.get(self.scroll.top.saturating_add_signed(y as isize)) {
            Some(row) if row.lane.is_none() => canvas.put(x, y, glyph, style),
            _ => canvas.put_behind(x, y, glyph, style),
        };
        (from_y.min(y) + 1..from_y.max(y)).for_each(|y| put(from_x, y, '│'));
        if y != from_y && from_x < to_x {
            put(from_x, y, corner);
        }
        (from_x + 1..to_x - i64::from(y == to_y)).for_each(|x| put(x, y, '─'));
        if y == to_y { put(to_x - 1, y, '▶') } else { put(to_x, y, tip) }
    }
}
