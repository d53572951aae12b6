//! Sortable totals and percentiles.

use super::canvas::{Canvas, Scroll, within, wrap};
use super::keys::{self, Action, Binding, key};
use super::screen::{Screen, next_named};
use super::session::{ScreenId, Session};
use super::task::Task;
use super::theme;
use super::timeline::from_left;
use crate::index::{Direction, Progress, Snapshot};
use hiptape_analysis::follow::Subject;
use hiptape_analysis::groups::{By, Groups};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::report::stats::{caveat, columns, title};
use hiptape_analysis::source::file_name;
use hiptape_analysis::totals::{Group, Row};
use hiptape_formats::ids::Seq;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;

const GROUPS: [Group; 6] = [Group::Kernels, Group::Copies, Group::Functions, Group::Lines, Group::Ranges, Group::Idle];
const COLUMN_WIDTH: i64 = 10;
const MIN_NAME_WIDTH: i64 = 34;
/// For the whole name of the chosen row.
const MAX_NAME_LINES: usize = 4;

#[derive(Default)]
pub struct Statistics {
    group: usize,
    /// 0 is the name, and the numbers follow.
    sorted_by: Option<usize>,
    is_reversed: bool,
    scroll: Scroll,
    area: Rect,
    /// Where the numbers begin, and the first of their columns that is shown.
    numbers_x: i64,
    first_column: usize,
    /// Lines and ranges take a pass of their own, which few need.
    grouped: [Task<usize, Vec<Row>>; 2],
}

/// A row's total time, as a part of the canvas's width.
pub fn draw_bar(canvas: &mut Canvas, row: &Row, longest_ns: u64) {
    let eighths = (8.0 * canvas.width() as f64 * row.total.total_ns as f64 / longest_ns.max(1) as f64).ceil() as i64;
    (0..(eighths + 7) / 8)
        .for_each(|x| canvas.put(x, 0, from_left(eighths - 8 * x), Style::new().fg(theme::subject(row.subject))));
}

fn shown_name(row: &Row) -> &str {
    if row.group == Group::Lines { file_name(&row.name) } else { &row.name }
}

fn whole_name(row: &Row, snapshot: &Snapshot) -> Phrase {
    let name = match row.subject {
        Subject::Kernel(Some(symbol)) => snapshot.source.signature(symbol).full.clone(),
        _ => row.name.clone(),
    };
    Phrase::from(name).and(Tone::Warning, caveat(row))
}

impl Statistics {
    fn sorted_by(&self) -> usize {
        self.sorted_by.unwrap_or(1).min(columns(GROUPS[self.group]).len())
    }

    /// Starts the pass that the table needs, if any.
    fn load(&mut self, session: &mut Session) {
        let (task, by, group) = match GROUPS[self.group] {
            Group::Lines => (&mut self.grouped[0], By::Line, Group::Lines),
            Group::Ranges => (&mut self.grouped[1], By::Range, Group::Ranges),
            _ => return,
        };
        let read = move |snapshot: &Snapshot, progress: &Progress| {
            let mut groups = Groups::new(by);
            snapshot.read_from(Seq(0), progress, |seen| {
                groups.add(seen, &snapshot.filter);
                true
            });
            groups.finish().into_iter().map(|it| Row::new(group, Subject::Kernel(None), it.name, it.total)).collect()
        };
        let snapshot = session.snapshot();
        session.is_waiting |= snapshot.is_indexed() && !task.want(session.file, &snapshot, read);
    }

    /// `None` until they have been read.
    fn unsorted<'a>(&'a self, session: &'a Session) -> Option<&'a [Row]> {
        let snapshot = &session.files[session.file].snapshot;
        match GROUPS[self.group] {
            Group::Lines => self.grouped[0].get(&session.file).map(|rows| &**rows),
            Group::Ranges => self.grouped[1].get(&session.file).map(|rows| &**rows),
            Group::Idle => Some(&snapshot.idle),
            _ if session.folds && !snapshot.totals.folded.is_empty() => Some(&snapshot.totals.folded),
            _ => Some(&snapshot.totals.all),
        }
    }

    fn rows<'a>(&'a self, session: &'a Session) -> Vec<&'a Row> {
        let all = self.unsorted(session).unwrap_or_default();
        let mut rows: Vec<_> = all.iter().filter(|row| row.group == GROUPS[self.group]).collect();
        match self.sorted_by() {
            0 => rows.sort_by_key(|row| &row.name),
            index => rows.sort_by_key(|row| std::cmp::Reverse((columns(row.group)[index - 1].value)(row))),
        }
        if self.is_reversed {
            rows.reverse();
        }
        rows
    }

    fn sort_by(&mut self, column: usize) {
        (self.sorted_by, self.is_reversed, self.scroll) = (Some(column), false, Scroll::default());
    }

    fn tab(group: Group) -> String {
        format!(" {group:?} ")
    }
}

impl Screen for Statistics {
    fn bindings(&self) -> &'static [Binding] {
        const BINDINGS: &[Binding] = &[
            keys::groups("table", "kernels, copies, functions, lines, ranges, idle time"),
            keys::rows("row", "choose a row"),
            keys::sideways("sort", "sort by another column"),
            key!('r', "reverse", "reverse the order", Action::Reverse),
            keys::UNFOLD,
            keys::open("longest", "show the longest on the timeline"),
        ];
        BINDINGS
    }

    fn draw(&mut self, session: &mut Session, canvas: &mut Canvas) {
        let (snapshot, group) = (session.snapshot(), GROUPS[self.group]);
        self.area = canvas.area;
        self.load(session);
        let mut x = 1;
        for other in GROUPS {
            let style = if other == group { theme::SELECTED } else { theme::FAINT };
            x = canvas.styled(x..i64::MAX, 1, &Self::tab(other).into(), style);
        }
        let left_out = snapshot.totals.left_out().filter(|_| session.folds && group == Group::Functions);
        let left_out = left_out.map(|text| format!(", without {text}")).unwrap_or_default();
        canvas.text(2, 2, &Phrase::of(Tone::Faint, format!("{}{left_out}", title(group))));
        let all = columns(group);
        let fitting = ((canvas.width() - MIN_NAME_WIDTH) / COLUMN_WIDTH).clamp(1, all.len() as i64) as usize;
        self.first_column = self.sorted_by().saturating_sub(fitting);
        self.numbers_x = canvas.width() - 1 - fitting as i64 * COLUMN_WIDTH;
        let name_end = if self.numbers_x > 60 { self.numbers_x - 13 } else { self.numbers_x };
        let heading = |index, title: &str| match (index == self.sorted_by(), (index == 0) != self.is_reversed) {
            (true, ascends) => Phrase::of(Tone::Object, format!("{}{title}", if ascends { '↑' } else { '↓' })),
            (false, _) => Phrase::of(Tone::Strong, title),
        };
        let shown = || {
            all.iter()
                .zip(1..)
                .skip(self.first_column)
                .zip((1..=fitting as i64).map(|place| self.numbers_x + place * COLUMN_WIDTH))
        };
        canvas.text(1, 3, &heading(0, "name"));
        shown().for_each(|((column, index), end)| _ = canvas.text_right(end, 3, &heading(index, column.title)));
        let (rows, mut scroll) = (self.rows(session), self.scroll);
        if rows.is_empty() {
            let is_known = snapshot.is_indexed() && self.unsorted(session).is_some();
            return canvas.notice(if is_known { "There are none." } else { "Reading..." });
        }
        let mut name = wrap(&whole_name(rows[scroll.row.min(rows.len() - 1)], &snapshot), canvas.width() - 2, 0);
        name.truncate(MAX_NAME_LINES);
        let rule = canvas.height() - 1 - name.len() as i64;
        let longest = rows.iter().map(|row| row.total.total_ns).max().unwrap_or(0);
        let mut table = canvas.rows(4..rule);
        for (index, y) in scroll.shown(rows.len(), table.height()) {
            let row = rows[index];
            table.styled(
                1..name_end - 1,
                y,
                &Phrase::from(shown_name(row)).and(Tone::Faint, caveat(row)),
                Style::new(),
            );
            for ((column, _), end) in shown() {
                let is_error = column.title == "errors" && row.total.errors > 0;
                table.text_right(
                    end,
                    y,
                    &Phrase::of(if is_error { Tone::Error } else { Tone::Plain }, column.text(row)),
                );
            }
            if index == scroll.row {
                table.select_row(y);
            }
            let mut bar = table.part(name_end..self.numbers_x, y..y + 1);
            bar.clear();
            draw_bar(&mut bar, row, longest);
        }
        canvas.heading(rule, Phrase::default());
        canvas.rows(rule + 1..i64::MAX).lines(&name, 0);
        self.scroll = scroll;
    }

    fn act(&mut self, session: &mut Session, action: Action) {
        match action {
            Action::Rows(rows) => self.scroll.step(rows),
            Action::Sideways(direction) => {
                self.sort_by(keys::cycle(self.sorted_by(), columns(GROUPS[self.group]).len() + 1, direction))
            }
            Action::NextGroup(direction) => {
                (self.group, self.scroll) = (keys::cycle(self.group, GROUPS.len(), direction), Scroll::default())
            }
            Action::Reverse => self.is_reversed ^= true,
            Action::Open => {
                let longest: Option<(Seq, Option<u32>)> =
                    self.rows(session).get(self.scroll.row).map(|row| row.total.longest);
                if let Some((seq, work)) = longest {
                    session.go(ScreenId::Timeline, None);
                    session.select(seq, work);
                }
            }
            _ => {}
        }
    }

    fn click(&mut self, _: &mut Session, point: Position) {
        match within(self.area, point) {
            Some((x, 1)) => {
                let mut end = 1;
                let hit = GROUPS.iter().position(|group| {
                    end += Self::tab(*group).len() as i64;
                    x < end
                });
                self.group = hit.unwrap_or(self.group);
            }
            Some((x, 3)) => match if x < self.numbers_x {
                0
            } else {
                ((x - self.numbers_x) / COLUMN_WIDTH) as usize + self.first_column + 1
            } {
                column if column == self.sorted_by() => self.is_reversed ^= true,
                column => self.sort_by(column),
            },
            Some((_, y @ 4..)) => self.scroll.row = self.scroll.top + y as usize - 4,
            _ => {}
        }
    }

    fn find(&mut self, session: &mut Session, lowercase: &str, direction: Direction) -> Option<bool> {
        let (snapshot, rows) = (session.snapshot(), self.rows(session));
        let found = next_named(rows.len(), self.scroll.row, direction, lowercase, |index| {
            format!("{} {}", rows[index].name, whole_name(rows[index], &snapshot))
        });
        Some(found.map(|index| self.scroll.row = index).is_some())
    }
}
