//! The timeline's steps: moving from one to another, and saying where the time in view went.

use super::{Fit, Strip, Timeline};
use crate::index::Direction;
use crate::index::idle::accounts;
use crate::ui::canvas::Canvas;
use crate::ui::details::{LABEL_WIDTH, labelled};
use crate::ui::session::{Session, StepAt, further};
use crate::ui::steps::draw_shares;
use crate::ui::task::Task;
use crate::ui::theme;
use hiptape_analysis::pace::{Account, Step, Steps, percent};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units;
use hiptape_formats::ids::ProcessId;
use ratatui::style::Style;
use std::ops::Range;

/// A cause needs so many columns to be worth writing into its gap.
const MIN_LABEL: i64 = 12;
/// It is listed if it takes one part in so many of the time.
const MIN_PARTS: u64 = 200;
/// No more are read to account for a step, or for any other view, which changes with each zoom and pan.
const MAX_STEP_CALLS: u64 = 1 << 20;
const MAX_VIEW_CALLS: u64 = 1 << 16;

impl Timeline {
    /// The file and the process of the chosen lane.
    fn subject(&self, session: &Session) -> (usize, Option<ProcessId>) {
        self.chosen().map_or((session.file, None), |(file, id)| (file, Some(id.process)))
    }

    /// The step that the view is fitted to. At first it is a typical one, unless the run's end matters more.
    pub(super) fn fitted_step(&self, session: &Session) -> Option<StepAt> {
        let snapshot = &session.files[session.file].snapshot;
        match self.fit {
            Fit::Step(step) => Some(step),
            Fit::Opening if !snapshot.is_live && snapshot.index.notices.unfinished().is_empty() => {
                // Of two steps, neither is typical.
                session.step(session.file, None, |steps| Some(steps.typical).filter(|_| steps.count > 2))
            }
            _ => None,
        }
    }

    /// The steady run's time, if the view lies inside it. Lanes with nothing in that time are folded.
    pub(super) fn steady_time(&self, session: &Session) -> Option<Range<u64>> {
        let steady = session.steady_time().filter(|_| session.folds && !session.has_jumped)?;
        let fitted = session.wanted_step.or_else(|| self.fitted_step(session)).and_then(|at| session.time_of(at));
        let view = fitted.or((self.fit == Fit::Free).then(|| self.axis.time()))?;
        (steady.start <= view.start && view.end <= steady.end).then_some(steady)
    }

    fn current_step(&self, session: &Session) -> Option<StepAt> {
        let (file, process) = self.subject(session);
        let cursor_ns = session.cursor_ns.saturating_sub(session.files[file].offset_ns);
        let at_cursor = |steps: &Steps| steps.at(cursor_ns).filter(|&it| cursor_ns < steps.listed[it].time.end);
        self.fitted_step(session).or_else(|| session.step(file, process, at_cursor))
    }

    pub(super) fn next_step(&mut self, session: &mut Session, direction: Direction) {
        let (file, process) = self.subject(session);
        let cursor_ns = session.cursor_ns.saturating_sub(session.files[file].offset_ns);
        let next = match (self.current_step(session), direction) {
            (Some(at), _) => session.step(at.file, Some(at.process), |_| match direction {
                Direction::Forward => Some(at.index + 1),
                Direction::Backward => at.index.checked_sub(1),
            }),
            (None, Direction::Forward) => {
                session.step(file, process, |it| Some(it.at(cursor_ns).map_or(0, |at| at + 1)))
            }
            (None, Direction::Backward) => session.step(file, process, |steps| steps.at(cursor_ns)),
        };
        session.show_step(next, &format!("{} step", further(direction)));
    }

    pub(super) fn choose_step(&mut self, session: &mut Session, choose: fn(&Steps) -> usize) {
        let (file, process) = self.subject(session);
        session.show_step(session.step(file, process, |steps| Some(choose(steps))), "steps");
    }

    /// That of the step that it is fitted to, or else all that is in view.
    fn accounted_time(&self, session: &Session) -> Range<u64> {
        self.fitted_step(session).and_then(|at| session.time_of(at)).unwrap_or(self.axis.time())
    }

    pub(super) fn load_accounts(&mut self, session: &mut Session) {
        let shared = self.accounted_time(session);
        let max_calls = if self.fitted_step(session).is_some() { MAX_STEP_CALLS } else { MAX_VIEW_CALLS };
        self.accounts.resize_with(session.files.len(), Task::default);
        for (file, task) in session.files.iter().zip(&mut self.accounts).filter(|(it, _)| it.snapshot.is_indexed()) {
            let time = shared.start.saturating_sub(file.offset_ns)..shared.end.saturating_sub(file.offset_ns);
            session.is_waiting |= !task.want(time.clone(), &file.snapshot, move |snapshot, progress| {
                accounts(snapshot, &time, max_calls, progress)
            });
        }
    }

    /// The last one that was read, which spares a flicker while the next one loads.
    fn account(&self, file: usize, process: ProcessId) -> Option<&Account> {
        self.accounts.get(file)?.last()?.1.get(&process)
    }

    /// Writes its cause into each gap that has room.
    pub(super) fn draw_gaps(&self, session: &Session, canvas: &mut Canvas, (file, process): (usize, ProcessId)) {
        let strip = Strip::new(&session.files[file], &self.axis);
        for gap in self.account(file, process).iter().flat_map(|account| &account.gaps) {
            let columns = canvas.visible(strip.column(gap.time.start) + 1..strip.column(gap.time.end));
            if columns.end - columns.start >= MIN_LABEL {
                let text = Phrase::from(&gap.cause);
                let start = columns.start + (columns.end - columns.start - text.width() as i64).max(0) / 2;
                canvas.styled(start..columns.end, 0, &text, Style::new().fg(theme::WARNING));
            }
        }
    }

    /// The cause of the gap that is being measured.
    pub(super) fn gap_line(&self, session: &Session) -> Option<Phrase> {
        let (file, process) = self.subject(session);
        let middle_ns = self.mark_ns?.midpoint(session.cursor_ns).checked_sub(session.files[file].offset_ns)?;
        let is_measured = |time: &Range<u64>| {
            time.contains(&middle_ns)
                && 2 * (time.end - time.start) >= session.cursor_ns.abs_diff(self.mark_ns.unwrap_or(0))
        };
        let gap = self.account(file, process?)?.gaps.iter().find(|gap| is_measured(&gap.time))?;
        Some(labelled("idle", Phrase::of(Tone::Text, &gap.cause).and(Tone::Faint, format!(", until #{}", gap.until))))
    }

    pub(super) fn draw_step_number(&self, session: &Session, canvas: &mut Canvas) {
        let Some((steps, step)) = self.current_step(session).and_then(|at| session.steps_at(at)) else { return };
        canvas.text(1, 0, &Phrase::of(Tone::Faint, format!("step {}/{}", step.number, steps.count)));
    }

    /// What takes the place of the details while nothing is selected. Returns false if there is nothing to say.
    pub(super) fn draw_account(&self, session: &Session, canvas: &mut Canvas) -> bool {
        let fitted = self.fitted_step(session);
        let (file, process) = fitted.map_or(self.subject(session), |at| (at.file, Some(at.process)));
        let Some(account) = process.and_then(|process| self.account(file, process)) else { return false };
        let title = fitted.and_then(|at| session.steps_at(at)).map(|(steps, step)| title(steps, step));
        let owner = if session.files.len() > 1 { session.files[file].snapshot.source.name() + ": " } else { "".into() };
        canvas.heading(0, Phrase::of(Tone::Faint, owner).then(title.unwrap_or(Phrase::of(Tone::Strong, "In view"))));
        canvas.text(1, 1, &labelled("GPU", Phrase::default()));
        draw_shares(canvas, 1 + LABEL_WIDTH as i64, 1, &account.shares);
        let causes = account.causes.iter().filter(|(ns, ..)| *ns >= account.shares.total_ns() / MIN_PARTS);
        for ((ns, count, cause), y) in causes.zip(2..canvas.height()) {
            let share = format!("{:>7} {:>3} ", units::duration(*ns), percent(*ns, account.shares.total_ns()));
            let gaps = if *count > 1 { format!(" ({} gaps)", units::count(*count)) } else { String::new() };
            let line = Phrase::of(Tone::Number, share).and(Tone::Plain, cause).and(Tone::Faint, gaps);
            canvas.text(1, y, &labelled(if y == 2 { "idle" } else { "" }, line));
        }
        true
    }
}

fn title(steps: &Steps, step: &Step) -> Phrase {
    let typical = &steps.listed[steps.typical];
    let remark = match step.number {
        number if number == typical.number => ", a typical one".into(),
        number if number == steps.listed[steps.slowest].number => {
            format!(", the slowest; a typical one takes {}", units::duration(typical.duration_ns()))
        }
        _ => format!("; a typical one takes {}", units::duration(typical.duration_ns())),
    };
    let took = Phrase::of(Tone::Number, format!(" {}", units::duration(step.duration_ns())));
    Phrase::of(Tone::Strong, steps.label(step) + ":").then(took).and(Tone::Faint, remark)
}
