//! Reads the file, the name and the lines of a CPython code object. None of them ever changes.

use hiptape_formats::trace::StackFrame;

/// A program can name its code with any string.
const MAX_TEXT: usize = 4096;
/// In a string, or in bytes.
const LENGTH: u64 = 16;
const CONTENTS: u64 = 32;

/// Offsets in a code object.
#[derive(Clone, Copy)]
pub struct Layout {
    /// From 3.11 on, the instructions follow.
    pub size: u64,
    pub first_line: u64,
    pub file: u64,
    pub name: u64,
    pub table: u64,
    /// Where the characters of an ASCII string start.
    pub ascii: u64,
    pub lines: LineTable,
}

#[derive(Clone, Copy)]
pub enum LineTable {
    /// 3.9: pairs of a step in bytes, and the step in lines that applies from there on.
    Steps,
    /// 3.10: pairs of a length in bytes, and the step in lines that applies to them.
    Ranges,
    /// Later: entries of varying length, of which only the first byte has its high bit set.
    Locations { first_traceable: u64 },
}

/// # Safety
/// `address` must be that of a `T`.
#[inline(always)]
pub unsafe fn read<T: Copy>(address: u64) -> T {
    // SAFETY: the caller vouches for it.
    unsafe { (address as *const T).read_volatile() }
}

impl Layout {
    /// `at` is the frame's instruction, in the version's own unit. `None` if the function has not begun.
    ///
    /// # Safety
    /// `code` must be a live code object.
    pub unsafe fn describe(&self, code: u64, at: i32) -> Option<StackFrame> {
        // SAFETY: it holds references to its strings and its table.
        unsafe {
            let table = read::<u64>(code + self.table);
            let table = std::slice::from_raw_parts((table + CONTENTS) as *const u8, read(table + LENGTH));
            let step = match self.lines {
                LineTable::Steps => Some(by_steps(table, at)),
                LineTable::Ranges => by_ranges(table, at),
                LineTable::Locations { first_traceable } if at / 2 < read(code + first_traceable) => return None,
                LineTable::Locations { .. } => by_locations(table, at / 2),
            };
            let line = step.and_then(|step| u32::try_from(i64::from(read::<i32>(code + self.first_line)) + step).ok());
            let [file, function] = [self.file, self.name].map(|offset| self.text(read(code + offset)));
            Some(StackFrame::of_python(file, function, line.filter(|&line| line > 0)))
        }
    }

    unsafe fn text(&self, string: u64) -> String {
        const STATE: u64 = 32;
        // SAFETY: a string's state says how wide its characters are, and where they lie.
        unsafe {
            let state = read::<u8>(string + STATE);
            let (width, is_compact, is_ascii) = (u64::from(state >> 2 & 7), state & 32 != 0, state & 64 != 0);
            // Before 3.12, the longer header has a third word more.
            let after_header = string + self.ascii + if self.ascii == 48 { 24 } else { 16 };
            let start = match (is_compact, is_ascii) {
                (true, true) => string + self.ascii,
                (true, false) => after_header,
                (false, _) => read(after_header),
            };
            let character = |index: usize| match (width, start + width * index as u64) {
                (1, at) => char::from_u32(read::<u8>(at).into()),
                (2, at) => char::from_u32(read::<u16>(at).into()),
                (4, at) => char::from_u32(read(at)),
                _ => None,
            };
            let indices = 0..read::<usize>(string + LENGTH).min(MAX_TEXT);
            indices.map(|index| character(index).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        }
    }
}

// Each of these gives how many lines an instruction lies below the code's first, if it has a line.

fn by_steps(table: &[u8], byte: i32) -> i64 {
    let mut start = 0;
    let passed = table.as_chunks().0.iter().take_while(|[bytes, _]| {
        start += i64::from(*bytes);
        start <= byte.into()
    });
    passed.map(|&[_, lines]| i64::from(lines as i8)).sum()
}

fn by_ranges(table: &[u8], instruction: i32) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let step = Some(lines as i8).filter(|&step| step != i8::MIN);
        end += i64::from(bytes);
        line += i64::from(step.unwrap_or(0));
        if end > 2 * i64::from(instruction) {
            return step.and(Some(line));
        }
    }
    None
}

fn by_locations(table: &[u8], instruction: i32) -> Option<i64> {
    const NO_LINE: u8 = 15;
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (kind, rest) = (entry[0] >> 3 & 15, &entry[1..]);
        end += i64::from(entry[0] & 7) + 1;
        line += match kind {
            10..=12 => i64::from(kind - 10),
            13 | 14 => {
                // Six bits to a byte, the low ones first, and the sign below them.
                let last = rest.iter().take(6).position(|byte| byte & 0x40 == 0)?;
                let number = rest[..=last].iter().rfold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
                if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
            }
            _ => 0,
        };
        if end > instruction.into() {
            return (kind != NO_LINE).then_some(line);
        }
    }
    None
}
