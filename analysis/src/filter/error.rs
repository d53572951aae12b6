//! A mistake in a filter, which can point at itself.

use hiptape_formats::text::printable;
use std::fmt;
use std::ops::Range;
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Debug, PartialEq)]
pub struct FilterError {
    pub(super) text: String,
    /// The bytes of the filter that are wrong.
    pub place: Range<usize>,
    pub message: String,
}

impl fmt::Display for FilterError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [before, wrong] = [0..self.place.start, self.place.clone()].map(|part| printable(&self.text[part]).width());
        let (message, text) = (printable(&self.message), printable(&self.text));
        write!(f, "{message}\n  {text}\n  {}{}", " ".repeat(before), "^".repeat(wrong.max(1)))
    }
}

impl std::error::Error for FilterError {}
