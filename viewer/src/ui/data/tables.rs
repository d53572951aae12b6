//! The words and figures of the data screen: the list of buffers, and the statistics of the chosen one.

use super::visit::Row;
use crate::ui::canvas::Canvas;
use crate::values::array::{Array, Side};
use crate::values::buffers::Origin;
use crate::values::form::bracketed;
use crate::values::summary::{Changes, Statistics, Summary};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units;

const MAX_COLUMN: i64 = 24;

/// In four digits, or whole.
pub fn short(number: f64) -> String {
    match number.abs() {
        size if !size.is_finite() => number.to_string(),
        size if size.fract() == 0.0 && size < 1e9 => number.to_string(),
        size @ 1e-3..1e6 => format!("{number:.*}", (3 - size.log10().floor() as i32).max(0) as usize),
        1e-99..1e99 => format!("{number:.3e}"),
        _ => format!("{number:.2e}"),
    }
}

/// The first `left` columns are set to the left. Those that do not fit are left out, from the last one on.
fn draw_table(canvas: &mut Canvas, titles: &[&str], rows: &[Vec<Phrase>], left: usize) {
    let titles: Vec<_> = titles.iter().map(|title| Phrase::of(Tone::Faint, title)).collect();
    let (lines, mut x) = (|| [&titles].into_iter().chain(rows), 1);
    for column in 0..titles.len() {
        let cells = || lines().zip(0..).filter_map(|(line, y)| Some((line.get(column)?, y)));
        let width = cells().map(|(cell, _)| cell.width() as i64).max().unwrap_or(0).min(MAX_COLUMN);
        if x + width > canvas.width() {
            return;
        }
        for (cell, y) in cells() {
            let start = if column < left { x } else { x + (width - cell.width() as i64).max(0) };
            canvas.styled(start..x + width, y, cell, Default::default());
        }
        x += width + 2;
    }
}

fn counted(count: u64, tone: Tone) -> Phrase {
    Phrase::of(if count == 0 { Tone::Faint } else { tone }, units::count(count))
}

fn extremes(side: &Statistics) -> [Phrase; 3] {
    [side.least, side.greatest, side.mean].map(|number| match side.finite {
        0 => Phrase::of(Tone::Faint, "-"),
        _ => Phrase::of(Tone::Number, short(number)),
    })
}

/// The figures are those after the launch.
pub fn draw_buffers<'a>(canvas: &mut Canvas, rows: impl Iterator<Item = &'a Row>) {
    let cells = |row: &Row| {
        let doubt = if row.origin == Origin::Guess || row.has_guessed_size() { "?" } else { "" };
        let is_known = row.array.is_some() || row.origin != Origin::Guess;
        let form = if is_known { format!("{}{doubt}", row.form) } else { doubt.into() };
        let mut cells =
            vec![row.buffer.label.as_str().into(), row.buffer.name.clone(), Phrase::of(Tone::Constant, form)];
        if let Some((Ok(Summary { sides: [_, after], changes, .. }), array)) = row.summary().zip(row.array.as_ref()) {
            let has_run = array.side(Side::After) == Side::After;
            cells.push(if has_run { counted(changes.count, Tone::Strong) } else { Phrase::of(Tone::Faint, "-") });
            cells.push(counted(after.nans, Tone::Error));
            cells.extend(extremes(after));
        }
        cells
    };
    let titles = ["argument", "buffer", "type", "changed", "NaNs", "least", "greatest", "mean"];
    draw_table(canvas, &titles, &rows.map(cells).collect::<Vec<_>>(), 3);
}

pub fn title(row: &Row) -> Phrase {
    let origin = match (row.origin, row.has_guessed_size()) {
        (Origin::Guess, true) => "type and size guessed; t sets them",
        (Origin::Guess, false) => "type guessed; t sets it",
        (_, true) => "size guessed; t sets it",
        (Origin::User, _) => "as you set it",
        (Origin::Library, _) => "from the library's call",
        (Origin::Tensor, _) => "from the recorded tensor",
        (Origin::Signature, _) => "from the kernel's signature",
    };
    let title = Phrase::of(Tone::Strong, &row.buffer.label).and(Tone::Constant, format!(" {}", row.form));
    title.and(Tone::Faint, format!(" · {} · {origin}", units::size(row.form.span())))
}

pub fn draw_statistics(canvas: &mut Canvas, array: &Array, summary: &Summary) {
    let cells = |side: Side| {
        let own = &summary.sides[side as usize];
        let (bad, plain) = ([own.nans, own.infinities], [own.zeros, own.unwritten]);
        let counts = [bad.map(|it| counted(it, Tone::Error)), plain.map(|it| counted(it, Tone::Plain))];
        [side.name().into()].into_iter().chain(extremes(own)).chain(counts.concat()).collect()
    };
    let rows: Vec<_> = [Side::Before, Side::After].into_iter().filter(|&it| array.side(it) == it).map(cells).collect();
    draw_table(canvas, &["", "least", "greatest", "mean", "NaNs", "infinite", "zeros", "unwritten"], &rows, 1);
}

pub fn change(array: &Array, changes: &Changes) -> Phrase {
    let [first, last] = [changes.first, changes.last].map(|index| bracketed(&array.form.place(index)));
    let (count, all) = (units::count(changes.count), units::count(array.count));
    let which = match changes.count {
        _ if array.side(Side::After) != Side::After => {
            return Phrase::of(Tone::Warning, "there are no values from after it");
        }
        0 => return Phrase::of(Tone::Faint, format!("none of the {all} changed")),
        1 => format!("1 of {all} changed, at {first}"),
        count if count == array.count => format!("all {all} changed"),
        _ => format!("{count} of {all} changed, from {first} to {last}"),
    };
    let by = changes.largest.map(|largest| format!(", by at most {}", short(largest)));
    (which + &by.unwrap_or_default()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_keeps_four_digits() {
        let shown = [0.0, -7.0, 1.23456, -0.00123456, 1234567.8, 1e-300, f64::NEG_INFINITY].map(short);
        assert_eq!(shown, ["0", "-7", "1.235", "-0.001235", "1.235e6", "1.00e-300", "-inf"]);
    }
}
