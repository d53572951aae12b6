//! Moving values between lanes and between registers: lane reads, permutes, swaps and indexed moves.

use crate::bits::{bit, field, ones};
use crate::isa::instruction::{Form, Instruction};
use crate::isa::operand::Kind::{B16, B32};
use crate::isa::shuffle::Shuffle;
use crate::isa::table::Table;
use crate::isa::wave::{LANES, Outcome, Stop, Wave};

pub fn add(t: &mut Table) {
    single_lanes(t);
    permutes(t);
    registers(t);
}

fn single_lanes(t: &mut Table) {
    fn read(wave: &mut Wave, instruction: &Instruction, lane: u64) -> Outcome {
        let lane = lane as usize % wave.shape.lanes();
        wave.set_scalar(&instruction.result, wave.row(lane / LANES, &instruction.sources[0], 0)[lane % LANES].into());
        Ok(())
    }
    t.custom("v_readfirstlane_b32", |wave, i| read(wave, i, wave.exec().trailing_zeros().into()))
        .operands(B32, &[B32])
        .form(Form::ScalarResult)
        .moves();
    t.custom("v_readlane_b32", |wave, i| read(wave, i, wave.scalar(&i.sources[1])))
        .operands(B32, &[B32, B32])
        .form(Form::ScalarResult)
        .moves();
    t.custom("v_writelane_b32", |wave, instruction| {
        let [value, lane] = [0, 1].map(|index| wave.scalar(&instruction.sources[index]));
        let lane = lane as usize % wave.shape.lanes();
        wave.bank_mut(lane / LANES)[instruction.result.register()][lane % LANES] = value as u32;
        Ok(())
    })
    .operands(B32, &[B32, B32])
    .moves();
}

fn shuffle(wave: &mut Wave, instruction: &Instruction, source: usize, shuffle: Shuffle) -> Outcome {
    let mut column = wave.column(&instruction.sources[source]);
    let enabled = shuffle.apply(&mut column, wave.shape.lanes(), wave.exec());
    wave.set_column(instruction.result.register(), enabled, &column);
    Ok(())
}

/// For each lane, the one that the LDS crossbar takes its byte address to mean. On gfx11 that is in the same half.
fn addressed_lanes(wave: &Wave, instruction: &Instruction) -> impl Fn(u32) -> u32 + use<> {
    let (addresses, offset) = (wave.column(&instruction.sources[0]), instruction.immediate);
    let reach = if wave.shape.is_cdna { 63 } else { 31 };
    move |lane| lane & !reach | (addresses.as_flattened()[lane as usize].wrapping_add_signed(offset) / 4) & reach
}

/// Among 32 lanes.
fn swizzled(lane: u32, pattern: u32) -> u32 {
    let mask = field(pattern, 0, 5);
    match pattern {
        0..0x8000 => (lane & mask | field(pattern, 5, 5)) ^ field(pattern, 10, 5),
        0x8000..0xc000 => lane & !3 | field(pattern, 2 * (lane & 3), 2),
        0xc000..0xe000 => {
            let amount = field(pattern, 5, 5);
            lane & mask | if bit(pattern, 10) { lane.wrapping_sub(amount) } else { lane + amount } & !mask
        }
        _ => lane.reverse_bits() >> 27 >> mask.count_ones() | lane & mask,
    }
}

fn permutes(t: &mut Table) {
    for (name, other_row) in [("v_permlane16_b32", 0), ("v_permlanex16_b32", 16)] {
        t.custom(name, move |wave, instruction| {
            let selectors = [1, 2].map(|index| wave.scalar(&instruction.sources[index]) as u32);
            let from = |lane: u32| lane & 48 ^ other_row | field(selectors[lane as usize / 8 % 2], 4 * (lane & 7), 4);
            let [reads_inactive, zero_fills] = [0, 1].map(|index| bit(instruction.options, index));
            shuffle(wave, instruction, 0, Shuffle::everywhere(reads_inactive, zero_fills, from))
        })
        .operands(B32, &[B32, B32, B32])
        .form(Form::Permute)
        .moves();
    }
    t.custom("v_permlane64_b32", |wave, instruction| match wave.shape.halves {
        1 => Ok(()),
        _ => shuffle(wave, instruction, 0, Shuffle::everywhere(true, true, |lane| lane ^ 32)),
    })
    .operands(B32, &[B32])
    .moves();
    t.custom("ds_swizzle_b32", |wave, instruction| {
        let from = |lane: u32| lane & 32 | (swizzled(lane % 32, instruction.immediate as u32) % 32);
        shuffle(wave, instruction, 0, Shuffle::everywhere(false, true, from))
    })
    .operands(B32, &[B32])
    .moves();
    t.custom("ds_bpermute_b32", |wave, i| {
        shuffle(wave, i, 1, Shuffle::everywhere(false, true, addressed_lanes(wave, i)))
    })
    .operands(B32, &[B32, B32])
    .moves();
    t.custom("ds_permute_b32", |wave, instruction| {
        let (to, values) = (addressed_lanes(wave, instruction), wave.column(&instruction.sources[1]));
        let mut column = [[0; LANES]; 2];
        ones(wave.exec())
            .for_each(|lane| column.as_flattened_mut()[to(lane as u32) as usize] = values.as_flattened()[lane]);
        wave.set_column(instruction.result.register(), wave.exec(), &column);
        Ok(())
    })
    .operands(B32, &[B32, B32])
    .moves();
}

fn registers(t: &mut Table) {
    for (name, kind, bits) in [("v_swap_b32", B32, u32::MAX), ("v_swap_b16", B16, 0xffff)] {
        t.custom(name, move |wave, instruction| {
            let places = [&instruction.result, &instruction.sources[0]];
            let shifts = places.map(|place| place.part.map_or(0, |part| part.shift));
            for half in wave.halves() {
                let (rows, lanes) = (places.map(|place| wave.row(half, place, 0)), wave.exec_of(half));
                for (to, from) in [(0, 1), (1, 0)] {
                    let moved = rows[from].map(|value| value >> shifts[from] << shifts[to]);
                    wave.bank_mut(half).merge(places[to].register(), lanes, bits << shifts[to], &moved);
                }
            }
            Ok(())
        })
        .operands(kind, &[kind])
        .moves();
    }
    // M0 is added to the number of the source, of the destination, or of both.
    for (name, [from, to]) in [("v_movreld_b32", [0, 1]), ("v_movrels_b32", [1, 0]), ("v_movrelsd_b32", [1, 1])] {
        t.custom(name, move |wave, instruction| {
            let places = instruction.sources[0].moved(from * wave.m0()).zip(instruction.result.moved(to * wave.m0()));
            let (source, result) = places.ok_or(Stop::Unmodelled)?;
            wave.set_column(result.register(), wave.exec(), &wave.column(&source));
            Ok(())
        })
        .operands(B32, &[B32])
        .moves();
    }
}
