//! The table of opcodes, and the means to fill it.

use super::instruction::{Format, Instruction, Kind};
use super::lanes::{self, LaneFunction};
use super::transfer::Transfer;
use super::value::{Meaning, Output};
use super::wave::{Step, Wave};
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::LazyLock;

/// Where the short vector formats start among VOP3's opcodes.
pub const VOP2: u32 = 256;
pub const VOP1: u32 = 384;

type CustomAction = Box<dyn Fn(&mut Wave, &Instruction) -> Step + Send + Sync>;

pub enum Action {
    Nothing,
    Scalar(Box<dyn Fn([u64; 4]) -> (u64, bool) + Send + Sync>),
    /// `clamped` is what the clamp bit makes of an integer operation.
    Lanes {
        plain: LaneFunction,
        clamped: Option<LaneFunction>,
    },
    Memory(Transfer),
    Custom(CustomAction),
}

/// How an opcode's operands depart from its format's rule.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Plain,
    /// The last source is the result's old value.
    Accumulate,
    /// This source is a literal.
    Literal(usize),
    /// The flag goes to EXEC.
    SetExec,
    /// A vector instruction with a scalar result.
    ScalarResult,
    /// The op_sel bits are options.
    Permute,
    /// Each source is f32 or f16, as op_sel_hi says. A 16-bit result goes to the given half.
    Mixed {
        high: bool,
    },
    /// The neg bits say which sources are signed, and reach the meaning as its last source.
    Signs,
    /// A DS access to two addresses, whose offsets count in this many elements.
    TwoAddresses(u32),
    /// A DS atomic that gives the old value.
    Returning,
    /// What an image instruction has besides coordinates.
    Image {
        gradient_bits: usize,
        level: bool,
    },
}

pub struct Op {
    pub name: String,
    pub sources: [Kind; 4],
    pub result: Kind,
    pub sets_flag: bool,
    pub form: Form,
    pub action: Action,
}

impl Op {
    pub fn form(&mut self, form: Form) -> &mut Self {
        self.form = form;
        self
    }

    pub fn operands(&mut self, result: Kind, sources: &[Kind]) -> &mut Self {
        self.result = result;
        self.sources[..sources.len()].copy_from_slice(sources);
        self
    }

    pub fn clamped<I>(&mut self, meaning: impl Meaning<I>) {
        let Action::Lanes { clamped, .. } = &mut self.action else { panic!("{} cannot clamp", self.name) };
        *clamped = Some(lanes::in_every_lane(meaning));
    }
}

#[derive(Default)]
pub struct Table(HashMap<(Format, u32), Op>);

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    use super::*;
    let mut table = Table::default();
    let families = [
        scalar::add,
        control::add,
        integer::add,
        float::add,
        division::add,
        packed::add,
        cross_lane::add,
        transfer::add,
        image::add,
    ];
    families.into_iter().for_each(|add| add(&mut table));
    table
});

pub fn find(format: Format, opcode: u32) -> Option<&'static Op> {
    TABLE.0.get(&(format, opcode))
}

impl Table {
    /// `name` lacks the format's prefix.
    #[inline(never)]
    pub fn add(&mut self, format: Format, opcode: u32, name: &dyn Display, action: Action) -> &mut Op {
        let prefix = match format {
            Format::Vector | Format::Vop3p => "v",
            Format::Ds => "ds",
            Format::Flat => "flat",
            Format::Global => "global",
            Format::Scratch => "scratch",
            Format::Buffer => "buffer",
            Format::Image => "image",
            _ => "s",
        };
        let name = format!("{prefix}_{name}");
        assert!(!self.0.contains_key(&(format, opcode)), "{name} has another's opcode");
        let op =
            Op { name, sources: Default::default(), result: Kind::None, sets_flag: false, form: Form::Plain, action };
        self.0.entry((format, opcode)).or_insert(op)
    }

    fn typed<I, M: Meaning<I>>(&mut self, format: Format, opcode: u32, name: &dyn Display, action: Action) -> &mut Op {
        let op = self.add(format, opcode, name, action);
        (op.sources, op.result, op.sets_flag) = (M::SOURCES, M::Result::RESULT, M::Result::FLAG);
        op
    }

    /// A `bool` among the meaning's sources or results is SCC.
    pub fn scalar<I, M: Meaning<I>>(&mut self, format: Format, opcode: u32, name: impl Display, meaning: M) -> &mut Op {
        self.typed::<I, M>(
            format,
            opcode,
            &name,
            Action::Scalar(Box::new(move |sources| meaning.apply(sources).parts())),
        )
    }

    /// A `bool` among the meaning's sources or results is the lane's bit of a mask.
    pub fn vector<I, M: Meaning<I>>(&mut self, opcode: u32, name: impl Display, meaning: M) -> &mut Op {
        self.typed::<I, M>(
            Format::Vector,
            opcode,
            &name,
            Action::Lanes { plain: lanes::in_every_lane(meaning), clamped: None },
        )
    }

    pub fn vop3p<I, M: Meaning<I>>(&mut self, opcode: u32, name: impl Display, meaning: M) -> &mut Op {
        self.typed::<I, M>(
            Format::Vop3p,
            opcode,
            &name,
            Action::Lanes { plain: lanes::in_every_lane(meaning), clamped: None },
        )
    }

    pub fn custom(
        &mut self,
        format: Format,
        opcode: u32,
        name: impl Display,
        action: impl Fn(&mut Wave, &Instruction) -> Step + Send + Sync + 'static,
    ) -> &mut Op {
        self.add(format, opcode, &name, Action::Custom(Box::new(action)))
    }

    /// A vector comparison, in both its forms.
    pub fn comparison<I>(&mut self, opcode: u32, name: impl Display, meaning: impl Meaning<I> + Copy) {
        self.vector(opcode, format!("cmp_{name}"), meaning);
        self.vector(opcode + 128, format!("cmpx_{name}"), meaning).form(Form::SetExec);
    }

    /// An opcode's low bits say which of less, equal, greater and unordered make it true.
    pub fn orderings<T: super::value::Input + PartialOrd>(&mut self, first: u32, suffix: &str, names: &str) {
        for (condition, name) in (0..).zip(names.split(' ')).filter(|&(_, name)| name != "-") {
            let [less, equal, greater, unordered] = [0, 1, 2, 3].map(|index| super::bit(condition, index));
            self.comparison(first + condition, format!("{name}_{suffix}"), move |a: T, b: T| {
                less & (a < b) | equal & (a == b) | greater & (a > b) | unordered & a.partial_cmp(&b).is_none()
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::isa::{cross_check::agrees, decode, decode::NULL, decode_vector::DUAL_DOT_BF16, llvm};

    /// Encodings of an opcode with all other fields zero, or set as some instructions require.
    fn encodings(format: Format, opcode: u32) -> Vec<[u32; 3]> {
        let (base, shift) = match format {
            Format::Vector if opcode == DUAL_DOT_BF16 => return vec![[0xc800_0100 | 13 << 22 | 8 << 17, 0x101, 0]],
            Format::Sop1 => (0xbe80_0000, 8),
            Format::Sop2 => (0x8000_0000, 23),
            Format::Sopc => (0xbf00_0000, 16),
            Format::Sopk => (0xb000_0000, 23),
            Format::Sopp => (0xbf80_0000, 16),
            Format::Smem => (0xf400_0000, 18),
            Format::Vector => (0xd400_0000, 16),
            Format::Vop3p => (0xcc00_4000, 16),
            Format::Ds => (0xd800_0000, 18),
            Format::Flat => (0xdc00_0000, 18),
            Format::Scratch => (0xdc01_0000, 18),
            Format::Global => (0xdc02_0000, 18),
            Format::Buffer => (0xe000_0000, 18),
            Format::Image => (0xf000_0104, 18),
        };
        let mut firsts = [0, 1 << 14, 126].map(|fields| base | opcode << shift | fields).to_vec();
        match (format, opcode) {
            (Format::Vector, VOP2..VOP1) => firsts.extend([0, 0x100].map(|v0| (opcode - VOP2) << 25 | v0)),
            (Format::Sopk, _) => firsts.push(firsts[0] | NULL << 16),
            (Format::Vector, VOP1..512) => firsts.extend([0, 0x100].map(|v0| 0x7e00_0000 | (opcode - VOP1) << 9 | v0)),
            _ => {}
        }
        let seconds = [0, 0x100, 0x7c_0000, 0x1800_0000, 0x1c02_0100];
        firsts.into_iter().flat_map(|first| seconds.map(|second| [first, second, 0])).collect()
    }

    /// Programs use only a part of the table, so this checks the names and operand widths of the rest.
    #[test]
    #[ignore = "needs ROCm"]
    fn llvm_knows_every_opcode_by_the_same_name() {
        let confirmed = |words: &[u32; 3], op: &Op| {
            let ours = decode(words).filter(|ours| std::ptr::eq(ours.op, op));
            ours.is_some_and(|ours| llvm::disassemble(words).is_some_and(|(text, _)| agrees(&ours, &text)))
        };
        let unconfirmed = |&(&(format, opcode), op): &(&(Format, u32), &Op)| {
            !encodings(format, opcode).iter().any(|words| confirmed(words, op))
        };
        let names: Vec<_> = TABLE.0.iter().filter(unconfirmed).map(|(_, op)| &op.name).collect();
        println!("{} opcodes", TABLE.0.len());
        assert!(names.is_empty(), "{names:?}");
    }
}
