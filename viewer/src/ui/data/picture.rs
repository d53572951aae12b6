//! A buffer's histograms and heat maps. Each histogram stands on the scale of its map's colours.

use super::tables::short;
use crate::ui::canvas::Canvas;
use crate::ui::theme::{self, Look};
use crate::values::array::{Array, Side};
use crate::values::summary::{Map, Patch, Statistics, Summary, share};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units::{count, counted};
use ratatui::style::{Color, Style};

/// From the least to the greatest. None is near black or white, or near the red of a NaN.
const COLOURS: [u8; 11] = [55, 61, 25, 31, 30, 36, 71, 113, 149, 184, 220];
const GLYPHS: [char; 9] = ['.', ':', '-', '=', '+', '*', '#', '%', '@'];
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The most rows and columns that one element takes.
const MAX_ZOOM: [usize; 2] = [3, 6];

fn pick<T: Copy>(all: &[T], level: f64) -> T {
    all[((level * all.len() as f64) as usize).min(all.len() - 1)]
}

/// A number here is a level, from 0 to 1.
fn paint(patch: Patch) -> (char, Color) {
    match patch {
        Patch::Empty => (' ', Color::Reset),
        Patch::Unwritten => ('?', theme::GREY),
        Patch::Number(level) => (pick(&GLYPHS, level), Color::Indexed(pick(&COLOURS, level))),
        Patch::Infinite => ('I', Color::Indexed(201)),
        Patch::Nan => ('N', Color::Indexed(196)),
    }
}

fn has_blocks(look: Look) -> bool {
    !look.ascii && !look.no_color
}

fn put(canvas: &mut Canvas, [x, y]: [i64; 2], patch: Patch, block: char, look: Look) {
    let (glyph, colour) = paint(patch);
    canvas.put(x, y, if has_blocks(look) { block } else { glyph }, Style::new().fg(colour));
}

fn draw_map(canvas: &mut Canvas, map: &Map, level: impl Fn(f64) -> f64, look: Look) {
    let height = (canvas.height() as usize).min(MAX_ZOOM[0] * map.sides[0]);
    let width = (canvas.width() as usize).min(MAX_ZOOM[1] * map.sides[1]);
    let patch = |row, column, rows| match map.patch([row, column], [rows, width]) {
        Patch::Number(number) => Patch::Number(level(number)),
        other => other,
    };
    for (row, column) in (0..height).flat_map(|row| (0..width).map(move |column| (row, column))) {
        let (x, y) = (column as i64, row as i64);
        if !has_blocks(look) {
            put(canvas, [x, y], patch(row, column, height), ' ', look);
            continue;
        }
        // A cell shows two rows.
        match [0, 1].map(|half| paint(patch(2 * row + half, column, 2 * height)).1) {
            [Color::Reset, Color::Reset] => {}
            [Color::Reset, lower] => canvas.put(x, y, '▄', Style::new().fg(lower)),
            [upper, Color::Reset] => canvas.put(x, y, '▀', Style::new().fg(upper)),
            [upper, lower] => canvas.put(x, y, '▄', Style::new().fg(lower).bg(upper)),
        }
    }
}

/// The last row is the scale.
fn draw_histogram(canvas: &mut Canvas, bins: &[u64], look: Look) {
    let (width, height) = (canvas.width() as usize, canvas.height() - 1);
    let parts: Vec<_> = (0..width).map(|column| &bins[share(column, width, bins.len())]).collect();
    let density = |part: &[u64]| part.iter().sum::<u64>() as f64 / part.len() as f64;
    let highest = parts.iter().map(|part| density(part)).fold(f64::MIN_POSITIVE, f64::max);
    for (part, x) in parts.into_iter().zip(0..) {
        let patch = Patch::Number((x as f64 + 0.5) / width as f64);
        let eighths = (density(part) / highest * (8 * height) as f64).ceil() as i64;
        for (y, left) in (0..height).map(|up| (height - 1 - up, eighths - 8 * up)).filter(|(_, left)| *left > 0) {
            canvas.put(x, y, BARS[left.min(8) as usize - 1], Style::new().fg(paint(patch).1));
        }
        put(canvas, [x, height], patch, '━', look);
    }
}

/// The rows of a panel's histogram. Its title lies above them, and its map below.
fn histogram_rows(canvas: &Canvas) -> std::ops::Range<i64> {
    1..2 + (canvas.height() / 4).clamp(1, 6)
}

fn draw_title(canvas: &mut Canvas, title: &str, range: Option<[f64; 2]>) {
    let end = canvas.text(0, 0, &Phrase::of(Tone::Strong, title));
    let range =
        range.map(|[least, greatest]| Phrase::of(Tone::Faint, format!("{} to {}", short(least), short(greatest))));
    if let Some(range) = range.filter(|range| end + (range.width() as i64) < canvas.width()) {
        canvas.text_right(canvas.width(), 0, &range);
    }
}

fn draw_side(canvas: &mut Canvas, title: &str, side: &Statistics, look: Look) {
    let rows = histogram_rows(canvas);
    draw_title(canvas, title, (side.finite > 0).then_some([side.least, side.greatest]));
    match (side.finite, side.nans + side.infinities) {
        (0, 0) => _ = canvas.text(0, rows.end - 1, &Phrase::of(Tone::Faint, "nothing had written it")),
        (0, _) => _ = canvas.text(0, rows.end - 1, &Phrase::of(Tone::Error, "no finite number")),
        _ => draw_histogram(&mut canvas.rows(rows.clone()), &side.bins, look),
    }
    draw_map(&mut canvas.rows(rows.end..i64::MAX), &side.map, |number| side.level(number), look);
}

fn draw_changes(canvas: &mut Canvas, summary: &Summary, look: Look) {
    let (rows, changes) = (histogram_rows(canvas), &summary.changes);
    draw_title(canvas, "change", changes.largest.map(|largest| [0.0, largest]));
    if changes.largest.is_some() {
        draw_histogram(&mut canvas.rows(rows.end - 1..rows.end), &[0], look);
    }
    let level = |distance: f64| distance / changes.largest.unwrap_or(1.0).max(f64::MIN_POSITIVE);
    draw_map(&mut canvas.rows(rows.end..i64::MAX), &changes.map, level, look);
}

fn draw_legend(canvas: &mut Canvas, array: &Array, summary: &Summary, look: Look) {
    let sides = format!("{} of {}", counted(array.count.div_ceil(summary.columns), "row"), count(summary.columns));
    let mut x = canvas.text(1, 0, &Phrase::of(Tone::Faint, sides));
    let has = |count: fn(&Statistics) -> u64| summary.sides.iter().any(|side| count(side) > 0);
    let [before, after] = summary.sides.each_ref().map(|side| side.unwritten);
    let has_unwritten = after > 0 || (1..array.count).contains(&before);
    let kinds = [
        (Patch::Nan, "NaN", has(|side| side.nans)),
        (Patch::Infinite, "infinite", has(|side| side.infinities)),
        (Patch::Unwritten, "unwritten before", has_unwritten),
    ];
    for (patch, name, _) in kinds.into_iter().filter(|(.., is_there)| *is_there) {
        put(canvas, [x + 3, 0], patch, '█', look);
        x = canvas.text(x + 5, 0, &Phrase::of(Tone::Faint, name));
    }
}

pub fn draw(canvas: &mut Canvas, array: &Array, summary: &Summary, look: Look) {
    let (bottom, [before, after]) = (canvas.height() - 1, &summary.sides);
    draw_legend(&mut canvas.rows(bottom..i64::MAX), array, summary, look);
    if summary.changes.count == 0 {
        let title = if array.side(Side::After) == Side::After { "before and after" } else { "before" };
        return draw_side(&mut canvas.part(1..canvas.width() - 1, 0..bottom), title, before, look);
    }
    if before.unwritten == array.count {
        return draw_side(&mut canvas.part(1..canvas.width() - 1, 0..bottom), "after", after, look);
    }
    let columns = |panel: i64, width: i64| panel * width / 3 + 1..(panel + 1) * width / 3 - 1;
    draw_side(&mut canvas.part(columns(0, canvas.width()), 0..bottom), "before", before, look);
    draw_side(&mut canvas.part(columns(1, canvas.width()), 0..bottom), "after", after, look);
    draw_changes(&mut canvas.part(columns(2, canvas.width()), 0..bottom), summary, look);
}
