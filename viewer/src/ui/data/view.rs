//! Lays out the data screen for one launch.

use super::numbers::Numbers;
use super::visit::{Row, Visit};
use super::{picture, tables};
use crate::ui::canvas::{Canvas, Scroll, wrap};
use crate::ui::theme::Look;
use crate::values::Machine;
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units;
use ratatui::layout::Rect;

const MAX_WARNING_LINES: usize = 4;

/// What the user has chosen to see, which stays from launch to launch.
#[derive(Default)]
pub struct View {
    pub list: Scroll,
    pub list_area: Rect,
    pub shows_numbers: bool,
    pub numbers: Numbers,
}

fn draw_title(canvas: &mut Canvas, visit: &Visit, machine: Option<Machine>) {
    let (description, launch) = (&visit.description, visit.description.launch);
    let node = launch.node.map(|(_, set_by)| format!("node of #{set_by}"));
    let parts = node.iter().chain(&description.line);
    let place = Phrase::of(Tone::Faint, parts.map(|part| format!(" · {part}")).collect::<String>() + " ");
    let machine = machine.map_or("", |machine| if machine == Machine::Gpu { " GPU " } else { " CPU " });
    canvas.heading(0, Phrase::default());
    let end = canvas.text_right(canvas.width() - 1, 0, &Phrase::of(Tone::Strong, machine)) - 1;
    // A long name gives way to the line.
    let name = Phrase::of(Tone::Faint, format!(" #{} ", launch.seq)).and(Tone::Kernel, &description.name);
    let x = canvas.styled(1..(end - place.width() as i64).max(end / 2), 0, &name, Default::default());
    canvas.styled(x..end, 0, &place, Default::default());
    canvas.text(1, 1, &description.call);
}

fn warnings(visit: &Visit, row: &Row) -> Vec<Phrase> {
    let Some(answer) = visit.answer() else { return Vec::new() };
    let has_arrived = visit.rows.iter().any(|row| row.array.is_some());
    let what = if has_arrived { "The launch did not finish" } else { "The replay did not get here" };
    let failure = answer.failure.iter().map(|why| Phrase::of(Tone::Error, format!("{what}: {why}")));
    let cut = row.array.iter().filter(|_| row.is_cut()).map(|array| {
        let [read, all] = [array.count, array.form.count()].map(units::count);
        format!("only the first {read} of {all} numbers were read; w reads all")
    });
    let doubts = answer.doubts.iter().map(|doubt| format!("doubtful: {doubt}"));
    failure.chain(cut.chain(doubts).map(|text| Phrase::of(Tone::Warning, text))).collect()
}

impl View {
    pub fn draw(&mut self, canvas: &mut Canvas, visit: &Visit, machine: Option<Machine>, look: Look) {
        draw_title(canvas, visit, machine);
        if visit.rows.is_empty() {
            return canvas.notice("No argument points into the GPU's memory. ] goes to the next launch.");
        }
        let height = (visit.rows.len() as i64).min((canvas.height() / 5).max(1));
        let shown: Vec<_> = self.list.shown(visit.rows.len(), height).collect();
        let mut list = canvas.rows(2..3 + height);
        tables::draw_buffers(&mut list, shown.iter().map(|(index, _)| &visit.rows[*index]));
        list.select_row((1 + self.list.row - self.list.top) as i64);
        self.list_area = list.rows(1..i64::MAX).area;

        let (row, mut canvas) = (&visit.rows[self.list.row], canvas.rows(3 + height..i64::MAX));
        canvas.heading(0, if row.array.is_some() { tables::title(row) } else { Phrase::default() });
        if shown.len() < visit.rows.len() {
            let place = format!(" {}/{} ", self.list.row + 1, visit.rows.len());
            canvas.text_right(canvas.width() - 1, 0, &Phrase::of(Tone::Faint, place));
        }
        let warnings = warnings(visit, row).into_iter().flat_map(|line| wrap(&line, canvas.width() - 2, 2));
        let warnings: Vec<_> =
            warnings.take(if row.array.is_some() { MAX_WARNING_LINES } else { usize::MAX }).collect();
        let top = 1 + warnings.len() as i64;
        canvas.rows(1..top).lines(&warnings, 0);
        self.draw_buffer(&mut canvas.rows(top..i64::MAX), visit, row, look);
    }

    fn draw_buffer(&mut self, canvas: &mut Canvas, visit: &Visit, row: &Row, look: Look) {
        let (array, summary) = match (&row.array, row.summary(), visit.answer(), visit.progress()) {
            (Some(array), Some(Ok(summary)), ..) => (array, summary),
            (Some(_), Some(Err(error)), ..) => return canvas.notice(&format!("Cannot read the copy: {error}")),
            (Some(_), None, ..) => return canvas.notice("Adding up..."),
            (.., None, Some((time, seq))) => {
                let [seq, goal] = [seq, visit.description.launch.seq.0].map(units::count);
                let time = time.as_secs();
                return canvas.notice(&format!("Replaying for {time} s: at call {seq} of {goal}. esc cancels."));
            }
            _ if row.buffer.room == 0 => return canvas.notice("This memory had been freed before the launch."),
            (.., Some(answer), _) if answer.failure.is_none() => {
                return canvas.notice("The replay has no memory there.");
            }
            (.., Some(_), _) => return canvas.notice("m replays again, on the GPU or on the CPU."),
            _ => return,
        };
        let top = if self.shows_numbers { 0 } else { 3 };
        tables::draw_statistics(&mut canvas.rows(0..top), array, summary);
        canvas.text(1, top, &tables::change(array, &summary.changes));
        let mut rest = canvas.rows(top + 1..i64::MAX);
        if !self.shows_numbers {
            picture::draw(&mut rest, array, summary, look);
        } else if let Err(error) = self.numbers.draw(&mut rest, array) {
            rest.notice(&format!("Cannot read the copy: {error}"));
        }
    }
}
