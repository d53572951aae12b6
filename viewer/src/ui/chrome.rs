//! What surrounds every screen: the tabs, the keys, the prompt and the help.

use super::canvas::Canvas;
use super::keys::{Binding, EVERYWHERE};
use super::screen::SCREENS;
use super::session::{ScreenId, Session};
use super::theme;
use hiptape_analysis::filter::FilterError;
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units;
use ratatui::style::{Color, Style};
use std::ops::Range;

/// A search or a filter that is being typed.
pub struct Prompt {
    pub is_filter: bool,
    pub text: String,
    pub error: Option<FilterError>,
}

/// Returns each tab's columns.
pub fn draw_tabs(canvas: &mut Canvas, session: &Session) -> Vec<Range<i64>> {
    let mut x = 0;
    let tab = |(screen, number): (ScreenId, u8)| {
        let name = if screen == ScreenId::Statistics { "Stats".into() } else { format!("{screen:?}") };
        let start = x;
        x = canvas.text(x, 0, &Phrase::of(Tone::Faint, format!(" {number} ")).and(Tone::Plain, name + " "));
        if screen == session.screen {
            canvas.restyle(start..x, 0, Style::new().fg(Color::Indexed(231)).bg(theme::ACCENT).bold());
        }
        start..x
    };
    let tabs = SCREENS.into_iter().zip(1..).map(tab).collect();
    let snapshot = session.snapshot();
    let (done, all) = session.files.iter().fold((0, 0), |(done, all), file| {
        let count = file.snapshot.source.trace.call_count();
        (done + if file.snapshot.is_indexed() { count } else { file.snapshot.index.calls }, all + count)
    });
    let parts = [
        (done < all).then(|| Phrase::of(Tone::Warning, format!("reading {}%", done * 100 / all))),
        snapshot.is_live.then(|| Phrase::of(Tone::Error, "● live")),
        (session.files.len() > 1).then(|| format!("<{}/{}>", session.file + 1, session.files.len()).into()),
        Some(Phrase::of(Tone::Faint, snapshot.source.name())),
    ];
    let mut end = canvas.width();
    for part in parts.into_iter().flatten() {
        if end - part.width() as i64 > x {
            end = canvas.text_right(end - 1, 0, &part) - 1;
        }
    }
    tabs
}

/// Draws at the canvas's bottom, and returns how many rows that took.
pub fn draw_keys(canvas: &mut Canvas, bindings: &[Binding], is_typing: bool) -> i64 {
    let hint =
        |(keys, word): (&str, &str)| Phrase::of(Tone::Object, format!(" {keys}")).and(Tone::Faint, format!(" {word} "));
    let hints = bindings.iter().chain(EVERYWHERE).map(|binding| binding.bar).filter(|(_, word)| !word.is_empty());
    let hints: Vec<_> = match is_typing {
        true => vec![("enter", "apply"), ("esc", "cancel"), ("ctrl-u", "clear")],
        false => hints.chain([("?", "help"), ("q", "quit")]).collect(),
    };
    let mut lines = vec![Phrase::default()];
    for hint in hints.into_iter().map(hint) {
        match lines.pop_if(|line| (line.width() + hint.width()) as i64 <= canvas.width()) {
            Some(line) => lines.push(line.then(hint)),
            None => lines.push(hint),
        }
    }
    let shown = lines.len().min(3) as i64;
    let top = canvas.height() - shown;
    lines.iter().rev().zip((top..top + shown).rev()).for_each(|(line, y)| _ = canvas.text(0, y, line));
    shown
}

/// The prompt, a search's progress, a message or the filter, over the screen's last rows.
pub fn draw_status(canvas: &mut Canvas, session: &Session, prompt: Option<&Prompt>) {
    let snapshot = session.snapshot();
    let lines = if let Some(Prompt { is_filter, text, error }) = prompt {
        let label = Phrase::of(Tone::Object, if *is_filter { "filter: " } else { "search: " });
        let mistake = error.iter().flat_map(|error| {
            let before = label.width() + Phrase::from(&text[..error.place.start]).width();
            let marks = "^".repeat(Phrase::from(&text[error.place.clone()]).width().max(1));
            let pointer = Phrase::of(Tone::Error, format!("{:before$}{marks}", ""));
            [pointer].into_iter().chain(super::canvas::wrap(
                &Phrase::of(Tone::Error, &error.message),
                canvas.width() - 2,
                0,
            ))
        });
        [label.clone().and(Tone::Plain, text).and(Tone::Faint, "█")].into_iter().chain(mistake).collect()
    } else if let Some(seq) = session.search_progress().filter(|seq| *seq > 0) {
        vec![Phrase::of(Tone::Warning, format!("searching at call {}; esc stops", units::count(seq)))]
    } else if let Some(message) = &session.message {
        vec![message.clone()]
    } else {
        let filter =
            Phrase::of(Tone::Warning, " filter: ").and(Tone::Plain, snapshot.filter.text()).and(Tone::Plain, " ");
        if !snapshot.filter.is_empty() {
            canvas.text_right(canvas.width(), canvas.height() - 1, &filter);
        }
        return;
    };
    let mut rows = canvas.rows(canvas.height() - lines.len() as i64..i64::MAX);
    rows.clear();
    rows.lines(&lines, 0);
}

pub fn draw_help(canvas: &mut Canvas, title: String, bindings: &[Binding]) {
    canvas.clear();
    let mut y = 0;
    for (title, bindings) in [(title, bindings), ("Everywhere; any key closes this".into(), EVERYWHERE)] {
        canvas.heading(y, Phrase::of(Tone::Strong, title));
        // Two columns, where one would not fit under the other.
        let is_split = y == 0 && (bindings.len() + EVERYWHERE.len() + 2) as i64 > canvas.height();
        let (rows, key_width) = if is_split { (bindings.len().div_ceil(2), 8) } else { (bindings.len(), 14) };
        for (index, Binding { help: (keys, help), .. }) in bindings.iter().enumerate() {
            let (x, row) = (1 + (index / rows) as i64 * canvas.width() / 2, y + 1 + (index % rows) as i64);
            canvas.text(x, row, &Phrase::of(Tone::Object, format!("{keys:key_width$} ")).and(Tone::Plain, help));
        }
        y += rows as i64 + 1;
    }
}
