//! Colours that read on light and dark backgrounds, and the plainer looks for terminals that want them.

use hiptape_analysis::doctor::Severity;
use hiptape_analysis::follow::Subject;
use hiptape_analysis::pace::Activity;
use hiptape_analysis::phrase::Tone;
use ratatui::buffer::Buffer;
use ratatui::style::{Color, Modifier, Style};

pub const ACCENT: Color = Color::Indexed(32);
pub const ERROR: Color = Color::Indexed(167);
pub const WARNING: Color = Color::Indexed(172);
pub const CRITICAL: Color = Color::Indexed(170);
pub const GREY: Color = Color::Indexed(244);
/// Text on a span.
pub const INK: Color = Color::Indexed(16);
pub const FAINT: Style = Style::new().fg(GREY);
pub const SELECTED: Style =
    Style::new().fg(Color::Reset).bg(Color::Reset).add_modifier(Modifier::REVERSED).add_modifier(Modifier::BOLD);

pub fn tone(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Faint => FAINT,
        Tone::Strong => Style::new().bold(),
        Tone::Number => Style::new().fg(Color::Indexed(37)),
        Tone::Constant => Style::new().fg(Color::Indexed(104)),
        Tone::Text => Style::new().fg(Color::Indexed(137)),
        Tone::Object => Style::new().fg(Color::Indexed(33)),
        Tone::Kernel | Tone::Good => Style::new().fg(Color::Indexed(71)),
        Tone::Warning => Style::new().fg(WARNING).bold(),
        Tone::Error => Style::new().fg(ERROR).bold(),
    }
}

pub fn subject(subject: Subject) -> Color {
    let pick = |palette: &[u8], index: usize| palette[index % palette.len()];
    Color::Indexed(match subject {
        Subject::Function(function) => pick(&[103, 109, 110, 146, 139, 145, 67], function.index()),
        Subject::Kernel(Some(symbol)) => pick(&[71, 74, 140, 73, 107, 175, 69, 78], symbol.index()),
        Subject::Collective(_) => 168,
        Subject::Kernel(None) => 108,
        Subject::Copy { to_host: false, .. } | Subject::UnknownCopy => 179,
        Subject::Copy { to_host: true, .. } => 180,
        Subject::Fill => 144,
    })
}

/// Names that differ only in their numbers, as those of a loop's steps do, get one colour.
pub fn range(name: &str) -> Color {
    const PALETTE: [u8; 7] = [152, 187, 151, 181, 153, 182, 116];
    let letters = name.bytes().filter(|byte| !byte.is_ascii_digit());
    Color::Indexed(PALETTE[letters.fold(0, |index, byte| (3 * index + usize::from(byte)) % PALETTE.len())])
}

pub fn activity(activity: Activity) -> Color {
    match activity {
        Activity::Computing => Color::Indexed(71),
        Activity::Collectives => Color::Indexed(168),
        Activity::Copying => Color::Indexed(179),
        Activity::Idle => GREY,
    }
}

pub fn severity(severity: Severity) -> Style {
    Style::new().fg(INK).bg(if severity == Severity::Error { ERROR } else { WARNING }).bold()
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Look {
    pub no_color: bool,
    pub ascii: bool,
}

impl Look {
    pub fn from_environment() -> Self {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        // Containers set no locale, and their terminals speak UTF-8 all the same.
        let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
        let ascii = locale.is_some_and(|locale| !locale.to_lowercase().replace('-', "").contains("utf8"));
        Self { no_color: variable("NO_COLOR").is_some(), ascii }
    }

    /// Screens draw in Unicode and in colour, and the finished frame is then made plainer.
    pub fn apply(self, buffer: &mut Buffer) {
        for cell in &mut buffer.content {
            if self.ascii && !cell.symbol().is_ascii() {
                let is_filled = cell.bg != Color::Reset || cell.modifier.contains(Modifier::REVERSED);
                cell.set_char(ascii(cell.symbol().chars().next().unwrap_or('?'), is_filled));
            }
            if self.no_color {
                // Filled cells turn reversed, so a selected span must stand out in another way.
                if cell.modifier.contains(Modifier::UNDERLINED) {
                    cell.modifier.remove(Modifier::REVERSED);
                } else if cell.bg != Color::Reset {
                    cell.modifier.insert(Modifier::REVERSED);
                }
                (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
            }
        }
    }
}

fn ascii(glyph: char, is_filled: bool) -> char {
    match glyph {
        '▏'..='▕' | '▉'..='▎' if is_filled => '|',
        '─' | '╌' => '-',
        '━' => '=',
        '│' | '┃' | '╎' | '▏' | '▎' | '▕' => '|',
        '\u{2500}'..='\u{257f}' => '+',
        '▁' | '▂' => '_',
        '▃' | '▄' => 'o',
        '\u{2580}'..='\u{259f}' => '#',
        '▼' | '↓' => 'v',
        '▲' | '↑' => '^',
        '▶' | '→' | '›' => '>',
        '◀' | '←' => '<',
        '◇' => 'q',
        '●' | '◆' | '■' => '*',
        '…' => '~',
        '·' => '.',
        _ => '?',
    }
}
