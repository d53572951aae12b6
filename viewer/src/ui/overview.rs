//! The first screen: what ran, how it ended, what went wrong, and when each stream was busy.

use super::axis::Axis;
use super::canvas::{Canvas, Scroll, within};
use super::keys::{self, Action, Binding};
use super::session::{ScreenId, Session};
use super::timeline::{self, Row};
use super::{Screen, theme};
use crate::index::Snapshot;
use crate::index::lanes::{Level, Owner};
use crate::index::notices::Notice;
use crate::phrase::{Phrase, Tone};
use crate::report::info::{self, Field};
use crate::totals::Group;
use crate::units;
use ratatui::layout::{Position, Rect};
use std::io::{self, Write};

const FIELD_WIDTH: i64 = 10;
const MAX_FIELD_LINES: usize = 3;

#[derive(Default)]
pub struct Overview {
    scroll: Scroll,
    notices_area: Rect,
    activity: (Rect, Axis),
}

fn fields(snapshot: &Snapshot) -> Vec<Field> {
    let trace = &snapshot.source.trace;
    let running = || {
        Phrase::of(Tone::Warning, "running").and(Tone::Plain, format!(" for {}", units::duration(snapshot.end_ns())))
    };
    let total = |group| snapshot.totals.iter().filter(|row| row.group == group).map(|row| row.total.count).sum();
    let graphs = snapshot.index.graphs.iter().filter(|entry| entry.version == 0).count() as u64;
    let work = [(total(Group::Kernels), "kernel"), (total(Group::Copies), "transfer"), (graphs, "graph")];
    let work: String = work
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| format!(", {}", units::counted(*count, noun)))
        .collect();
    let damage = snapshot.index.damage.iter().map(|damage| Phrase::of(Tone::Error, damage));
    vec![
        ("command", vec![Phrase::of(Tone::Strong, info::command_line(&trace.header.command))]),
        if snapshot.is_live { ("state", vec![running()]) } else { ("ended", vec![info::ending(trace)]) },
        ("devices", info::devices(trace)),
        ("calls", vec![info::extent(trace).and(Tone::Plain, work)]),
        ("gaps", damage.chain(info::gaps(trace)).collect()),
    ]
}

fn notice_lines(snapshot: &Snapshot, notice: &Notice) -> [Phrase; 2] {
    let thread = snapshot.source.thread_label(notice.thread);
    let lead = match (notice.is_unfinished, notice.count) {
        (true, _) => {
            let verb = if snapshot.is_live { "has been" } else { "was" };
            let time = units::duration(snapshot.end_ns().saturating_sub(notice.start_ns));
            Phrase::of(Tone::Warning, format!("{thread} {verb} {time} in "))
        }
        (false, 1) => Phrase::default(),
        (false, count) => Phrase::of(Tone::Error, format!("{} x ", units::count(count))),
    };
    let place = Phrase::of(Tone::Faint, format!("  #{} at {}", notice.seq, units::duration(notice.start_ns)));
    [lead.then(notice.text.clone()).then(place), notice.remark.clone()]
}

/// What `view` prints where there is no terminal.
pub fn write_summary(out: &mut dyn Write, snapshot: &Snapshot) -> io::Result<()> {
    let mut fields = fields(snapshot);
    let lanes = snapshot.index.lanes.iter().filter_map(|(id, lane)| {
        let (Owner::Stream(stream), sums) = (id.owner, lane.sums(&(0..u64::MAX))) else { return None };
        let time = match id.level {
            Level::Queued => "queued, with no device time".into(),
            Level::Stacked(0) => format!("busy for {}", units::duration(sums.busy_ns)),
            Level::Stacked(_) => format!("beside those, busy for {}", units::duration(sums.busy_ns)),
        };
        Some(format!("GPU {} {stream}: {} {time}", stream.device(), units::counted(sums.count, "span")).into())
    });
    fields.push(("streams", lanes.collect()));
    let graphs = snapshot.index.graphs.iter().take(20).map(|entry| {
        format!(
            "{}: {}, launched {}",
            entry.title(),
            units::counted(entry.nodes as u64, "node"),
            units::counted(entry.launches, "time")
        )
        .into()
    });
    fields.push(("graphs", graphs.collect()));
    let notices = snapshot.index.notices.list().into_iter().flat_map(|notice| notice_lines(snapshot, notice));
    let notices: Vec<_> = notices.filter(|line| line.width() > 0).collect();
    fields.push(("errors", if notices.is_empty() { vec!["none".into()] } else { notices }));
    info::write_fields(out, &fields)
}

fn notices(session: &Session) -> Vec<(usize, &Notice)> {
    let files = session.files.iter().enumerate();
    files
        .flat_map(|(index, file)| file.snapshot.index.notices.list().into_iter().map(move |notice| (index, notice)))
        .collect()
}

impl Overview {
    fn draw_notices(&mut self, session: &Session, canvas: &mut Canvas) {
        let notices = notices(session);
        let errors: u64 = session.files.iter().map(|file| file.snapshot.index.notices.errors).sum();
        let unfinished = notices.iter().filter(|(_, notice)| notice.is_unfinished).count() as u64;
        let parts = [(errors, "error", Tone::Error), (unfinished, "unfinished call", Tone::Warning)];
        let parts = parts
            .into_iter()
            .filter(|(count, ..)| *count > 0)
            .map(|(count, noun, tone)| Phrase::of(tone, units::counted(count, noun)));
        let is_sure = session.files.iter().all(|file| file.snapshot.is_indexed() && file.snapshot.filter.is_empty());
        let none = if is_sure { Phrase::of(Tone::Good, "No call failed") } else { "No failed call so far".into() };
        canvas.heading(0, parts.reduce(|a, b| a.and(Tone::Plain, ", ").then(b)).unwrap_or(none));
        let mut list = canvas.rows(1..i64::MAX);
        self.notices_area = list.area;
        for (index, y) in self.scroll.shown(notices.len(), list.height() / 2) {
            let (file, notice) = notices[index];
            let snapshot = &session.files[file].snapshot;
            let [line, remark] = notice_lines(snapshot, notice);
            let file = if session.files.len() > 1 { format!("{}: ", snapshot.source.name()) } else { String::new() };
            list.text(
                1,
                2 * y,
                &Phrase::of(Tone::Object, if index == self.scroll.row { "▶ " } else { "  " })
                    .and(Tone::Faint, file)
                    .then(line),
            );
            list.text(5, 2 * y + 1, &remark);
        }
    }

    fn draw_activity(&mut self, session: &Session, rows: &[Row], canvas: &mut Canvas) {
        canvas.heading(0, Phrase::of(Tone::Strong, "Activity"));
        let (gutter, end) = (timeline::gutter(rows, canvas.width()), canvas.width() - 7);
        let axis = Axis::new(0..session.end_ns(), end - gutter);
        self.activity = (canvas.part(gutter..end, 1..i64::MAX).area, axis);
        axis.draw_ruler(&mut canvas.part(gutter..end, 1..2));
        canvas.text_right(canvas.width() - 1, 1, &Phrase::of(Tone::Faint, "busy"));
        for (row, y) in rows.iter().zip(2..canvas.height()) {
            if y + 1 == canvas.height() && rows.len() as i64 > y - 1 {
                canvas.text(
                    1,
                    y,
                    &Phrase::of(Tone::Faint, format!("and {} more on the timeline", rows.len() as i64 - y + 2)),
                );
                break;
            }
            canvas.styled(1..gutter - 1, y, &row.label, Default::default());
            let Some(id) = row.lane else { continue };
            let file = &session.files[row.file];
            let Some(lane) = file.snapshot.index.lanes.get(id) else { continue };
            let mut strip = canvas.part(gutter..end, y..y + 1);
            timeline::Strip::new(file, &axis).draw_small(&mut strip, id, lane);
            (0..strip.width()).for_each(|x| strip.put_behind(x, 0, '·', theme::FAINT));
            if id.level != Level::Queued {
                let end_ns = file.snapshot.end_ns().max(1);
                let share = 100.0 * lane.sums(&(0..end_ns)).busy_ns as f64 / end_ns as f64;
                canvas.text_right(
                    canvas.width() - 1,
                    y,
                    &if share < 1.0 { "<1%".into() } else { format!("{share:.0}%") }.into(),
                );
            }
        }
    }
}

fn draw_top_kernels(snapshot: &Snapshot, canvas: &mut Canvas) {
    let timed = || snapshot.totals.iter().filter(|row| row.group != Group::Functions && row.times.is_some());
    let mut rows: Vec<_> = timed().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.total.total_ns));
    let Some(longest) = rows.first().map(|row| row.total.total_ns.max(1)).filter(|_| canvas.height() > 2) else {
        return;
    };
    canvas.heading(0, Phrase::of(Tone::Strong, "Most device time"));
    for (row, y) in rows.into_iter().zip(1..canvas.height()) {
        canvas.text_right(10, y, &units::duration(row.total.total_ns).into());
        super::statistics::draw_bar(&mut canvas.part(12..28, y..y + 1), row, longest);
        canvas.text(29, y, &Phrase::from(&row.name).and(Tone::Faint, format!(" x {}", units::count(row.total.count))));
    }
}

impl Screen for Overview {
    fn bindings(&self) -> &'static [Binding] {
        const BINDINGS: &[Binding] =
            &[keys::rows("choose", "choose an error"), keys::open("show", "show it on the timeline")];
        BINDINGS
    }

    fn draw(&mut self, session: &mut Session, canvas: &mut Canvas) {
        let (snapshot, mut y) = (session.snapshot(), 1);
        for (label, mut lines) in fields(&snapshot).into_iter().filter(|(_, lines)| !lines.is_empty()) {
            if let more @ 2.. = lines.len().saturating_sub(MAX_FIELD_LINES - 1) {
                lines.splice(
                    MAX_FIELD_LINES - 1..,
                    [Phrase::of(Tone::Faint, format!("and {more} more; see hiptape info"))],
                );
            }
            canvas.text(1, y, &Phrase::of(Tone::Faint, label));
            for line in lines {
                canvas.text(FIELD_WIDTH, y, &line);
                y += 1;
            }
        }
        let gap = i64::from(canvas.height() > 26);
        let (rows, left) = (timeline::summary_rows(session), canvas.height() - y - 2 * gap);
        let room = (left - rows.len() as i64 - 3).max(left / 2) / 2 * 2;
        let notices_end = y + gap + 1 + room.min(2 * notices(session).len() as i64);
        let activity_end = notices_end + gap + 2 + rows.len() as i64;
        self.draw_notices(session, &mut canvas.rows(y + gap..notices_end));
        self.draw_activity(session, &rows, &mut canvas.rows(notices_end + gap..activity_end));
        draw_top_kernels(&snapshot, &mut canvas.rows(activity_end + gap..i64::MAX));
    }

    fn act(&mut self, session: &mut Session, action: Action) {
        match action {
            Action::Rows(rows) => self.scroll.step(rows),
            Action::Open => {
                let chosen = notices(session).get(self.scroll.row).map(|(file, notice)| (*file, notice.seq));
                chosen.into_iter().for_each(|(file, _)| session.choose_file(file));
                session.go(ScreenId::Timeline, chosen.map(|(_, seq)| seq));
            }
            _ => {}
        }
    }

    fn click(&mut self, session: &mut Session, point: Position) {
        if let Some((_, y)) = within(self.notices_area, point) {
            self.scroll.row = self.scroll.top + y as usize / 2;
            self.act(session, Action::Open);
        } else if let Some((x, _)) = within(self.activity.0, point) {
            session.cursor_ns = self.activity.1.middle(x);
            session.go(ScreenId::Timeline, None);
        }
    }
}
