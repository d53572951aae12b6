//! Image instructions, and buffer instructions that convert a format.

use crate::bits::{bit, field, ones};
use crate::isa::buffer::{BufferDescriptor, buffer_positions};
use crate::isa::image::{HALF_COORDINATES, address_registers, dimensions};
use crate::isa::instruction::{Action, Form, Instruction};
use crate::isa::number::Half;
use crate::isa::operand::{Kind, Operand};
use crate::isa::table::Table;
use crate::isa::wave::{Outcome, Stop, Wave};
use crate::memory::Port;
use crate::texture::{self, Image, Sampler, Texel, TexelFormat};

type Run = fn(&mut Wave, &Instruction, &mut Port) -> Outcome;

/// An image has one level, so a level of detail or a gradient changes nothing.
pub fn add(t: &mut Table) {
    let (plain, with_level) =
        (Form::Image { gradient_bits: 0, level: false }, Form::Image { gradient_bits: 0, level: true });
    let sampler = Kind::Dwords(4);
    let ops: [(&str, Run, Kind, Form); 10] = [
        ("load", load, Kind::None, plain),
        ("load_mip", load, Kind::None, with_level),
        ("store", store, Kind::None, plain),
        ("store_mip", store, Kind::None, with_level),
        ("sample", sample, sampler, plain),
        ("sample_d", sample, sampler, Form::Image { gradient_bits: 32, level: false }),
        ("sample_l", sample, sampler, with_level),
        ("sample_lz", sample, sampler, plain),
        ("sample_d_g16", sample, sampler, Form::Image { gradient_bits: 16, level: false }),
        ("gather4_lz", gather, sampler, plain),
    ];
    for (name, run, sampler, form) in ops {
        // A gather gives four values. The others give as many as they have channels.
        let result = if name.starts_with("gather") { Kind::Dwords(4) } else { Kind::None };
        t.add(&format_args!("image_{name}"), Action::Image(run))
            .operands(result, &[Kind::None, Kind::None, Kind::Dwords(8), sampler])
            .form(form);
    }
    for count in 1..=4 {
        let (channels, data) = (&"xyzw"[..count], Kind::Dwords(count as u8));
        t.add(&format_args!("buffer_load_format_{channels}"), Action::Image(convert_in_buffer)).operands(data, &[]);
        t.add(&format_args!("buffer_store_format_{channels}"), Action::Image(convert_in_buffer))
            .operands(Kind::None, &[Kind::None, data]);
    }
}

/// A descriptor.
fn scalars<'a>(wave: &'a Wave, operand: &Operand) -> &'a [u32] {
    &wave.scalars[operand.register().into()..]
}

/// Only waves of 32 are modelled here.
fn active_lanes(wave: &Wave) -> Result<impl Iterator<Item = usize> + use<>, Stop> {
    if wave.shape.halves == 1 { Ok(ones(wave.exec())) } else { Err(Stop::Unmodelled) }
}

/// Calls `action` with each active lane and its x, y and z, where a layer is z.
fn each_lane(
    wave: &mut Wave,
    instruction: &Instruction,
    mut action: impl FnMut(&mut Wave, &Image, usize, [u32; 3]) -> Outcome,
) -> Outcome {
    let image = Image::from_descriptor(scalars(wave, &instruction.sources[2])).ok_or(Stop::Unmodelled)?;
    let ([_, coordinates], (axes, layered)) = (address_registers(instruction), dimensions(instruction));
    active_lanes(wave)?.try_for_each(|lane| {
        let mut position = [0; 3];
        for index in 0..axes + usize::from(layered) {
            let half = || (wave.bank(0)[coordinates[index / 2]][lane] >> (16 * (index % 2))) as u16;
            position[if index < axes { index } else { 2 }] = match instruction.op.sources[3] {
                _ if !bit(instruction.options, HALF_COORDINATES) => wave.bank(0)[coordinates[index]][lane],
                Kind::None => half().into(),
                _sampler => Half(half()).to_f32().to_bits(),
            };
        }
        action(wave, &image, lane, position)
    })
}

/// The data registers, each with its channel.
fn channels(instruction: &Instruction) -> impl Iterator<Item = (u16, usize)> {
    (instruction.result.register()..).zip(ones(field(instruction.options, 8, 4)))
}

fn deliver(wave: &mut Wave, instruction: &Instruction, lane: usize, texel: Texel) -> Outcome {
    channels(instruction).for_each(|(register, channel)| wave.bank_mut(0)[register][lane] = texel[channel]);
    Ok(())
}

fn load(wave: &mut Wave, instruction: &Instruction, port: &mut Port) -> Outcome {
    each_lane(wave, instruction, |wave, image, lane, position| {
        deliver(wave, instruction, lane, image.load(port, position)?)
    })
}

fn store(wave: &mut Wave, instruction: &Instruction, port: &mut Port) -> Outcome {
    each_lane(wave, instruction, |wave, image, lane, position| {
        let mut texel = [0; 4];
        channels(instruction).for_each(|(register, channel)| texel[channel] = wave.bank(0)[register][lane]);
        Ok(image.address_of(position).map_or(Ok(()), |address| image.format.store(port, address, texel))?)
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

fn sample(wave: &mut Wave, instruction: &Instruction, port: &mut Port) -> Outcome {
    let sampler = Sampler::from_descriptor(scalars(wave, &instruction.sources[3]));
    each_lane(wave, instruction, |wave, image, lane, position| {
        deliver(
            wave,
            instruction,
            lane,
            texture::filter(image, port, neighbours(instruction, &sampler, image, position))?,
        )
    })
}

/// One channel of the four texels that linear filtering would blend, anticlockwise from the lower left.
fn gather(wave: &mut Wave, instruction: &Instruction, port: &mut Port) -> Outcome {
    let sampler = Sampler { linear: true, ..Sampler::from_descriptor(scalars(wave, &instruction.sources[3])) };
    let (first, channel) = channels(instruction).next().ok_or(Stop::Unmodelled)?;
    each_lane(wave, instruction, |wave, image, lane, position| {
        let [(x, _), (y, _), (z, _)] = neighbours(instruction, &sampler, image, position);
        for (register, (column, row)) in (first..).zip([(0, 1), (1, 1), (1, 0), (0, 0)]) {
            wave.bank_mut(0)[register][lane] = image.load(port, [x[column], y[row], z[0]])?[channel];
        }
        Ok(())
    })
}

fn convert_in_buffer(wave: &mut Wave, instruction: &Instruction, port: &mut Port) -> Outcome {
    let buffer = BufferDescriptor::read(wave, instruction);
    let format = TexelFormat::of_descriptor(buffer.last_word).ok_or(Stop::Unmodelled)?;
    let (start, positions) =
        (buffer.base + wave.scalar(&instruction.sources[3]), buffer_positions(wave, 0, instruction));
    let registers = |operand: &Operand| (operand.register()..).take(operand.dwords.into());
    for lane in active_lanes(wave)? {
        let [index, offset] = positions.map(|row| u64::from(row[lane]));
        let address = buffer.holds(index, offset + format.bytes()).then(|| start + index * buffer.stride + offset);
        let mut texel = [0; 4];
        registers(&instruction.sources[1])
            .zip(&mut texel)
            .for_each(|(register, value)| *value = wave.bank(0)[register][lane]);
        match address {
            Some(address) if instruction.op.result == Kind::None => format.store(port, address, texel)?,
            Some(address) => texel = format.load(port, address)?,
            None => {}
        }
        registers(&instruction.result)
            .zip(texel)
            .for_each(|(register, value)| wave.bank_mut(0)[register][lane] = value);
    }
    Ok(())
}
