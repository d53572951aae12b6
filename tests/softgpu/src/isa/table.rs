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
