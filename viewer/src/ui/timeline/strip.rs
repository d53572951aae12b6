//! Draws one lane into one row. Wide spans are labelled bars with edges at an eighth of a cell, and a cell
//! with several spans is a column as high as it was busy.

use crate::ui::axis::Axis;
use crate::ui::canvas::Canvas;
use crate::ui::session::File;
use crate::ui::theme;
use hiptape_analysis::follow::Subject;
use hiptape_analysis::lanes::{Lane, LaneId, Level, OPEN, Owner, Span};
use hiptape_analysis::ranges::RangeLevel;
use ratatui::style::{Color, Style};
use std::ops::Range;

const FROM_LEFT: [char; 9] = ['▏', '▏', '▎', '▍', '▌', '▋', '▊', '▉', '█'];
const FROM_BELOW: [char; 9] = ['▁', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn from_left(eighths: i64) -> char {
    FROM_LEFT[eighths.clamp(0, 8) as usize]
}

pub fn from_below(eighths: i64) -> char {
    FROM_BELOW[eighths.clamp(0, 8) as usize]
}

pub struct Strip<'a> {
    file: &'a File,
    axis: &'a Axis,
    end_ns: u64,
    folds: bool,
}

impl<'a> Strip<'a> {
    pub fn new(file: &'a File, axis: &'a Axis) -> Self {
        Self { file, axis, end_ns: file.snapshot.end_ns(), folds: true }
    }

    /// Whether the failures that were handled look like any other call.
    pub fn folding(self, folds: bool) -> Self {
        Self { folds, ..self }
    }

    fn marks_errors_in(&self, time: &Range<u64>) -> bool {
        !self.folds || self.file.snapshot.index.notices.has_error_in(time)
    }

    fn has_failed(&self, span: &Span) -> bool {
        span.sums.errors > 0 && self.marks_errors_in(&(span.start_ns..span.end_ns))
    }

    fn color(&self, id: LaneId, lane: &Lane, span: &Span) -> Color {
        match span.end_ns {
            _ if matches!(id.level, Level::Range(_)) => theme::range(lane.name(span).map_or("", |name| name)),
            OPEN => theme::WARNING,
            _ if !span.is_fold() && self.has_failed(span) => theme::ERROR,
            _ => theme::subject(span.subject),
        }
    }

    /// A time of the file, in eighths of a column.
    fn eighth(&self, time_ns: u64) -> i64 {
        self.axis.eighth(time_ns.min(self.end_ns).saturating_add(self.file.offset_ns))
    }

    pub fn column(&self, time_ns: u64) -> i64 {
        self.eighth(time_ns).div_euclid(8)
    }

    /// The columns that a span touches.
    pub fn columns(&self, span: &Span) -> Range<i64> {
        let first = self.column(span.start_ns);
        first..(self.eighth(span.end_ns) + 7).div_euclid(8).max(first + 1)
    }

    fn time(&self, x: i64) -> Range<u64> {
        let time = self.axis.cell_in(x, self.file.offset_ns);
        if time.start > self.end_ns { 0..0 } else { time }
    }

    /// With no bars or labels, for the overview.
    pub fn draw_small(&self, canvas: &mut Canvas, id: LaneId, lane: &Lane) {
        (0..canvas.width()).for_each(|x| self.draw_dense(canvas, x, id, lane));
    }

    /// How busy the busiest of a device's lanes is.
    pub fn draw_load<'l>(&self, canvas: &mut Canvas, lanes: impl Iterator<Item = &'l Lane> + Clone) {
        for x in 0..canvas.width() {
            let time = self.time(x);
            let busy_ns = lanes.clone().map(|lane| lane.sums(&time).busy_ns).max().unwrap_or(0);
            if busy_ns > 0 {
                canvas.put_behind(x, 0, from_below((height(busy_ns, &time) + 1) / 2), theme::FAINT);
            }
        }
    }

    pub fn draw(&self, canvas: &mut Canvas, id: LaneId, lane: &Lane) {
        if id.level == Level::Range(RangeLevel::Marker) {
            return self.draw_markers(canvas, lane);
        }
        let color = |span: &Span| self.color(id, lane, span);
        for x in 0..canvas.width() {
            let edges = |span: &Span| (self.eighth(span.start_ns) - 8 * x, self.eighth(span.end_ns) - 8 * x);
            let spans = &lane.spans()[lane.overlapping(&self.time(x))];
            let is_tiny_error = |span: &Span| self.has_failed(span) && self.columns(span).count() < 3;
            match spans {
                _ if id.level == Level::Queued || spans.len() > 2 => self.draw_dense(canvas, x, id, lane),
                _ if spans.iter().any(|span| span.is_fold() || is_tiny_error(span)) => {
                    self.draw_dense(canvas, x, id, lane)
                }
                [span] => match (edges(span), Style::new().fg(color(span))) {
                    ((..=0, 8..), _) => canvas.put(x, 0, ' ', Style::new().bg(color(span))),
                    ((start @ 1..7, 8..), style) => canvas.put(x, 0, from_left(start), style.reversed()),
                    ((start, end), style) if start < 2 => canvas.put(x, 0, from_left(end), style),
                    ((start, _), style) if start > 5 => canvas.put(x, 0, '▕', style),
                    ((start, end), style) => canvas.put(x, 0, if end - start > 1 { '┃' } else { '│' }, style),
                },
                [left, right] => match (edges(left), edges(right)) {
                    ((..=0, end), (start, 8..)) if start - end < 4 => {
                        let (glyph, ink) = if color(left) == color(right) {
                            ('▏', theme::INK)
                        } else {
                            (from_left(start), color(left))
                        };
                        canvas.put(x, 0, glyph, Style::new().fg(ink).bg(color(right)));
                    }
                    _ => self.draw_dense(canvas, x, id, lane),
                },
                _ => {}
            }
        }
        self.draw_labels(canvas, id, lane);
    }

    /// Each has its name beside it, as far as the next one lets it.
    fn draw_markers(&self, canvas: &mut Canvas, lane: &Lane) {
        let mut next = canvas.width();
        for x in (0..canvas.width()).rev() {
            let spans = &lane.spans()[lane.overlapping(&self.time(x))];
            if let [span] = spans
                && let Some(name) = lane.name(span).filter(|_| next - x > 4)
            {
                canvas.styled(x + 1..next, 0, &format!(" {name}").into(), Style::new());
            }
            if !spans.is_empty() {
                canvas.put(x, 0, '◆', Style::new().fg(theme::ACCENT));
                next = x;
            }
        }
    }

    /// Marks the calls that the doctor's errors and warnings are about.
    pub fn draw_findings(&self, canvas: &mut Canvas, id: LaneId, lane: &Lane) {
        let (Owner::Thread(thread), Level::Stacked(_)) = (id.owner, id.level) else { return };
        for part in self.file.snapshot.findings.troubled() {
            if let Some(span) = lane.of_call(part.seq).filter(|span| !span.is_fold() || part.thread == Some(thread)) {
                canvas.put(self.column(span.start_ns), 0, '!', theme::severity(part.severity));
            }
        }
    }

    fn draw_dense(&self, canvas: &mut Canvas, x: i64, id: LaneId, lane: &Lane) {
        let time = self.time(x);
        let (spans, sums) = (&lane.spans()[lane.overlapping(&time)], lane.sums(&time));
        // A few evenly spread spans stand for the rest.
        let samples = spans.iter().step_by(spans.len() / 8 + 1).chain(spans.last());
        let inside = |span: &&Span| span.end_ns.min(time.end).saturating_sub(span.start_ns.max(time.start));
        let Some(longest) = samples.max_by_key(inside) else { return };
        let color = |span: &Span| self.color(id, lane, span);
        match id.level {
            Level::Queued => canvas.put(x, 0, '◇', Style::new().fg(color(longest))),
            _ if sums.errors > 0 && spans.iter().any(|span| self.has_failed(span)) => {
                canvas.put(x, 0, '!', Style::new().fg(theme::INK).bg(theme::ERROR).bold())
            }
            _ => canvas.put(x, 0, from_below(height(sums.busy_ns, &time)), Style::new().fg(color(longest))),
        }
    }

    fn draw_labels(&self, canvas: &mut Canvas, id: LaneId, lane: &Lane) {
        let mut x = 0;
        while x < canvas.width() {
            let spans = &lane.spans()[lane.overlapping(&self.time(x))];
            x += 1;
            let [span] = spans else { continue };
            let full =
                canvas.visible((self.eighth(span.start_ns) + 7).div_euclid(8)..self.eighth(span.end_ns).div_euclid(8));
            if full.end - full.start >= 3 && !span.is_fold() {
                let label = match (lane.name(span), span.end_ns) {
                    (Some(name), OPEN) => format!("{name} (not ended)"),
                    (Some(name), _) => name.to_string(),
                    (None, _) => self.label(span, full.end - full.start),
                };
                canvas.styled(
                    full.clone(),
                    0,
                    &label.into(),
                    Style::new().fg(theme::INK).bg(self.color(id, lane, span)),
                );
                x = x.max(full.end);
            }
        }
    }

    fn label(&self, span: &Span, width: i64) -> String {
        let name = self.file.snapshot.totals.names.of(span.subject, &self.file.snapshot.source);
        let bare = ["hipdnnBackend", "hipdnn", "hiprtc", "hip", "miopen", "roctx"]
            .iter()
            .find_map(|prefix| name.trim_start_matches('_').strip_prefix(prefix));
        // What a framework's wrapper runs is in its template arguments.
        let wrapped = name.split_once("kernel<").and_then(|(_, arguments)| arguments.strip_suffix('>'));
        let bare = if matches!(span.subject, Subject::Function(_)) { bare } else { wrapped };
        let name = bare.filter(|_| name.len() as i64 > width).unwrap_or(&name);
        if span.end_ns == OPEN { format!("{name} (unfinished)") } else { name.into() }
    }
}

fn height(busy_ns: u64, time: &Range<u64>) -> i64 {
    (8.0 * busy_ns as f64 / (time.end - time.start).max(1) as f64).round().min(8.0) as i64
}
