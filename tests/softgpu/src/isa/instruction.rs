//! A decoded instruction.

use super::cross_lane::Shuffle;
use super::table::Op;
use super::wave::Stop;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Sop1,
    Sop2,
    Sopc,
    Sopk,
    Sopp,
    Smem,
    /// VOPC, VOP2, VOP1 and VOP3, by their opcodes in VOP3.
    Vector,
    Vop3p,
    Ds,
    Flat,
    Global,
    Scratch,
    Buffer,
    Image,
}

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
    #[inline]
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
    Vector(u8),
    Constant(u64),
    Scc,
}

#[derive(Clone, Copy, Default)]
pub struct Operand {
    pub place: Location,
    pub kind: Kind,
    /// Not written out in assembly.
    pub implicit: bool,
    pub modifiers: Modifiers,
}

impl Operand {
    pub fn new(place: Location, kind: Kind) -> Self {
        if kind.dwords() == 0 { Self { kind, ..Self::default() } } else { Self { place, kind, ..Self::default() } }
    }

    pub fn implicit(self) -> Self {
        Self { implicit: true, ..self }
    }

    /// The register that is `distance` further on.
    pub fn moved(self, distance: u32) -> Result<Self, Stop> {
        let place = match (self.place, u8::try_from(self.register() + distance as usize)) {
            (Location::Scalar(_), Ok(index @ ..128)) => Location::Scalar(index),
            (Location::Vector(_), Ok(index)) => Location::Vector(index),
            (place, _) if distance == 0 => place,
            _ => return Err(Stop::Unmodelled),
        };
        Ok(Self { place, ..self })
    }

    /// The number of the first register.
    #[inline]
    pub fn register(&self) -> usize {
        match self.place {
            Location::Scalar(index) | Location::Vector(index) => index.into(),
            _ => 0,
        }
    }
}

/// What happens to a source's top dword, in the order of the fields.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Modifiers {
    /// On a 16-bit result, this means that it goes to the high half.
    pub low_from_high: bool,
    pub high_from_low: bool,
    pub clear: u32,
    pub flip: u32,
}

pub struct Instruction {
    pub op: &'static Op,
    pub format: Format,
    pub words: u8,
    pub result: Operand,
    /// Where a comparison or carry goes.
    pub flag: Operand,
    /// For memory: the address, the data, then a base or more data, and a scalar offset.
    pub sources: [Operand; 4],
    /// An immediate: an offset, or a control instruction's argument.
    pub immediate: i32,
    pub clamp: bool,
    /// The result is multiplied by 1, 2, 4 or 0.5.
    pub output_modifier: u8,
    /// Bits that only one family reads.
    pub options: u32,
    /// DPP: the lanes that the first source is taken from.
    pub shuffle: Option<Box<Shuffle>>,
    /// The other half of a dual-issue instruction.
    pub partner: Option<Box<Instruction>>,
}

impl Instruction {
    pub fn new(op: &'static Op, format: Format) -> Self {
        Self {
            op,
            format,
            words: 0,
            result: Operand::default(),
            flag: Operand::default(),
            sources: Default::default(),
            immediate: 0,
            clamp: false,
            output_modifier: 0,
            options: 0,
            shuffle: None,
            partner: None,
        }
    }
}
