//! Formats a kernel's printf. The format and each `%s` are strings that are padded to 8 bytes, and the rest are words.

use hiptape_formats::bytes::{until_nul, word};
use std::ffi::CString;

/// Of a width or a precision.
const MAX_WIDTH: i64 = 1024;

struct Message<'a>(&'a [u8]);

impl<'a> Message<'a> {
    fn word(&mut self) -> Option<u64> {
        self.0.split_off(..8).map(word)
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let text = until_nul(self.0);
        self.0.split_off(..(text.len() + 1).next_multiple_of(8)).map(|_| text)
    }
}

fn take_while<'a>(format: &mut &'a [u8], allowed: &[u8]) -> &'a [u8] {
    let len = format.iter().take_while(|byte| allowed.contains(byte)).count();
    format.split_off(..len).unwrap_or_default()
}

/// `None` if the message has no word left for a `*`.
fn number(format: &mut &[u8], message: &mut Message) -> Option<i64> {
    let number = match take_while(format, b"*").is_empty() {
        true => String::from_utf8_lossy(take_while(format, b"0123456789")).parse().unwrap_or(0),
        false => (message.word()? as i32).into(),
    };
    Some(number.clamp(-MAX_WIDTH, MAX_WIDTH))
}

/// What follows a `%`. The C library gets only a specification that is built here, so never a `%n`.
fn convert(format: &mut &[u8], message: &mut Message) -> Option<Vec<u8>> {
    let (flags, width) = (take_while(format, b"-+ #0"), number(format, message)?);
    let precision = if take_while(format, b".").is_empty() { -1 } else { number(format, message)? };
    let (length, conversion) = (take_while(format, b"hlzjtL"), *format.split_off_first()?);
    let length: &[u8] = match length {
        _ if !b"diouxX".contains(&conversion) => b"",
        b"" | b"h" | b"hh" => length,
        _ => b"ll",
    };
    let specification = CString::new([b"%", flags, b"*.*", length, &[conversion]].concat()).ok()?;
    let text = if conversion == b's' { CString::new(message.text()?).ok()? } else { CString::default() };
    let mut out = vec![0u8; text.count_bytes() + 4 * MAX_WIDTH as usize];
    macro_rules! print {
        ($value:expr) => {{
            let (value, place) = ($value, out.as_mut_ptr().cast());
            // SAFETY: the specification takes two ints and a value of this kind, and the buffer's size is given.
            unsafe { libc::snprintf(place, out.len(), specification.as_ptr(), width as i32, precision as i32, value) }
        }};
    }
    let len = match conversion {
        b'%' => return Some(vec![b'%']),
        b's' => print!(text.as_ptr()),
        b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'c' | b'p' => print!(message.word()?),
        b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => print!(f64::from_bits(message.word()?)),
        _ => message.word().map(|_| 0)?,
    };
    out.truncate(len.max(0) as usize);
    Some(out)
}

pub fn format(message: &[u8]) -> Vec<u8> {
    let (mut message, mut out) = (Message(message), Vec::new());
    let mut format = message.text().unwrap_or_default();
    while let Some(&byte) = format.split_off_first() {
        match byte {
            b'%' => out.extend(convert(&mut format, &mut message).unwrap_or_default()),
            _ => out.push(byte),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    fn padded(text: &str) -> Vec<u8> {
        let mut bytes = Vec::from(text);
        bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
        bytes
    }

    #[test]
    fn a_message_is_formatted_as_c_does() {
        let numbers = [u64::from(u32::MAX), 1 << 40, 6, 2.5f64.to_bits()].map(u64::to_le_bytes).concat();
        let message = [padded("%d %lx [%*.2f] 100%% %-4s|"), numbers, padded("ab")].concat();
        assert_eq!(format(&message), b"-1 10000000000 [  2.50] 100% ab  |");
    }

    #[test]
    fn a_format_reaches_nothing_but_its_message() {
        let message = [padded("a%nb%s%999999999d%"), 8u64.to_le_bytes().into()].concat();
        assert_eq!(format(&message), b"ab");
    }
}
