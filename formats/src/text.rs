//! Text from a trace, made fit to show.

use std::borrow::Cow;

const MAX_DEMANGLED: usize = 64 << 10;

/// Escapes what a terminal would obey instead of print: control characters and changes of writing direction.
pub fn printable(text: &str) -> Cow<'_, str> {
    let obeyed = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    // With no early exit, this compares many bytes at a time.
    let is_plain = text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(obeyed) {
        return text.into();
    }
    text.chars().map(|c| if obeyed(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A C++ name with its parameter types; any other name as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    // Without the prefix, a C name such as `f` would be read as the type `float`.
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    let mut text = Bounded(String::new());
    let is_whole = symbol.is_some_and(|symbol| symbol.structured_demangle(&mut text, &Default::default()).is_ok());
    if is_whole { text.0.into() } else { name.into() }
}

/// A mangled name can refer to its own parts, and so double with every few bytes.
struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, part: &str) -> std::fmt::Result {
        self.0 += part;
        if self.0.len() <= MAX_DEMANGLED { Ok(()) } else { Err(std::fmt::Error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}é");
    }

    #[test]
    fn a_name_that_would_explode_stays_mangled() {
        let doublings = ('0'..='9').chain('A'..='V').map(|part| format!("S_IS{part}_S{part}_E"));
        let name = "_Z1f1AIiiE".to_owned() + &doublings.collect::<String>();
        assert_eq!(demangle(&name), name);
        assert!(demangle(&name[..30]).starts_with("f(A<int, int>, "));
    }

    #[test]
    fn only_cpp_names_are_demangled() {
        assert_eq!(demangle("_Z5scalePfi"), "scale(float*, int)");
        assert_eq!(demangle("f"), "f");
    }
}
