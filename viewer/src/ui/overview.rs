//! The first screen: what ran, how it ended, what went wrong, and when each stream was busy.

use super::axis::Axis;
use super::canvas::{Canvas, Scroll, within, wrap};
use super::keys::{self, Action, Binding};
use super::screen::Screen;
use super::session::{ScreenId, Session};
use super::timeline::{self, Row};
use super::{steps, theme};
use crate::index::Snapshot;
use crate::index::notices::Notice;
use hiptape_analysis::doctor::{Finding, Severity, job};
use hiptape_analysis::lanes::{Level, Owner};
use hiptape_analysis::pace::{Steps, percent};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::report::info::{self, Field};
use hiptape_analysis::report::steps::{headline, shares};
use hiptape_analysis::totals::{self, Group};
use hiptape_analysis::units;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Trace;
use ratatui::layout::{Position, Rect};
use std::io::{self, Write};

const FIELD_WIDTH: i64 = 10;
const MAX_FIELD_LINES: usize = 3;

#[derive(Default)]
pub struct Overview {
    scroll: Scroll,
    notices_area: Rect,
    activity: (Rect, Axis),
    chart_area: Rect,
}

/// A node's GPUs are all alike, and share a line.
fn devices(trace: &Trace) -> Vec<Phrase> {
    let (lines, mut all) = (info::devices(trace), trace.facts.processes.iter().flat_map(|process| &process.devices));
    match all
        .next()
        .filter(|first| lines.len() > 1 && all.all(|it| (&it.name, it.memory) == (&first.name, first.memory)))
    {
        Some(it) => vec![format!("{} x {}, {}, {}", lines.len(), it.name, it.target, units::size(it.memory)).into()],
        None => lines,
    }
}

fn fields(snapshot: &Snapshot) -> Vec<Field> {
    let trace = &snapshot.source.trace;
    let running = || {
        Phrase::of(Tone::Warning, "running").and(Tone::Plain, format!(" for {}", units::duration(snapshot.end_ns())))
    };
    let total = |group| snapshot.totals.all.iter().filter(|row| row.group == group).map(|row| row.total.count).sum();
    let graphs = snapshot.index.graphs.iter().filter(|entry| entry.version == 0).count() as u64;
    let work = [(total(Group::Kernels), "kernel"), (total(Group::Copies), "transfer"), (graphs, "graph")];
    let work: String = work
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| format!(", {}", units::counted(*count, noun)))
        .collect();
    let checkpoint = Some(snapshot.totals.checkpoint_calls).filter(|calls| *calls > 0).map(|calls| {
        let (time, calls) = (units::duration(trace.start_ns()), units::counted(calls, "call"));
        format!("with a checkpoint at {time}, whose {calls} are folded").into()
    });
    let damage = snapshot.index.damage.iter().map(|damage| Phrase::of(Tone::Error, damage));
    vec![
        ("command", vec![Phrase::of(Tone::Strong, info::command_line(&trace.header.command))]),
        if snapshot.is_live { ("state", vec![running()]) } else { ("ended", vec![info::ending(trace)]) },
        ("devices", devices(trace)),
        ("calls", vec![info::extent(trace).and(Tone::Plain, work)]),
        ("begins", checkpoint.into_iter().collect()),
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
            Level::Range(_) => return None,
            Level::Queued => "queued, with no device time".into(),
            Level::Stacked(0) => format!("busy for {}", units::duration(sums.busy_ns)),
            Level::Stacked(_) => format!("beside those, busy for {}", units::duration(sums.busy_ns)),
        };
        Some(format!("GPU {} {stream}: {} {time}", stream.device(), units::counted(sums.count, "span")).into())
    });
    fields.push(("streams", lanes.collect()));
    let graphs = snapshot.index.graphs.iter().take(20).map(|entry| {
        format!(
            "{}: {}, {} {}",
            entry.title(),
            units::counted(entry.nodes as u64, "node"),
            entry.launched(),
            units::counted(entry.launches, "time")
        )
        .into()
    });
    fields.push(("graphs", graphs.collect()));
    let steps = snapshot.steps.iter().flat_map(|(_, steps)| [headline(steps), shares(&steps.steady).into()]);
    fields.push(("steps", steps.collect()));
    let notices = snapshot.index.notices.list().into_iter().filter(|notice| !notice.is_handled);
    let notices = notices.flat_map(|notice| notice_lines(snapshot, notice));
    let notices: Vec<_> = notices.filter(|line| line.width() > 0).collect();
    fields.push(("errors", if notices.is_empty() { vec!["none".into()] } else { notices }));
    fields
        .push(("findings", snapshot.findings.list.iter().filter(|it| !it.is_folded).map(Finding::headline).collect()));
    info::write_fields(out, &fields)
}

/// What the list leads to.
#[derive(Clone, Copy)]
enum Trouble<'a> {
    Finding(&'a Finding),
    Notice(&'a Notice),
}

impl Trouble<'_> {
    fn is_note(self) -> bool {
        matches!(self, Self::Finding(finding) if finding.severity == Severity::Note)
    }

    fn is_folded(self) -> bool {
        match self {
            Self::Finding(finding) => finding.is_folded,
            Self::Notice(notice) => notice.is_handled,
        }
    }

    /// Nearly every program has the others, so they share one place, through which they scroll.
    fn needs_own_place(self) -> bool {
        !self.is_note() || matches!(self, Self::Finding(finding) if finding.cost_ns.is_some() || finding.is_folded)
    }

    fn destination(self) -> (ScreenId, Seq) {
        match self {
            // Only there is room for all that it says.
            Self::Finding(finding) => (ScreenId::Calls, finding.seq),
            Self::Notice(notice) => (ScreenId::Timeline, notice.seq),
        }
    }

    fn lines(self, snapshot: &Snapshot, lead: Phrase, width: i64) -> [Phrase; 2] {
        match self {
            Self::Notice(notice) => {
                let [line, remark] = notice_lines(snapshot, notice);
                [lead.then(line), Phrase::from("    ").then(remark)]
            }
            Self::Finding(finding) => {
                let mut lines = wrap(&lead.then(finding.headline()), width, 4).into_iter();
                let (first, second) = (lines.next().unwrap_or_default(), lines.next());
                let advice = || Phrase::of(Tone::Faint, format!("    {}", finding.next));
                [
                    first,
                    second.map_or_else(advice, |line| line.and(Tone::Faint, if lines.len() > 0 { "…" } else { "" })),
                ]
            }
        }
    }
}

/// Each with its file: errors and warnings, then calls that never returned or failed, and last the notes.
fn troubles(session: &Session) -> Vec<(usize, Trouble<'_>)> {
    let of_job = session.ranks.findings();
    let mut list: Vec<_> = of_job.map(|(file, finding)| (file.unwrap_or(0), Trouble::Finding(finding))).collect();
    for (index, file) in session.files.iter().enumerate() {
        list.extend(file.snapshot.findings.list.iter().map(|finding| (index, Trouble::Finding(finding))));
        list.extend(file.snapshot.index.notices.list().into_iter().map(|notice| (index, Trouble::Notice(notice))));
    }
    list.retain(|(_, trouble)| !(session.folds && trouble.is_folded()));
    list.sort_by_key(|(_, trouble)| {
        (trouble.is_folded(), trouble.is_note(), !trouble.needs_own_place(), matches!(trouble, Trouble::Notice(_)))
    });
    list
}

fn tally(session: &Session, troubles: &[(usize, Trouble)]) -> Phrase {
    let count = |test: fn(Trouble) -> bool| troubles.iter().filter(|(_, trouble)| test(*trouble)).count() as u64;
    let errors = session.files.iter().map(|file| file.snapshot.index.notices.errors).sum();
    let counted = |count, noun, tone| (count > 0).then(|| Phrase::of(tone, units::counted(count, noun)));
    let is_sure = session.files.iter().all(|file| file.snapshot.is_indexed() && file.snapshot.filter.is_empty());
    let has_handled = session.files.iter().any(|file| file.snapshot.index.notices.handled > 0);
    let none = if has_handled { "No errors" } else { "No call failed" };
    let none = if is_sure { Phrase::of(Tone::Good, none) } else { format!("{none} so far").into() };
    let grave = [
        counted(count(|trouble| matches!(trouble, Trouble::Finding(_)) && !trouble.is_note()), "finding", Tone::Error),
        counted(errors, "error", Tone::Error),
        counted(
            count(|trouble| matches!(trouble, Trouble::Notice(notice) if notice.is_unfinished)),
            "unfinished call",
            Tone::Warning,
        ),
    ];
    let join = |a: Phrase, b| a.and(Tone::Plain, ", ").then(b);
    let notes = counted(count(|trouble| trouble.is_note()), "note", Tone::Faint);
    notes.into_iter().fold(grave.into_iter().flatten().reduce(join).unwrap_or(none), join)
}

/// `18 handled failures and 2 notes`
fn folded(session: &Session) -> Option<String> {
    let snapshots = || session.files.iter().map(|file| &file.snapshot);
    let failures = snapshots().map(|it| it.index.notices.handled).sum();
    let notes = snapshots().flat_map(|it| &it.findings.list).filter(|finding| finding.is_folded).count() as u64;
    let parts = [(failures, "handled failure"), (notes, "note")].into_iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = parts.map(|(count, noun)| units::counted(count, noun)).collect();
    (session.folds && !parts.is_empty()).then(|| units::listed(parts.into_iter()))
}

impl Overview {
    fn draw_steps(&mut self, snapshot: &Snapshot, canvas: &mut Canvas) {
        self.chart_area = Rect::default();
        let Some((_, steps)) = snapshot.steps.first() else { return };
        canvas.heading(0, headline(steps));
        let end = canvas.height() - 2;
        let mut chart = canvas.rows(1..end);
        self.chart_area = chart.area;
        steps::draw_chart(&mut chart, steps);
        canvas.text(1, end, &Phrase::of(Tone::Faint, "GPU"));
        steps::draw_shares(canvas, FIELD_WIDTH, end, &steps.steady);
        if let Some(cause) = snapshot.idle.first() {
            canvas.text(1, end + 1, &Phrase::of(Tone::Faint, "idle"));
            let share = percent(
                cause.total.total_ns,
                snapshot.idle.iter().map(|row| row.total.total_ns).fold(0, u64::saturating_add),
            );
            canvas.text(
                FIELD_WIDTH,
                end + 1,
                &Phrase::of(Tone::Faint, format!("{share} of it: ")).and(Tone::Plain, &cause.name),
            );
        }
    }

    fn draw_troubles(&mut self, session: &Session, troubles: &[(usize, Trouble)], canvas: &mut Canvas) {
        let tally = tally(session, troubles);
        let room = canvas.width() - tally.width() as i64 - 6;
        canvas.heading(0, tally);
        let folded = folded(session).map(|text| Phrase::of(Tone::Faint, format!(" folded: {text} ")));
        folded
            .filter(|it| it.width() as i64 <= room)
            .inspect(|text| _ = canvas.text_right(canvas.width() - 1, 0, text));
        let mut list = canvas.rows(1..i64::MAX);
        self.notices_area = list.area;
        for (index, y) in self.scroll.shown(troubles.len(), list.height() / 2) {
            let (file, trouble) = troubles[index];
            let snapshot = &session.files[file].snapshot;
            // Those name their ranks.
            let is_jobs = matches!(trouble, Trouble::Finding(finding) if job::KINDS.contains(&finding.kind));
            let file = if session.files.len() > 1 && !is_jobs {
                format!("{}: ", snapshot.source.name())
            } else {
                String::new()
            };
            let lead = Phrase::of(Tone::Object, if index == self.scroll.row { "▶ " } else { "  " });
            let lines = trouble.lines(snapshot, lead.and(Tone::Faint, file), list.width() - 3);
            lines.iter().zip(2 * y..).for_each(|(line, y)| _ = list.text(1, y, line));
        }
    }

    fn draw_activity(&mut self, session: &Session, rows: &[Row], canvas: &mut Canvas) {
        canvas.heading(0, Phrase::of(Tone::Strong, "Activity"));
        let (gutter, end) = (timeline::gutter(rows, canvas.width()), canvas.width() - 7);
        let axis = Axis::new(session.whole_time(), end - gutter);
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
            timeline::Strip::new(file, &axis).folding(session.folds).draw_small(&mut strip, id, lane);
            (0..strip.width()).for_each(|x| strip.put_behind(x, 0, '·', theme::FAINT));
            if id.level != Level::Queued {
                let time = file.snapshot.source.trace.start_ns()..file.snapshot.end_ns();
                let share = percent(lane.sums(&time).busy_ns, time.end.saturating_sub(time.start));
                canvas.text_right(canvas.width() - 1, y, &share.into());
            }
        }
    }
}

fn draw_top_kernels(totals: &[totals::Row], canvas: &mut Canvas) {
    let timed = || totals.iter().filter(|row| row.group != Group::Functions && row.times.is_some());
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
        const BINDINGS: &[Binding] = &[
            keys::rows("", "choose a finding or an error"),
            keys::open("show", "go to its call"),
            keys::STEPS,
            keys::UNFOLD,
        ];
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
        let chart = if snapshot.steps.is_empty() { 0 } else { gap + 3 + (canvas.height() / 8).clamp(2, 6) };
        let (rows, left) = (timeline::summary_rows(session), canvas.height() - y - 2 * gap - chart);
        let troubles = troubles(session);
        let room = (left - rows.len() as i64 - 3).max(left / 2) / 2;
        let wanted = troubles.len().min(troubles.iter().filter(|(_, trouble)| trouble.needs_own_place()).count() + 1);
        let notices_end = y + gap + 1 + 2 * room.min(wanted as i64);
        let chart_end = notices_end + chart;
        // With steps, the longest kernels say more than the last of many lanes.
        let most = if chart > 0 { ((canvas.height() - chart_end) / 2 - 2).max(2) } else { i64::MAX };
        let activity_end = chart_end + gap + 2 + most.min(rows.len() as i64);
        self.draw_troubles(session, &troubles, &mut canvas.rows(y + gap..notices_end));
        self.draw_steps(&snapshot, &mut canvas.rows(notices_end + gap..chart_end));
        self.draw_activity(session, &rows, &mut canvas.rows(chart_end + gap..activity_end));
        let totals = if session.folds { &snapshot.totals.folded } else { &snapshot.totals.all };
        draw_top_kernels(totals, &mut canvas.rows(activity_end + gap..i64::MAX));
    }

    fn act(&mut self, session: &mut Session, action: Action) {
        match action {
            Action::Rows(rows) => self.scroll.step(rows),
            Action::TypicalStep | Action::SlowestStep => {
                let index = |it: &Steps| Some(if action == Action::TypicalStep { it.typical } else { it.slowest });
                session.show_step(session.step(session.file, None, index), "steps");
            }
            Action::Open => {
                let chosen =
                    troubles(session).get(self.scroll.row).map(|(file, trouble)| (*file, trouble.destination()));
                match chosen {
                    Some((file, (screen, seq))) => {
                        session.choose_file(file);
                        session.go(screen, Some(seq));
                    }
                    None => session.go(ScreenId::Timeline, None),
                }
            }
            _ => {}
        }
    }

    fn click(&mut self, session: &mut Session, point: Position) {
        if let Some((_, y)) = within(self.notices_area, point) {
            self.scroll.row = self.scroll.top + y as usize / 2;
            self.act(session, Action::Open);
        } else if let Some((x, _)) = within(self.chart_area, point) {
            let index = |all: &Steps| steps::step_in(all, x, self.chart_area.width.into());
            session.show_step(session.step(session.file, None, index), "step there");
        } else if let Some((x, _)) = within(self.activity.0, point) {
            session.cursor_ns = self.activity.1.middle(x);
            session.go(ScreenId::Timeline, None);
        }
    }
}
