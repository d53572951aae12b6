//! What only a replay without HIP must know of a call's work, from notes such as `pattern(value, 1)`.

use super::expr::{Expr, Memory};

const LIMIT_STACK_SIZE: u64 = 0;
const ATTRIBUTE_COOPERATIVE: u64 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Grid {
    /// In all, on each axis.
    pub threads: [u64; 3],
    pub workgroup: [u64; 3],
    pub shared_bytes: u64,
    /// As the call gave it, which is what HIP holds against its limits.
    pub asked_workgroup: [u64; 3],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    /// There is one for each launch.
    Grid(Grid),
    /// The pointer that leads to a launch's arguments, where a call has several launches.
    Arguments(u64),
    /// All workgroups run at once, and can wait for each other.
    Cooperates,
    /// Eight bytes that a fill repeats.
    Pattern(u64),
    /// Into a device variable, or into the next launch's arguments.
    Offset(u64),
    /// For each thread of a kernel whose need the compiler could not tell.
    StackSize(u64),
}

type Verb = fn(&[u64]) -> Option<Detail>;

#[derive(Clone, Debug)]
pub struct DetailNote {
    verb: Verb,
    operands: Vec<Expr>,
}

fn grid(numbers: &[u64], counts_threads: bool) -> Option<Detail> {
    let workgroup @ asked_workgroup = [numbers[3], numbers[4], numbers[5]];
    let threads = [0, 1, 2].map(|axis| numbers[axis].saturating_mul(if counts_threads { 1 } else { workgroup[axis] }));
    // HIP makes a workgroup no larger than the grid.
    let workgroup = [0, 1, 2].map(|axis| workgroup[axis].min(threads[axis]));
    Some(Detail::Grid(Grid { threads, workgroup, shared_bytes: numbers[6], asked_workgroup }))
}

fn pattern(value: u64, size: u64) -> Option<Detail> {
    let (bytes, size) = (value.to_le_bytes(), size.clamp(1, 8) as usize);
    Some(Detail::Pattern(u64::from_le_bytes(std::array::from_fn(|at| bytes[at % size]))))
}

impl DetailNote {
    pub(super) fn new(name: &str, operands: &[Expr]) -> Option<Self> {
        let verb: Verb = match (name, operands.len()) {
            ("grid", 7) => |numbers| grid(numbers, false),
            ("grid_of_threads", 7) => |numbers| grid(numbers, true),
            ("arguments", 1) => |numbers| Some(Detail::Arguments(numbers[0])),
            ("cooperates", 0) => |_| Some(Detail::Cooperates),
            ("launch_attribute", 1) => |numbers| (numbers[0] == ATTRIBUTE_COOPERATIVE).then_some(Detail::Cooperates),
            ("pattern", 2) => |numbers| pattern(numbers[0], numbers[1]),
            ("at_offset", 1) => |numbers| Some(Detail::Offset(numbers[0])),
            ("sets_limit", 2) => |numbers| (numbers[0] == LIMIT_STACK_SIZE).then_some(Detail::StackSize(numbers[1])),
            _ => return None,
        };
        Some(Self { verb, operands: operands.into() })
    }

    pub(super) fn eval(&self, scope: &[u8], memory: &dyn Memory) -> Option<Detail> {
        // A fill's value is an `int`, and often -1.
        let number = |operand: &Expr| operand.signed(scope, memory).unwrap_or(0) as u64;
        (self.verb)(&self.operands.iter().map(number).collect::<Vec<_>>())
    }
}
