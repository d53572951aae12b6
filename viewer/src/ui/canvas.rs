//! A part of the screen, which clips whatever is drawn outside it.

use super::theme;
use hiptape_analysis::phrase::{Phrase, Tone};
use ratatui::buffer::{Buffer, Cell};
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use std::ops::Range;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub struct Canvas<'a> {
    buffer: &'a mut Buffer,
    pub area: Rect,
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer) -> Self {
        Self { area: buffer.area, buffer }
    }

    pub fn width(&self) -> i64 {
        self.area.width.into()
    }

    pub fn height(&self) -> i64 {
        self.area.height.into()
    }

    pub fn part(&mut self, columns: Range<i64>, rows: Range<i64>) -> Canvas<'_> {
        let clip = |range: Range<i64>, len: i64| {
            let start = range.start.clamp(0, len);
            (start as u16, (range.end.clamp(start, len) - start) as u16)
        };
        let ((x, width), (y, height)) = (clip(columns, self.width()), clip(rows, self.height()));
        Canvas { area: Rect { x: self.area.x + x, y: self.area.y + y, width, height }, buffer: self.buffer }
    }

    pub fn rows(&mut self, rows: Range<i64>) -> Canvas<'_> {
        self.part(0..i64::MAX, rows)
    }

    pub fn cell(&mut self, x: i64, y: i64) -> Option<&mut Cell> {
        let is_inside = (0..self.width()).contains(&x) && (0..self.height()).contains(&y);
        is_inside.then(|| &mut self.buffer[(self.area.x + x as u16, self.area.y + y as u16)])
    }

    pub fn put(&mut self, x: i64, y: i64, glyph: char, style: Style) {
        if let Some(cell) = self.cell(x, y) {
            cell.reset();
            cell.set_char(glyph).set_style(style);
        }
    }

    /// Draws only where nothing else is.
    pub fn put_behind(&mut self, x: i64, y: i64, glyph: char, style: Style) {
        if self.cell(x, y).is_some_and(|cell| *cell == Cell::EMPTY) {
            self.put(x, y, glyph, style);
        }
    }

    pub fn visible(&self, columns: Range<i64>) -> Range<i64> {
        columns.start.max(0)..columns.end.min(self.width())
    }

    pub fn fill(&mut self, columns: Range<i64>, y: i64, glyph: char, style: Style) {
        self.visible(columns).for_each(|x| self.put(x, y, glyph, style));
    }

    pub fn restyle(&mut self, columns: Range<i64>, y: i64, style: Style) {
        self.visible(columns).for_each(|x| _ = self.cell(x, y).map(|cell| cell.set_style(style)));
    }

    pub fn clear(&mut self) {
        (0..self.height()).for_each(|y| self.fill(0..i64::MAX, y, ' ', Style::new()));
    }

    /// Draws as much as fits into `columns`, with `base` under the tones. Returns the column after it.
    pub fn styled(&mut self, columns: Range<i64>, y: i64, phrase: &Phrase, base: Style) -> i64 {
        let mut x = columns.start;
        for (tone, text) in phrase.parts() {
            let style = base.patch(theme::tone(tone));
            for (glyph, width) in
                text.chars().filter_map(|glyph| Some((glyph, glyph.width().filter(|width| *width > 0)? as i64)))
            {
                if x + width > columns.end.min(self.width()) {
                    self.fill((x - 1).max(columns.start)..x, y, '…', style);
                    return x;
                }
                self.fill(x..x + width, y, ' ', style);
                self.put(x, y, glyph, style);
                x += width;
            }
        }
        x
    }

    pub fn text(&mut self, x: i64, y: i64, phrase: &Phrase) -> i64 {
        self.styled(x..i64::MAX, y, phrase, Style::new())
    }

    /// Ends at `end`, and returns where it begins.
    pub fn text_right(&mut self, end: i64, y: i64, phrase: &Phrase) -> i64 {
        let start = end - phrase.width() as i64;
        self.text(start, y, phrase);
        start
    }

    /// A rule across the canvas, with a title in it.
    pub fn heading(&mut self, y: i64, title: Phrase) {
        self.fill(0..i64::MAX, y, '─', theme::FAINT);
        if title.width() > 0 {
            self.text(1, y, &Phrase::from(" ").then(title).and(Tone::Plain, " "));
        }
    }

    pub fn select_row(&mut self, y: i64) {
        self.restyle(0..i64::MAX, y, theme::SELECTED);
    }

    /// For a screen with nothing to show.
    pub fn notice(&mut self, text: &str) {
        let text = Phrase::of(Tone::Faint, text);
        self.text(((self.width() - text.width() as i64) / 2).max(0), self.height() / 3, &text);
    }

    /// Draws the lines from `skipped` on, and says how many are left below.
    pub fn lines(&mut self, lines: &[Phrase], skipped: usize) {
        let shown = lines.iter().skip(skipped).zip(0..self.height());
        shown.for_each(|(line, y)| _ = self.text(1, y, line));
        if let below @ 1.. = lines.len().saturating_sub(skipped + self.height() as usize) {
            self.text_right(self.width(), self.height() - 1, &Phrase::of(Tone::Faint, format!(" ↓ {below} more ")));
        }
    }
}

/// A point of the screen as a column and a row of an area, if it lies inside.
pub fn within(area: Rect, point: Position) -> Option<(i64, i64)> {
    area.contains(point).then(|| ((point.x - area.x).into(), (point.y - area.y).into()))
}

/// Breaks at spaces where it can, and indents the later lines.
pub fn wrap(phrase: &Phrase, width: i64, indent: usize) -> Vec<Phrase> {
    let width = width.max(indent as i64 + 8) as usize;
    let (mut lines, mut line, mut used) = (Vec::new(), Phrase::default(), 0);
    for (tone, word) in phrase.parts().flat_map(|(tone, text)| text.split_inclusive(' ').map(move |word| (tone, word)))
    {
        let word_width = word.trim_end().width();
        let is_whole = word_width <= width - indent;
        for (at, glyph) in word.char_indices() {
            let needed = if is_whole && at == 0 { word_width } else { glyph.width().unwrap_or(0) };
            if used + needed > width && glyph != ' ' {
                lines.push(std::mem::replace(&mut line, " ".repeat(indent).into()));
                used = indent;
            }
            if used < width {
                line.push(tone, glyph.encode_utf8(&mut [0; 4]));
                used += glyph.width().unwrap_or(0);
            }
        }
    }
    lines.push(line);
    lines
}

/// The selected row of a list, and the first one shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scroll {
    pub row: usize,
    pub top: usize,
}

impl Scroll {
    pub fn step(&mut self, rows: i64) {
        self.row = self.row.saturating_add_signed(rows as isize);
    }

    /// Keeps the selected row inside the list and in view. Returns the rows to show, each with its line.
    pub fn shown(&mut self, len: usize, height: i64) -> impl Iterator<Item = (usize, i64)> + use<> {
        let height = height.max(1) as usize;
        self.row = self.row.min(len.saturating_sub(1));
        self.top = self.top.min(len.saturating_sub(height)).clamp(self.row.saturating_sub(height - 1), self.row);
        (self.top..len.min(self.top + height)).zip(0..)
    }
}
