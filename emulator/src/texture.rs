//! Images and samplers: their descriptors, texel formats and filtering.
//!
//! Device libraries read an image's height and depth and a sampler's modes straight from the descriptors, so those
//! fields are where the hardware has them. The rest of the layout is this module's own, and images are never tiled.

use crate::bits::{bit, field, signed_field};
use crate::isa::number::Half;
use crate::memory::{Fault, Port};

/// Red, green, blue and alpha, as registers hold them.
pub type Texel = [u32; 4];

#[derive(Clone, Copy, PartialEq)]
enum Number {
    SignedNorm,
    UnsignedNorm,
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy)]
pub struct TexelFormat {
    /// HSA's channel type, with its channel order above it.
    code: u32,
    number: Number,
    bits: u32,
    channels: usize,
    srgb: bool,
}

impl TexelFormat {
    /// The formats that HIP can ask for.
    pub fn new(channel_type: u32, order: u32) -> Option<Self> {
        let (number, bits) = match channel_type {
            0 | 1 => (Number::SignedNorm, 8 << channel_type),
            2 | 3 => (Number::UnsignedNorm, 8 << (channel_type - 2)),
            8..=10 => (Number::Signed, 8 << (channel_type - 8)),
            11..=13 => (Number::Unsigned, 8 << (channel_type - 11)),
            14 | 15 => (Number::Float, 16 << (channel_type - 14)),
            _ => return None,
        };
        let (channels, srgb) = match order {
            1 => (1, false),
            3 => (2, false),
            8 => (4, false),
            14 => (4, true),
            _ => return None,
        };
        Some(Self { code: order << 4 | channel_type, number, bits, channels, srgb })
    }

    /// From the fourth word of an image's or a buffer's descriptor.
    pub fn of_descriptor(word: u32) -> Option<Self> {
        Self::new(field(word, 0, 4), field(word, 4, 5))
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.bits / 8) * self.channels as u64
    }

    fn is_integer(self) -> bool {
        matches!(self.number, Number::Signed | Number::Unsigned)
    }

    fn largest(self) -> u32 {
        u32::MAX >> (32 - self.bits + u32::from(matches!(self.number, Number::Signed | Number::SignedNorm)))
    }

    pub fn load(self, port: &mut Port, address: u64) -> Result<Texel, Fault> {
        let mut bytes = [0; 16];
        port.read(address, &mut bytes[..self.bytes() as usize])?;
        let mut texel = [0, 0, 0, if self.is_integer() { 1 } else { 1f32.to_bits() }];
        for (channel, value) in (0..).zip(&mut texel[..self.channels]) {
            let raw = (u128::from_le_bytes(bytes) >> (channel * self.bits)) as u32 & u32::MAX >> (32 - self.bits);
            let (signed, largest) = (signed_field(raw, 0, self.bits), self.largest() as f32);
            *value = match self.number {
                Number::SignedNorm => (signed as f32 / largest).max(-1.0).to_bits(),
                Number::UnsignedNorm if self.srgb && channel < 3 => from_srgb(raw as f32 / largest).to_bits(),
                Number::UnsignedNorm => (raw as f32 / largest).to_bits(),
                Number::Signed => signed as u32,
                Number::Float if self.bits == 16 => Half(raw as u16).to_f32().to_bits(),
                _ => raw,
            };
        }
        Ok(texel)
    }

    pub fn store(self, port: &mut Port, address: u64, texel: Texel) -> Result<(), Fault> {
        let mut packed = 0u128;
        for (channel, &value) in (0..).zip(&texel[..self.channels]) {
            let (float, largest) = (f32::from_bits(value), self.largest());
            let scaled = |least: f32| (float.clamp(least, 1.0) * largest as f32).round_ties_even() as i32 as u32;
            let raw = match self.number {
                Number::SignedNorm => scaled(-1.0),
                Number::UnsignedNorm => scaled(0.0),
                Number::Signed => (value as i32).clamp(!largest as i32, largest as i32) as u32,
                Number::Unsigned => value.min(largest),
                Number::Float if self.bits == 16 => Half::from_f32(float).0.into(),
                Number::Float => value,
            };
            packed |= u128::from(raw & u32::MAX >> (32 - self.bits)) << (channel * self.bits);
        }
        port.write(address, &packed.to_le_bytes()[..self.bytes() as usize])
    }
}

fn from_srgb(value: f32) -> f32 {
    if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}

pub struct Image {
    pub address: u64,
    pub format: TexelFormat,
    /// Layers count as depth.
    pub size: [u32; 3],
    pub row_pitch: u64,
    pub slice_pitch: u64,
}

impl Image {
    pub fn descriptor(&self, is_buffer: bool) -> [u32; 12] {
        let ([width, height, depth], code) = (self.size, self.format.code);
        let (low, high) = (self.address as u32, (self.address >> 32) as u32);
        let mut words = [0; 12];
        if is_buffer {
            words[..4].copy_from_slice(&[low, high | (self.format.bytes() as u32) << 16, width, code]);
        } else {
            words[..5].copy_from_slice(&[low, high, (height - 1) << 14 | (width - 1), code, depth - 1]);
            words[5..8].copy_from_slice(&[
                self.row_pitch as u32,
                self.slice_pitch as u32,
                (self.slice_pitch >> 32) as u32,
            ]);
        }
        words[8..11].copy_from_slice(&[field(code, 0, 4), code >> 4, width]);
        words
    }

    pub fn from_descriptor(words: &[u32]) -> Option<Self> {
        let pair = |index: usize| u64::from(words[index]) | u64::from(words[index + 1]) << 32;
        Some(Self {
            address: pair(0),
            format: TexelFormat::of_descriptor(words[3])?,
            size: [field(words[2], 0, 14), field(words[2], 14, 14), field(words[4], 0, 13)].map(|last| last + 1),
            row_pitch: words[5].into(),
            slice_pitch: pair(6),
        })
    }

    /// None outside the image.
    pub fn address_of(&self, position: [u32; 3]) -> Option<u64> {
        let [x, y, z] = position.map(u64::from);
        let inside = position.iter().zip(self.size).all(|(&at, size)| at < size);
        let offset = (x * self.format.bytes() + y * self.row_pitch).wrapping_add(z.wrapping_mul(self.slice_pitch));
        inside.then(|| self.address.wrapping_add(offset))
    }

    pub fn load(&self, port: &mut Port, position: [u32; 3]) -> Result<Texel, Fault> {
        self.address_of(position).map_or(Ok([0; 4]), |address| self.format.load(port, address))
    }
}

pub struct Sampler {
    /// HSA's addressing mode for each axis.
    pub addressing: [u32; 3],
    pub normalized: bool,
    pub linear: bool,
}

/// The two texels around a coordinate, and the second one's weight.
pub type Neighbours = ([u32; 2], f32);

impl Sampler {
    pub fn descriptor(&self) -> [u32; 8] {
        let [x, y, z] = self.addressing;
        [x | y << 3 | z << 6 | u32::from(!self.normalized) << 15, 0, u32::from(self.linear) << 20, 0, 0, 0, 0, 0]
    }

    pub fn from_descriptor(words: &[u32]) -> Self {
        let addressing = [0, 3, 6].map(|start| field(words[0], start, 3));
        Self { addressing, normalized: !bit(words[0], 15), linear: bit(words[2], 20) }
    }

    pub fn neighbours(&self, axis: usize, coordinate: f32, size: u32) -> Neighbours {
        // The hardware keeps eight bits of a coordinate's fraction.
        let texels = f64::from(coordinate) * if self.normalized { size.into() } else { 1.0 };
        let fixed = i64::from((texels * 256.0).round() as i32) - if self.linear { 128 } else { 0 };
        let size = i64::from(size);
        let resolve = |index: i64| match self.addressing[axis] {
            2 => index, // a border: outside the image, so zero
            3 => index.rem_euclid(size),
            4 => index.rem_euclid(2 * size).min((!index).rem_euclid(2 * size)),
            _ => index.clamp(0, size - 1),
        };
        let weight = if self.linear { (fixed & 255) as f32 / 256.0 } else { 0.0 };
        ([0, 1].map(|step| resolve((fixed >> 8) + step) as u32), weight)
    }
}

pub fn filter(image: &Image, port: &mut Port, axes: [Neighbours; 3]) -> Result<Texel, Fault> {
    if image.format.is_integer() || axes.iter().all(|&(_, weight)| weight == 0.0) {
        return image.load(port, axes.map(|(indices, _)| indices[0]));
    }
    let mut sum = [0f32; 4];
    for corner in 0..8 {
        let side = |axis: usize| corner >> axis & 1;
        let weight: f32 = (0..3).map(|axis| [1.0 - axes[axis].1, axes[axis].1][side(axis)]).product();
        if weight > 0.0 {
            let texel = image.load(port, [0, 1, 2].map(|axis| axes[axis].0[side(axis)]))?;
            sum.iter_mut().zip(texel).for_each(|(sum, value)| *sum += weight * f32::from_bits(value));
        }
    }
    Ok(sum.map(f32::to_bits))
}
