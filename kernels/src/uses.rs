//! What a kernel does with each of its pointers.

use hiptape_formats::bytes::word;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deed {
    Writes,
    /// With an atomic, or a store that other kernels are meant to see at once.
    Updates,
    Reads,
    /// With a load that is meant to see those.
    Polls,
}

impl Deed {
    pub const ALL: [Self; 4] = [Self::Writes, Self::Updates, Self::Reads, Self::Polls];

    pub fn is_write(self) -> bool {
        matches!(self, Self::Writes | Self::Updates)
    }

    /// Kernels that run at once do this to the same bytes on purpose.
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::Updates | Self::Polls)
    }
}

/// What can take the first thread's first access away from its pointer: a bit for each dword of the arguments, and the
/// three named ones. Thread and workgroup ids are 0 there, and so is whatever they multiply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shift(u64);

/// Where one launch's accesses through a pointer begin. Launches of one kernel with equal numbers begin at the same place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    AtPointer,
    /// The code was not read, so it is only likely that they begin at the pointer.
    Presumed(u64),
    /// By arguments or by a constant.
    Moved(u64),
    /// It depends on what is in memory.
    Anywhere,
}

impl Shift {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const PRESUMED: Self = Self(1 << 61);
    pub(crate) const CONSTANT: Self = Self(1 << 62);
    pub(crate) const LOADED: Self = Self(1 << 63);
    const ARGUMENT_DWORDS: u32 = 61;

    pub(crate) fn of_argument(offset: u32) -> Self {
        if offset / 4 < Self::ARGUMENT_DWORDS { Self(1 << (offset / 4)) } else { Self::LOADED }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The one that is likelier to be nothing, as their product is if either is.
    pub(crate) fn least(self, other: Self) -> Self {
        std::cmp::min_by_key(self, other, |it| (it.0 >> Self::ARGUMENT_DWORDS, it.0.count_ones(), it.0))
    }

    fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// For a launch with these arguments.
    pub fn start(self, args: &[u8]) -> Start {
        let dwords = args.chunks(4).zip(0..Self::ARGUMENT_DWORDS).filter(|(_, index)| self.0 >> index & 1 == 1);
        let terms = dwords.map(|(bytes, index)| (index, word(bytes))).filter(|(_, value)| *value != 0);
        match terms.fold(0, |digest, term| FxBuildHasher.hash_one((digest, term)) | 1) {
            digest if self.has(Self::PRESUMED) => Start::Presumed(digest),
            _ if self.has(Self::LOADED) => Start::Anywhere,
            0 if !self.has(Self::CONSTANT) => Start::AtPointer,
            digest => Start::Moved(digest),
        }
    }
}

/// Of one pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Use {
    /// By [`Deed`], if an instruction does that through this pointer and no other. It need not run in every launch.
    deeds: [Option<Shift>; 4],
    /// Each is false only where that is certain. A kernel that leaves the pointer in memory may do both.
    pub may_read: bool,
    pub may_write: bool,
}

impl Use {
    pub const UNKNOWN: Self = Self { deeds: [None; _], may_read: true, may_write: true };
    pub(crate) const UNUSED: Self = Self { deeds: [None; _], may_read: false, may_write: false };

    /// Writes come first.
    pub fn deeds(self) -> impl Iterator<Item = (Deed, Shift)> + Clone {
        Deed::ALL.into_iter().zip(self.deeds).filter_map(|(deed, shift)| Some((deed, shift?)))
    }

    pub fn does(&self, deed: Deed) -> bool {
        self.deeds[deed as usize].is_some()
    }

    pub(crate) fn add(&mut self, deed: Deed, shift: Shift) {
        let known = &mut self.deeds[deed as usize];
        *known = Some(known.map_or(shift, |known| known.least(shift)));
    }
}

/// Of one kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Uses {
    /// By their offsets among the arguments, in order.
    pub(crate) pointers: Vec<(u32, Use)>,
    /// All of its code could be followed.
    pub is_complete: bool,
}

impl Uses {
    pub(crate) fn unknown(pointers: &[u32]) -> Self {
        Self { pointers: pointers.iter().map(|&offset| (offset, Use::UNKNOWN)).collect(), is_complete: false }
    }

    pub fn at(&self, offset: u32) -> Use {
        let found = self.pointers.binary_search_by_key(&offset, |(own, _)| *own);
        found.map_or(Use::UNKNOWN, |index| self.pointers[index].1)
    }

    /// Whether it watches a word that only something else can change, and so may wait for that.
    pub fn may_wait_for_flag(&self) -> bool {
        self.pointers.iter().any(|(_, it)| it.does(Deed::Polls) && !it.does(Deed::Updates))
    }
}
