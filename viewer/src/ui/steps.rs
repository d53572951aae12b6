//! The overview's chart of how long each step took, and the words for where the time went.

use super::canvas::Canvas;
use super::theme;
use super::timeline::from_below;
use hiptape_analysis::pace::{Activity, Shares, Step, Steps};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units;
use ratatui::style::Style;
use std::ops::Range;

/// The scale lies to the left of the bars.
const GUTTER: i64 = 10;
const MAX_BAR_WIDTH: i64 = 4;

/// Returns the column after it.
pub fn draw_shares(canvas: &mut Canvas, mut x: i64, y: i64, shares: &Shares) -> i64 {
    for (activity, text) in shares.parts() {
        canvas.put(x, y, '■', Style::new().fg(theme::activity(activity)));
        x = canvas.text(x + 2, y, &text.into()) + 2;
    }
    x
}

/// The indices of the steps that a column of a chart this wide stands for. Few steps get several columns each.
fn steps_in(steps: &Steps, x: i64, width: i64) -> Range<usize> {
    let (count, x, width) = (steps.listed.len() as i64, x - GUTTER, (width - GUTTER - 1).max(1));
    let [start, end] = match (width / count).min(MAX_BAR_WIDTH) {
        _ if !(0..width).contains(&x) => [0, 0],
        0 => [x, x + 1].map(|x| x * count / width),
        each if each > 1 && x % each == each - 1 => [0, 0],
        each => [x / each, x / each + 1],
    };
    start.min(count) as usize..end.min(count) as usize
}

/// The slowest of a column's steps, which is the one that it shows.
pub fn step_in(steps: &Steps, x: i64, width: i64) -> Option<usize> {
    steps_in(steps, x, width).max_by_key(|&index| steps.listed[index].duration_ns())
}

pub fn draw_chart(canvas: &mut Canvas, steps: &Steps) {
    let (height, top_ns) = (canvas.height(), steps.listed[steps.slowest].duration_ns().max(1));
    canvas.text_right(GUTTER - 1, 0, &Phrase::of(Tone::Faint, units::duration(top_ns)));
    canvas.text_right(GUTTER - 1, height - 1, &Phrase::of(Tone::Faint, "0"));
    for x in GUTTER..canvas.width() {
        let Some(step) = step_in(steps, x, canvas.width()).map(|index| &steps.listed[index]) else { continue };
        let eighths = ((8 * height) as f64 * step.duration_ns() as f64 / top_ns as f64).round().max(1.0) as i64;
        for row in (0..height).take_while(|row| 8 * row < eighths) {
            let filled = (eighths - 8 * row).min(8);
            let middle = (8 * row * 2 + filled) as f64 / (2 * eighths.min(8 * height)) as f64;
            // Only the first can be too long for the chart.
            let glyph = if row + 1 == height && eighths > 8 * height { '▲' } else { from_below(filled) };
            canvas.put(x, height - 1 - row, glyph, Style::new().fg(theme::activity(activity_at(step, middle))));
        }
    }
}

/// With a step's activities stacked up, the one at this part of its height.
fn activity_at(step: &Step, part: f64) -> Activity {
    let mut below_ns = 0.0;
    let reaches = |activity: &Activity| {
        below_ns += step.shares.of(*activity) as f64;
        below_ns > part * step.shares.total_ns() as f64
    };
    Activity::ALL.into_iter().find(reaches).unwrap_or(Activity::Idle)
}
