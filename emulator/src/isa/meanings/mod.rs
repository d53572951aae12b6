//! What each instruction does, by family. A closure's types are those of the instruction's operands.

mod control;
mod cross_lane;
mod division;
mod float;
mod image;
mod integer;
mod matrix;
mod packed;
mod scalar;
mod transfers;

use super::instruction::Op;
use super::table::Table;
use std::sync::LazyLock;

fn table(is_wide: bool) -> Table {
    let mut table = Table { ops: Default::default(), is_wide };
    let families =
        [scalar::add, control::add, integer::add, float::add, division::add, packed::add, cross_lane::add, image::add];
    families.into_iter().for_each(|add| add(&mut table));
    table
}

/// The names of memory and matrix instructions say all that they do, so those are not in the table.
pub fn named(name: &str) -> Option<&'static Op> {
    static TABLE: LazyLock<Table> = LazyLock::new(|| table(true));
    TABLE.ops.get(name).or_else(|| Some(Box::leak(Box::new(matrix::named(name).or_else(|| transfers::named(name))?))))
}

#[cfg(test)]
mod tests {
    use super::super::instruction::Action;
    use super::super::lane_loop::{Places, Share};
    use super::super::wave::Wave;
    use crate::bits::garbage;

    #[test]
    fn a_cpu_without_vector_instructions_gets_the_same_results() {
        let ([wide, narrow], mut random) = ([true, false].map(super::table), garbage(1));
        let mut wave = Wave::default();
        for (name, op) in &wide.ops {
            let (Action::Lanes { plain: one, .. }, Action::Lanes { plain: other, .. }) =
                (&op.action, &narrow.ops[name].action)
            else {
                continue;
            };
            // Which of two NaNs an operation passes on is the CPU's choice, so there are none.
            let mut next = || random.next().unwrap() as u32 & !0x4000_4000;
            (0..8).for_each(|row| wave.bank_mut(0)[row].fill_with(&mut next));
            let share = Share { lanes: next(), mask: next(), first_lane: 32 };
            let [wide, narrow] = [one, other].map(|function| {
                let bank = wave.bank_mut(0);
                (bank[8], bank[9]) = Default::default();
                (function(bank, &Places { sources: [0, 2, 4, 6], result: 8 }, share), bank[8], bank[9])
            });
            assert_eq!(wide, narrow, "{name}");
        }
    }
}
