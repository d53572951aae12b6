//! What an instruction reads and writes.

/// Scalar registers by their numbers on gfx11, and places beside them that no instruction can name.
pub const VCC: u8 = 106;
pub const M0: u8 = 125;
pub const EXEC: u8 = 126;
pub const SCC: u8 = 200;
/// One always holds zero, and the other takes what is dropped.
pub const ZERO: u8 = 202;
pub const SINK: u8 = 204;

/// The row of a0.
pub const ACCUMULATORS: u16 = 256;
/// Rows from here on are not registers. Each source has two, for a copy that had to be broadcast or modified.
pub const STAGING: u16 = 544;
/// Where a result is put before it is merged, and where one waits while another instruction reads the old value.
pub const STAGED_RESULT: u16 = STAGING + 8;
pub const PARKED: u16 = STAGING + 12;

/// An operand's type, which decides its width and what its constants and modifiers mean.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    #[default]
    None,
    B16,
    F16,
    B32,
    F32,
    PackedF16,
    U64,
    I64,
    F64,
    /// One bit for each lane, or SCC in a scalar instruction.
    Mask,
    /// The lane's own number.
    Lane,
    Dwords(u8),
}

impl Kind {
    #[inline(always)]
    pub const fn dwords(self) -> u8 {
        match self {
            Self::None | Self::Lane => 0,
            Self::U64 | Self::I64 | Self::F64 => 2,
            Self::Dwords(count) => count,
            _ => 1,
        }
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::B16 | Self::F16)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64 | Self::PackedF16)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Location {
    /// Reads as zero, and drops what is written.
    #[default]
    None,
    Scalar(u8),
    /// By its row.
    Vector(u16),
    Constant(u64),
}

/// Some of a register's bits, as an operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub shift: u8,
    pub width: u8,
    pub rest: Rest,
}

/// What becomes of the other bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rest {
    Zero,
    Sign,
    Kept,
}

impl Part {
    pub fn half(is_high: bool) -> Self {
        Self { shift: 16 * u8::from(is_high), width: 16, rest: Rest::Kept }
    }
}

/// What happens to a source's top dword after its part is taken, in the order of the fields.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Modifiers {
    pub low_from_high: bool,
    pub high_from_low: bool,
    pub clear: u32,
    pub flip: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Operand {
    pub place: Location,
    pub kind: Kind,
    /// As its kind says, but a mask of 64 lanes has two.
    pub dwords: u8,
    /// Not written out in assembly.
    pub is_implicit: bool,
    pub part: Option<Part>,
    pub modifiers: Modifiers,
}

impl Operand {
    pub fn new(place: Location, kind: Kind) -> Self {
        let place = if kind.dwords() == 0 { Location::None } else { place };
        Self { place, kind, dwords: kind.dwords(), ..Self::default() }
    }

    pub fn implicit(self) -> Self {
        Self { is_implicit: true, ..self }
    }

    /// The register that is `distance` further on, if there is one.
    pub fn moved(self, distance: u32) -> Option<Self> {
        let place = match (self.place, u64::from(self.register()) + u64::from(distance)) {
            (Location::Scalar(_), index @ ..128) => Location::Scalar(index as u8),
            (Location::Vector(_), index @ ..512) => Location::Vector(index as u16),
            (place, _) if distance == 0 => place,
            _ => return None,
        };
        Some(Self { place, ..self })
    }

    /// The number of the first register.
    #[inline(always)]
    pub fn register(&self) -> u16 {
        match self.place {
            Location::Scalar(index) => index.into(),
            Location::Vector(row) => row,
            _ => 0,
        }
    }

    /// Each of its registers.
    pub fn registers(&self) -> impl Iterator<Item = Location> + use<> {
        let place = self.place;
        (0..self.dwords).filter_map(move |dword| match place {
            Location::Scalar(first) => Some(Location::Scalar(first + dword)),
            Location::Vector(first) => Some(Location::Vector(first + u16::from(dword))),
            _ => None,
        })
    }
}

/// A value that is the same in every lane, in a form that is read and written without a branch.
#[derive(Clone, Copy)]
pub struct Uniform {
    pub constant: u64,
    pub registers: [u8; 2],
}

impl Uniform {
    #[inline(always)]
    pub fn source(operand: &Operand) -> Self {
        let constant = if let Location::Constant(value) = operand.place { value } else { 0 };
        Self { constant, registers: Self::registers(operand, ZERO) }
    }

    #[inline(always)]
    pub fn target(operand: &Operand) -> [u8; 2] {
        Self::registers(operand, SINK)
    }

    #[inline(always)]
    fn registers(operand: &Operand, absent: u8) -> [u8; 2] {
        let Location::Scalar(first) = operand.place else { return [absent; 2] };
        [first, if operand.dwords > 1 { first + 1 } else { absent }]
    }
}

impl std::fmt::Display for Operand {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (file, first) = match (self.place, self.dwords) {
            (Location::None, _) => return f.write_str("off"),
            (Location::Constant(value), _) => return write!(f, "{value:#x}"),
            (Location::Scalar(VCC), _) => return f.write_str("vcc"),
            (Location::Scalar(EXEC), _) => return f.write_str("exec"),
            (Location::Scalar(M0), _) => return f.write_str("m0"),
            (Location::Scalar(index), _) => ('s', index.into()),
            (Location::Vector(row @ ..ACCUMULATORS), _) => ('v', row),
            (Location::Vector(row), _) => ('a', row - ACCUMULATORS),
        };
        match self.dwords {
            ..=1 => write!(f, "{file}{first}"),
            count => write!(f, "{file}[{first}:{}]", first + u16::from(count) - 1),
        }
    }
}
