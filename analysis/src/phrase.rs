//! A line of text whose parts have tones, which the viewer turns into colours.

use hiptape_formats::text::printable;
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tone {
    #[default]
    Plain,
    Faint,
    Strong,
    Number,
    Constant,
    Text,
    /// A handle or an allocation.
    Object,
    Kernel,
    Good,
    Warning,
    Error,
}

/// Holds only what is safe to print.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Phrase(Vec<(Tone, String)>);

impl Phrase {
    pub fn of(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().and(tone, text)
    }

    pub fn push(&mut self, tone: Tone, text: impl AsRef<str>) {
        let text = printable(text.as_ref());
        match self.0.last_mut() {
            Some((last, end)) if *last == tone => end.push_str(&text),
            _ => self.0.push((tone, text.into_owned())),
        }
    }

    pub fn and(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        self.push(tone, text);
        self
    }

    pub fn then(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn parts(&self) -> impl Iterator<Item = (Tone, &str)> {
        self.0.iter().map(|(tone, text)| (*tone, text.as_str()))
    }

    pub fn width(&self) -> usize {
        self.parts().map(|(_, text)| unicode_width::UnicodeWidthStr::width(text)).sum()
    }
}

/// Takes text with its tones: a [`Phrase`], or a line that has no use for them.
pub trait Pen {
    fn put(&mut self, tone: Tone, text: &str);

    fn put_number(&mut self, tone: Tone, number: impl itoa::Integer) {
        self.put(tone, itoa::Buffer::new().format(number));
    }
}

impl Pen for Phrase {
    fn put(&mut self, tone: Tone, text: &str) {
        self.push(tone, text);
    }
}

impl<T: AsRef<str>> From<T> for Phrase {
    fn from(text: T) -> Self {
        Self::of(Tone::Plain, text)
    }
}

impl fmt::Display for Phrase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.parts().try_for_each(|(_, text)| f.write_str(text))
    }
}
