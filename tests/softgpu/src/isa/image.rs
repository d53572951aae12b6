//! Image instructions, and buffer instructions that convert a format.

use super::addressing::{BufferDescriptor, buffer_positions};
use super::decode::{Words, start};
use super::instruction::{Format, Instruction, Kind, Location, Operand};
use super::table::{Form, Table};
use super::wave::{Step, Stop, Wave, lanes_of};
use super::{bit, field};
use crate::texture::{self, Image, Sampler, Texel, TexelFormat};

/// For each dimension code, the axes that are filtered, and whether a layer follows them. The gap is for cubes.
const DIMENSIONS: [Option<(usize, bool)>; 6] =
    [Some((1, false)), Some((2, false)), Some((3, false)), None, Some((1, true)), Some((2, true))];

const DATA: Kind = Kind::Dwords(4);

type Run = fn(&mut Wave, &Instruction) -> Step;

/// An image has one level, so a level of detail or a gradient changes nothing.
pub fn add(t: &mut Table) {
    let (plain, with_level) =
        (Form::Image { gradient_bits: 0, level: false }, Form::Image { gradient_bits: 0, level: true });
    let sampler = Kind::Dwords(4);
    let ops: [(u32, &str, Run, Kind, Form); 10] = [
        (0, "load", load, Kind::None, plain),
        (1, "load_mip", load, Kind::None, with_level),
        (6, "store", store, Kind::None, plain),
        (7, "store_mip", store, Kind::None, with_level),
        (27, "sample", sample, sampler, plain),
        (28, "sample_d", sample, sampler, Form::Image { gradient_bits: 32, level: false }),
        (29, "sample_l", sample, sampler, with_level),
        (31, "sample_lz", sample, sampler, plain),
        (57, "sample_d_g16", sample, sampler, Form::Image { gradient_bits: 16, level: false }),
        (GATHER, "gather4_lz", gather, sampler, plain),
    ];
    for (opcode, name, run, sampler, form) in ops {
        t.custom(Format::Image, opcode, name, run)
            .operands(DATA, &[Kind::None, Kind::None, Kind::Dwords(8), sampler])
            .form(form);
    }
    for count in 1..=4 {
        let (channels, data) = (&"xyzw"[..count], Kind::Dwords(count as u8));
        t.custom(Format::Buffer, count as u32 - 1, format!("load_format_{channels}"), convert_in_buffer)
            .operands(data, &[]);
        t.custom(Format::Buffer, count as u32 + 3, format!("store_format_{channels}"), convert_in_buffer)
            .operands(Kind::None, &[Kind::None, data]);
    }
}

const GATHER: u32 = 50;
/// The option that packs two coordinates into each register.
const HALF_COORDINATES: u32 = 16;

/// The data is the result, also in a store. The options are the first word, and the immediate any further addresses.
pub fn decode(words: &mut Words, word: u32) -> Option<Instruction> {
    let opcode = field(word, 18, 8);
    let mut instruction = start(Format::Image, opcode)?;
    let registers = words.next()?;
    let (has_short_descriptor, has_half_data, reports_misses) =
        (bit(word, 15), bit(word, 17), field(registers, 21, 2) != 0);
    if has_short_descriptor || has_half_data || reports_misses {
        return None;
    }
    (*DIMENSIONS.get(field(word, 2, 3) as usize)?)?;
    let vector = |start, dwords| Operand::new(Location::Vector(field(registers, start, 8) as u8), Kind::Dwords(dwords));
    instruction.result = vector(8, if opcode == GATHER { 4 } else { field(word, 8, 4).count_ones() as u8 });
    instruction.sources[0] = vector(0, 1);
    instruction.sources[2] = words.operand(field(registers, 16, 5) * 4, instruction.op.sources[2])?;
    instruction.sources[3] = words.operand(field(registers, 26, 5) * 4, instruction.op.sources[3])?;
    instruction.options = word;
    instruction.immediate = if bit(word, 0) { words.next()? as i32 } else { 0 };
    Some(instruction)
}

fn dimensions(instruction: &Instruction) -> (usize, bool) {
    DIMENSIONS[field(instruction.options, 2, 3) as usize].expect("decode has checked it")
}

/// The registers of the gradients, and those of the coordinates and the level.
pub fn address_registers(instruction: &Instruction) -> [Vec<usize>; 2] {
    let Form::Image { gradient_bits, level } = instruction.op.form else { unreachable!("not an image instruction") };
    let (axes, layered) = dimensions(instruction);
    let mut registers = vec![instruction.sources[0].register()];
    if bit(instruction.options, 0) {
        registers.extend(instruction.immediate.to_le_bytes().map(usize::from));
    }
    let mut registers = registers.iter().copied().chain(registers[registers.len() - 1] + 1..);
    let per_register = 1 + usize::from(bit(instruction.options, HALF_COORDINATES));
    let counts = [
        2 * (axes * gradient_bits).div_ceil(32),
        (axes + usize::from(layered) + usize::from(level)).div_ceil(per_register),
    ];
    counts.map(|count| registers.by_ref().take(count).collect())
}

/// Calls `action` with each active lane and its x, y and z, where a layer is z.
fn each_lane(
    wave: &mut Wave,
    instruction: &Instruction,
    mut action: impl FnMut(&mut Wave, &Image, usize, [u32; 3]) -> Step,
) -> Step {
    let image = Image::from_descriptor(&wave.scalars[instruction.sources[2].register()..]).ok_or(Stop::Unmodelled)?;
    let ([_, coordinates], (axes, layered)) = (address_registers(instruction), dimensions(instruction));
    lanes_of(wave.exec()).try_for_each(|lane| {
        let mut position = [0; 3];
        for index in 0..axes + usize::from(layered) {
            let half = || (wave.vectors[coordinates[index / 2]][lane] >> (16 * (index % 2))) as u16;
            position[if index < axes { index } else { 2 }] = match instruction.op.sources[3] {
                _ if !bit(instruction.options, HALF_COORDINATES) => wave.vectors[coordinates[index]][lane],
                Kind::None => half().into(),
                _sampler => half::f16::from_bits(half()).to_f32().to_bits(),
            };
        }
        action(wave, &image, lane, position)
    })
}

/// The data registers, each with its channel.
fn channels(instruction: &Instruction) -> impl Iterator<Item = (usize, usize)> {
    (instruction.result.register()..).zip(lanes_of(field(instruction.options, 8, 4)))
}

fn deliver(wave: &mut Wave, instruction: &Instruction, lane: usize, texel: Texel) -> Step {
    channels(instruction).for_each(|(register, channel)| wave.vectors[register][lane] = texel[channel]);
    Ok(())
}

fn load(wave: &mut Wave, instruction: &Instruction) -> Step {
    each_lane(wave, instruction, |wave, image, lane, position| {
        deliver(wave, instruction, lane, image.load(wave.device, position)?)
    })
}

fn store(wave: &mut Wave, instruction: &Instruction) -> Step {
    each_lane(wave, instruction, |wave, image, lane, position| {
        let mut texel = [0; 4];
        channels(instruction).for_each(|(register, channel)| texel[channel] = wave.vectors[register][lane]);
        Ok(image.address_of(position).map_or(Ok(()), |address| image.format.store(wave.device, address, texel))?)
    })
}

fn neighbours(
    instruction: &Instruction,
    sampler: &Sampler,
    image: &Image,
    position: [u32; 3],
) -> [texture::Neighbours; 3] {
    [0, 1, 2].map(|axis| match (f32::from_bits(position[axis]), image.size[axis]) {
        (coordinate, size) if axis < dimensions(instruction).0 => sampler.neighbours(axis, coordinate, size),
        (layer, size) => ([(layer.round_ties_even() as u32).min(size - 1); 2], 0.0),
    })
}

fn sample(wave: &mut Wave, instruction: &Instruction) -> Step {
    let sampler = Sampler::from_descriptor(&wave.scalars[instruction.sources[3].register()..]);
    each_lane(wave, instruction, |wave, image, lane, position| {
        deliver(
            wave,
            instruction,
            lane,
            texture::filter(image, wave.device, neighbours(instruction, &sampler, image, position))?,
        )
    })
}

/// One channel of the four texels that linear filtering would blend, anticlockwise from the lower left.
fn gather(wave: &mut Wave, instruction: &Instruction) -> Step {
    let sampler =
        Sampler { linear: true, ..Sampler::from_descriptor(&wave.scalars[instruction.sources[3].register()..]) };
    let (first, channel) = channels(instruction).next().ok_or(Stop::Unmodelled)?;
    each_lane(wave, instruction, |wave, image, lane, position| {
        let [(x, _), (y, _), (z, _)] = neighbours(instruction, &sampler, image, position);
        for (register, (column, row)) in (first..).zip([(0, 1), (1, 1), (1, 0), (0, 0)]) {
            wave.vectors[register][lane] = image.load(wave.device, [x[column], y[row], z[0]])?[channel];
        }
        Ok(())
    })
}

fn convert_in_buffer(wave: &mut Wave, instruction: &Instruction) -> Step {
    let buffer = BufferDescriptor::read(wave, &instruction.sources[2])?;
    let format = TexelFormat::of_descriptor(buffer.last_word).ok_or(Stop::Unmodelled)?;
    let (start, positions) = (buffer.base + wave.scalar(&instruction.sources[3]), buffer_positions(wave, instruction));
    let registers = |operand: &Operand| (operand.register()..).take(operand.kind.dwords().into());
    for lane in lanes_of(wave.exec()) {
        let (index, offset) = positions[lane];
        let address = buffer.holds(index, offset + format.bytes()).then(|| start + index * buffer.stride + offset);
        let mut texel = [0; 4];
        registers(&instruction.sources[1])
            .zip(&mut texel)
            .for_each(|(register, value)| *value = wave.vectors[register][lane]);
        match address {
            Some(address) if instruction.op.result == Kind::None => format.store(wave.device, address, texel)?,
            Some(address) => texel = format.load(wave.device, address)?,
            None => {}
        }
        registers(&instruction.result).zip(texel).for_each(|(register, value)| wave.vectors[register][lane] = value);
    }
    Ok(())
}
