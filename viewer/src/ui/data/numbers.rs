//! A buffer's numbers in rows and columns, with a cursor.

use super::tables::short;
use crate::ui::canvas::{Canvas, Scroll};
use crate::ui::theme;
use crate::values::array::{Array, Side, Value};
use crate::values::form::bracketed;
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_formats::api::Element;
use std::io;

#[derive(Default)]
pub struct Numbers {
    pub cursor: u64,
    pub side: Side,
    /// The length of a row in the last frame.
    columns: u64,
    down: Scroll,
    across: Scroll,
}

fn cell(value: Value, element: Element, has_changed: bool) -> Phrase {
    let mark = if has_changed { "*" } else { " " };
    let text = if element.is_float() { short(value.number) } else { value.exact(element) };
    match value {
        Value { is_unwritten: true, .. } => Phrase::of(Tone::Faint, format!("?{mark}")),
        Value { number, .. } if !number.is_finite() => Phrase::of(Tone::Error, text + mark),
        _ => Phrase::of(if has_changed { Tone::Number } else { Tone::Plain }, text + mark),
    }
}

impl Numbers {
    pub fn step(&mut self, rows: i64, columns: i64) {
        let step = rows.saturating_mul(self.columns as i64).saturating_add(columns);
        self.cursor = self.cursor.saturating_add_signed(step);
    }

    fn draw_cursor(&self, canvas: &mut Canvas, array: &Array) -> io::Result<()> {
        let (element, mut line) =
            (array.form.element, Phrase::of(Tone::Strong, bracketed(&array.form.place(self.cursor))));
        for side in [Side::Before, Side::After].into_iter().filter(|&side| array.side(side) == side) {
            for value in array.values(side, self.cursor..self.cursor + 1)? {
                line.push(Tone::Faint, format!("  {} ", side.name()));
                line.push(Tone::Number, if value.is_unwritten { "unwritten".into() } else { value.exact(element) });
                line.push(Tone::Faint, format!(" ({:#01$x})", value.bits, 2 + 2 * element.size()));
            }
        }
        canvas.text(1, 0, &line);
        Ok(())
    }

    /// It reads only what the screen holds.
    pub fn draw(&mut self, canvas: &mut Canvas, array: &Array) -> io::Result<()> {
        let (form, side, bottom) = (&array.form, array.side(self.side), canvas.height() - 1);
        self.cursor = self.cursor.min(array.count.saturating_sub(1));
        self.draw_cursor(&mut canvas.rows(bottom..i64::MAX), array)?;
        let width = match form.element {
            element if element.is_float() => 11,
            element => i64::from(element.bits) * 3 / 10 + 4,
        };
        let label = |first: u64| bracketed(&form.place(first));
        let left = label(array.count.saturating_sub(1)).len().max(Side::Before.name().len()) as i64 + 2;
        let fitting = ((canvas.width() - left) / width).max(1);
        self.columns = form.columns().unwrap_or(if fitting < 5 { fitting } else { fitting / 5 * 5 } as u64);
        (self.down.row, self.across.row) =
            ((self.cursor / self.columns) as usize, (self.cursor % self.columns) as usize);
        let across: Vec<_> = self.across.shown(self.columns.min(array.count) as usize, fitting).collect();
        canvas.text(1, 0, &Phrase::of(Tone::Strong, side.name()));
        for &(column, at) in &across {
            canvas.text_right(left + (at + 1) * width, 0, &Phrase::of(Tone::Faint, format!("+{column} ")));
        }
        for (row, y) in self.down.shown(array.count.div_ceil(self.columns) as usize, bottom - 1) {
            let start = row as u64 * self.columns;
            canvas.text(1, y + 1, &Phrase::of(Tone::Faint, label(start)));
            let first = start + self.across.top as u64;
            let [before, after] =
                [Side::Before, Side::After].map(|it| array.values(it, first..first + across.len() as u64));
            for ((before, after), at) in before?.into_iter().zip(after?).zip(0..) {
                let (value, end) = ([before, after][side as usize], left + (at + 1) * width);
                let start = canvas.text_right(end, y + 1, &cell(value, form.element, before.bits != after.bits));
                if first + at as u64 == self.cursor {
                    canvas.restyle(start - 1..end, y + 1, theme::SELECTED);
                }
            }
        }
        Ok(())
    }
}
