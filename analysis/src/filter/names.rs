//! Tells the punctuation of a C++ name from the filter's own.

/// The text with `_` for each byte of a `::`, and of what quotes or a pair of brackets enclose, those included.
/// What is left can separate terms, alternatives and keys.
pub fn masked(text: &str) -> String {
    let (bytes, mut mask) = (text.as_bytes(), text.as_bytes().to_vec());
    let (mut open, mut at) = (Vec::<usize>::new(), 0);
    let mut spans = Vec::new();
    while at < bytes.len() {
        let (start, rest) = (at, &bytes[at..]);
        at += 1;
        let mut enclosed = |len: usize| {
            at = start + len;
            spans.push(start..at);
        };
        match rest {
            [b'"', inner @ ..] => {
                inner.iter().position(|byte| *byte == b'"').into_iter().for_each(|len| enclosed(len + 2))
            }
            [b':', b':', ..] => enclosed(2),
            [b'<' | b'>' | b'=' | b'-', ..] if follows_operator(&bytes[..start]) => {
                enclosed(rest.iter().take_while(|byte| b"<>=-".contains(byte)).count())
            }
            // In a template's arguments, these compare or shift.
            [b'<', ..] if bytes[..start].ends_with(b")") || bytes[..start].ends_with(b")<") => {}
            [b'<' | b'(' | b'[' | b'{', ..] => open.push(start),
            [b'>', bound @ ..] if !is_number(bound) => {
                spans.extend(open.pop_if(|from| bytes[*from] == b'<').map(|from| from..start + 1));
            }
            [closer @ (b')' | b']' | b'}'), ..] => {
                while open.pop_if(|from| bytes[*from] == b'<').is_some() {}
                let is_pair = |from: &mut usize| [b"()", b"[]", b"{}"].contains(&&[bytes[*from], *closer]);
                spans.extend(open.pop_if(is_pair).map(|from| from..start + 1));
            }
            _ => {}
        }
    }
    // An outer span comes after those inside it.
    let mut done = bytes.len();
    for span in spans.into_iter().rev() {
        if span.start < done {
            done = span.start;
            mask[span].fill(b'_');
        }
    }
    String::from_utf8(mask).expect("spans begin and end at ASCII")
}

fn follows_operator(before: &[u8]) -> bool {
    let rest = before.strip_suffix(b"operator");
    rest.is_some_and(|rest| rest.last().is_none_or(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_'))
}

/// No name has a number after its `>`, and `duration>1ms` does.
fn is_number(text: &[u8]) -> bool {
    text.iter().find(|byte| !b" =#.".contains(byte)).is_some_and(u8::is_ascii_digit)
}

/// Whether it has a `*` or a `?`, other than the stars of pointer types, as in `copy<char*>(int**, int (*)(int))`.
pub fn has_wildcard(name: &str) -> bool {
    let mask = masked(name);
    let is_pointer = |at: usize| {
        let before = name[..at].trim_end_matches('*');
        let after = name[at..].trim_start_matches('*');
        let ends_type = before.ends_with(|c: char| c.is_alphanumeric() || "_>)]}:".contains(c));
        let is_declarator = before.ends_with(" (") && after.starts_with([')', ' ']);
        mask.as_bytes()[at] == b'_' && (is_declarator || ends_type && after.starts_with([',', '>', ')', ' ', '&', '(']))
    };
    name.contains('?') || name.match_indices('*').any(|(at, _)| !is_pointer(at))
}
