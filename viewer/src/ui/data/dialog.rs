//! What the data screen asks its user, and the keys for each of its states.

use crate::ui::canvas::{Canvas, wrap};
use crate::ui::keys::{self, Action, Action::Data, Binding, DataKey, key};
use hiptape_analysis::phrase::{Phrase, Tone};
use std::path::PathBuf;

const LAUNCHES: Binding = keys::groups("launch", "previous, next launch");
const FORM: Binding = key!('t', "type", "set a type or a shape", Data(DataKey::Form));
const SAVE: Binding = key!('s', "save", "save the buffer for NumPy", Data(DataKey::Save));
const WHOLE: Binding = key!('w', "", "read all of a large buffer", Data(DataKey::Whole));
const MACHINE: Binding = key!('m', "", "replay on the GPU or the CPU", Data(DataKey::Machine));
const SIDE: Binding = key!('b', "before", "numbers before, or after", Data(DataKey::Side));
const CHANGE: Binding = key!('u', "changed", "the next number that changed", Data(DataKey::NextChange));
const NAN: Binding = key!('x', "NaN", "the next NaN or infinity", Data(DataKey::NextNan));

pub const PICTURE_KEYS: &[Binding] = &[
    keys::rows("argument", "choose an argument"),
    LAUNCHES,
    keys::open("numbers", "show the numbers"),
    CHANGE,
    NAN,
    FORM,
    SAVE,
    WHOLE,
    Binding { bar: ("m", "machine"), ..MACHINE },
];

pub const NUMBER_KEYS: &[Binding] = &[
    keys::rows("", "a row up, down"),
    keys::sideways("", "a column left, right"),
    key!('o', "argument", "the next argument", Action::NextObject),
    LAUNCHES,
    keys::open("picture", "show the picture"),
    SIDE,
    CHANGE,
    NAN,
    key!('i', "index", "go to an index", Data(DataKey::Index)),
    FORM,
    SAVE,
    WHOLE,
    MACHINE,
];

const MACHINE_KEYS: &[Binding] = &[
    key!('g', "GPU", "replay on this machine's GPU", Data(DataKey::OnGpu)),
    key!('c', "CPU", "replay in the emulator", Data(DataKey::OnCpu)),
    LAUNCHES,
];

const OVERWRITE_KEYS: &[Binding] = &[
    key!('y', "overwrite", "overwrite the file", Data(DataKey::Overwrite)),
    key!('n', "keep it", "leave it", Action::Back),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Form,
    Index,
    File,
}

pub enum Dialog {
    Machine,
    Typing { field: Field, label: String, text: String, error: Option<String> },
    Overwrite(PathBuf),
}

impl Dialog {
    pub fn typing(field: Field, label: impl Into<String>, text: String) -> Option<Self> {
        Some(Self::Typing { field, label: label.into(), text, error: None })
    }

    pub fn bindings(&self) -> Option<&'static [Binding]> {
        match self {
            Self::Machine => Some(MACHINE_KEYS),
            Self::Overwrite(_) => Some(OVERWRITE_KEYS),
            Self::Typing { .. } => None,
        }
    }

    /// Over the canvas's last rows.
    pub fn draw(&self, canvas: &mut Canvas) {
        let answer = |key, text| Phrase::of(Tone::Object, format!("{key:5}")).and(Tone::Plain, text);
        let lines = match self {
            Self::Machine => vec![
                Phrase::of(Tone::Strong, "The values come from a replay up to this launch. Where shall it run?"),
                Phrase::default(),
                answer("g", "On this machine's GPU. That runs the trace's kernels, which is like running ")
                    .and(Tone::Plain, "the program of whoever recorded it."),
                answer("c", "On the CPU, in an emulator. It is slower and needs no ROCm, and the kernels ")
                    .and(Tone::Plain, "can reach nothing but their own memory."),
                answer("esc", "Not at all."),
                Phrase::default(),
            ],
            Self::Typing { label, text, error, .. } => {
                let line = Phrase::of(Tone::Object, format!("{label}: ")).and(Tone::Plain, text).and(Tone::Faint, "█");
                [line].into_iter().chain(error.iter().map(|error| Phrase::of(Tone::Error, error))).collect()
            }
            Self::Overwrite(path) => {
                vec![Phrase::of(Tone::Warning, format!("{} exists. Overwrite it? y or n", path.display()))]
            }
        };
        let lines: Vec<_> = lines.iter().flat_map(|line| wrap(line, canvas.width() - 2, 5)).collect();
        let mut rows = canvas.rows(canvas.height() - lines.len() as i64 - 1..i64::MAX);
        rows.clear();
        rows.heading(0, Phrase::default());
        rows.rows(1..i64::MAX).lines(&lines, 0);
    }
}
