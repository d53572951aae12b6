//! Has the runtime put an allocation at a chosen address, by choosing where its `mmap` reserves the addresses. The
//! memory is then the runtime's own in every way. This rests on how ROCr pads a reservation, so it may miss.

use hiptape_formats::bytes::PAGE;
use std::cell::RefCell;
use std::ops::Range;

#[derive(Clone, Debug)]
pub struct Aim {
    /// Where the allocation should lie.
    pub pages: Range<u64>,
    /// Placeholders of ours around those pages, which the reservation may replace.
    pub room: Range<u64>,
    /// The part of them that it did replace.
    pub used: Option<Range<u64>>,
}

thread_local! {
    /// Set while the thread is in a call that allocates for the program.
    static AIM: RefCell<Option<Option<Aim>>> = const { RefCell::new(None) };
}

/// Makes a call that allocates for the program.
pub fn steered<T>(aim: &mut Option<Aim>, call: impl FnOnce() -> T) -> T {
    AIM.set(Some(aim.take()));
    let result = call();
    *aim = AIM.take().flatten();
    result
}

pub(super) fn is_for_program() -> bool {
    AIM.try_with(|aim| aim.borrow().is_some()).unwrap_or(false)
}

impl Aim {
    /// Where a reservation must start, if it can be the one for these pages. ROCr reserves the size, a guard page on
    /// each side and room to align, and takes the first aligned address behind the guard.
    fn start_of(&self, len: u64, is_accessible: bool) -> Option<u64> {
        let size = self.pages.end - self.pages.start;
        let padding = len.next_multiple_of(PAGE).checked_sub(size).filter(|&padding| padding <= size + 2 * PAGE)?;
        (padding > 0 || !is_accessible).then_some(())?;
        let guard = if padding >= 2 * PAGE { PAGE } else { 0 };
        let start = self.pages.start.checked_sub(guard)?.min(self.room.end.checked_sub(size + padding)?);
        (start >= self.room.start).then_some(start)
    }
}

pub(super) unsafe extern "C" fn mmap(hint: u64, len: u64, protection: i32, flags: i32, fd: i32, offset: i64) -> u64 {
    let choose = |aim: &RefCell<Option<Option<Aim>>>| {
        let mut aim = aim.borrow_mut();
        let aim = aim.as_mut()?.as_mut().filter(|aim| aim.used.is_none())?;
        (hint == 0 && flags & libc::MAP_ANONYMOUS != 0).then_some(())?;
        let start = aim.start_of(len, protection != libc::PROT_NONE)?;
        aim.used = Some(start..start + len.next_multiple_of(PAGE));
        Some((start, flags | libc::MAP_FIXED))
    };
    let (start, flags) = AIM.try_with(choose).ok().flatten().unwrap_or((hint, flags));
    // SAFETY: it is the caller's own call, or one that replaces only our placeholders.
    unsafe { libc::mmap(start as _, len as usize, protection, flags, fd, offset) as u64 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: u64 = 2 << 20;

    #[test]
    fn a_padded_reservation_aligns_to_the_aim_whatever_room_there_is_behind_it() {
        let (target, len) = (8 * BLOCK, 2 * BLOCK + PAGE);
        for behind in [PAGE, 3 * PAGE, BLOCK, 2 * BLOCK] {
            let aim = Aim { pages: target..target + BLOCK, room: BLOCK..target + BLOCK + behind, used: None };
            let start = aim.start_of(len, false).unwrap();
            assert_eq!((start + PAGE).next_multiple_of(BLOCK), target);
            assert!(start + len <= aim.room.end);
        }
    }

    #[test]
    fn a_reservation_for_something_else_or_without_room_is_left_alone() {
        let aim = Aim { pages: BLOCK..BLOCK + PAGE, room: BLOCK..BLOCK + 2 * PAGE, used: None };
        assert_eq!([PAGE, 3 * PAGE, BLOCK].map(|len| aim.start_of(len, true)), [None; 3]);
    }
}
