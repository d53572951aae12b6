//! What a memory instruction moves in each lane.

/// The part of a register that a narrow load or store uses.
#[derive(Clone, Copy, PartialEq)]
pub enum Narrow {
    Whole,
    Low,
    High,
}

/// From the old value and up to two inputs, to the new value.
pub type Update = &'static (dyn Fn([u64; 4]) -> u64 + Send + Sync);

#[derive(Clone, Copy)]
pub enum Transfer {
    Load {
        bytes: u32,
        is_signed: bool,
        part: Narrow,
    },
    Store {
        bytes: u32,
        part: Narrow,
    },
    /// With `commutes`, many of them leave the same value in any order.
    Atomic {
        bytes: u32,
        inputs: u32,
        update: Update,
        commutes: bool,
    },
}

impl Transfer {
    pub const LOAD_DWORD: Self = Self::Load { bytes: 4, is_signed: false, part: Narrow::Whole };
    pub const STORE_DWORD: Self = Self::Store { bytes: 4, part: Narrow::Whole };

    #[inline(always)]
    pub fn bytes(&self) -> u32 {
        let (Self::Load { bytes, .. } | Self::Store { bytes, .. } | Self::Atomic { bytes, .. }) = *self;
        bytes
    }

    #[inline(always)]
    pub fn reads(&self) -> bool {
        !matches!(self, Self::Store { .. })
    }

    #[inline(always)]
    pub fn writes(&self) -> bool {
        !matches!(self, Self::Load { .. })
    }
}
