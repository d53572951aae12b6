//! Text from a trace, made fit to show.

use std::borrow::Cow;

/// Escapes what a terminal would obey instead of print: control characters and changes of writing direction.
pub fn printable(text: &str) -> Cow<'_, str> {
    let obeyed = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(obeyed) {
        return text.into();
    }
    text.chars().map(|c| if obeyed(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A C++ name with its parameter types; any other name as it is.
pub fn demangle(name: &str) -> Cow<'_, str> {
    // Without the prefix, a C name such as `f` would be read as the type `float`.
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle().ok()).map_or(name.into(), Cow::Owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}é");
    }

    #[test]
    fn only_cpp_names_are_demangled() {
        assert_eq!(demangle("_Z5scalePfi"), "scale(float*, int)");
        assert_eq!(demangle("f"), "f");
    }
}
