//! Meanings by the names that gfx11 has for them, and the means to add one.

use super::instruction::{Action, Instruction, Op};
use super::lane_loop::in_every_lane;
use super::value::{Input, Meaning, Output};
use super::wave::{Outcome, Wave};
use crate::bits::bit;
use rustc_hash::FxHashMap;
use std::fmt::Display;

pub struct Table {
    pub ops: FxHashMap<String, Op>,
    /// Whether the CPU's vector instructions are used.
    pub is_wide: bool,
}

impl Table {
    #[inline(never)]
    pub fn add(&mut self, name: &dyn Display, action: Action) -> &mut Op {
        assert!(!self.ops.contains_key(&name.to_string()), "{name} has two meanings");
        self.ops.entry(name.to_string()).or_insert(Op::new(action))
    }

    fn typed<I, M: Meaning<I>>(&mut self, prefix: char, name: &dyn Display, action: Action) -> &mut Op {
        let op = self.add(&format_args!("{prefix}_{name}"), action);
        (op.sources, op.result, op.sets_flag) = (M::SOURCES, M::Result::RESULT, M::Result::FLAG);
        op
    }

    /// A `bool` among the meaning's sources or results is SCC.
    pub fn scalar<I, M: Meaning<I>>(&mut self, name: impl Display, meaning: M) -> &mut Op {
        self.typed::<I, M>('s', &name, Action::Scalar(Box::new(move |a, b, c| meaning.apply([a, b, c, 0]).parts())))
    }

    /// A `bool` among the meaning's sources or results is the lane's bit of a mask.
    pub fn vector<I, M: Meaning<I>>(&mut self, name: impl Display, meaning: M) -> &mut Op {
        self.typed::<I, M>('v', &name, Action::Lanes { plain: in_every_lane(meaning, self.is_wide), clamped: None })
    }

    /// One with another meaning for the clamp bit.
    pub fn clamping<I, M: Meaning<I>>(&mut self, name: impl Display, plain: M, clamped: impl Meaning<I>) -> &mut Op {
        let (plain, clamped) = (in_every_lane(plain, self.is_wide), Some(in_every_lane(clamped, self.is_wide)));
        self.typed::<I, M>('v', &name, Action::Lanes { plain, clamped })
    }

    /// `name` has its prefix.
    pub fn custom(
        &mut self,
        name: impl Display,
        action: impl Fn(&mut Wave, &Instruction) -> Outcome + Send + Sync + 'static,
    ) -> &mut Op {
        self.add(&name, Action::Custom(Box::new(action)))
    }

    /// The bits of a name's place in the list say which of less, equal, greater and unordered make it true.
    pub fn orderings<T: Input + PartialOrd>(&mut self, suffix: &str, names: &str) {
        for (condition, name) in (0..).zip(names.split(' ')) {
            let [less, equal, greater, unordered] = [0, 1, 2, 3].map(|index| bit(condition, index));
            self.vector(format!("cmp_{name}_{suffix}"), move |a: T, b: T| {
                let [is_less, is_equal, is_greater] = [a < b, a == b, a > b];
                less & is_less
                    | equal & is_equal
                    | greater & is_greater
                    | unordered & !(is_less | is_equal | is_greater)
            });
        }
    }
}
