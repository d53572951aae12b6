//! Writes NumPy's `.npy` format, version 1.

use crate::protocol::tolerance::Float;
use anyhow::{Context, Error, Result, ensure};
use hiptape_formats::operations::Element;
use std::io::{BufWriter, Read, Write};
use std::str::FromStr;

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const ALIGNMENT: usize = 64;
/// What NumPy 1 takes.
const MAX_DIMENSIONS: usize = 32;

/// The types that NumPy has, and bf16.
pub fn element(text: &str) -> Result<Element> {
    let is_known = |it: &Element| Float::of(*it).is_some() || it.bits >= 8 && it.name.starts_with(['i', 'u']);
    let named = Element::named(text.trim()).filter(is_known);
    named.with_context(|| format!("{text} is not one of f16, bf16, f32, f64, i8 to i64, and u8 to u64"))
}

fn description(element: Element) -> String {
    match element {
        // NumPy has no such type, so each number is widened.
        Element::BFLOAT => "<f4".into(),
        _ => format!("<{}{}", &element.name[..1], element.size()),
    }
}

/// One side can be left open, and is then as long as the buffer allows.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape(Vec<Option<u64>>);

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let side = |side: &str| match side.trim() {
            "-1" => Ok(None),
            side => side
                .parse()
                .ok()
                .filter(|&len| len > 0)
                .map(Some)
                .with_context(|| format!("{text} is no shape, such as 64x32")),
        };
        let sides = text.trim_matches(['(', ')', '[', ']', ',', ' ']).split(['x', 'X', ',']).map(side);
        let sides = sides.collect::<Result<Vec<_>>>()?;
        ensure!(sides.iter().filter(|side| side.is_none()).count() <= 1, "only one side of a shape can be -1");
        ensure!(sides.len() <= MAX_DIMENSIONS, "a shape has at most {MAX_DIMENSIONS} sides");
        Ok(Self(sides))
    }
}

impl Shape {
    /// With no sides given, it is one row.
    pub fn of(sides: Option<&[u64]>) -> Self {
        let sides = sides.filter(|sides| sides.len() <= MAX_DIMENSIONS);
        Self(sides.map_or(vec![None], |sides| sides.iter().copied().map(Some).collect()))
    }

    fn known_bytes(&self, element: Element) -> u64 {
        self.0.iter().flatten().fold(element.size() as u64, |bytes, &side| bytes.saturating_mul(side))
    }

    /// `None` if a side is open.
    pub fn bytes(&self, element: Element) -> Option<u64> {
        (!self.0.contains(&None)).then(|| self.known_bytes(element))
    }

    /// Its sides in a buffer of `size` bytes.
    pub fn fitted(&self, element: Element, size: u64) -> Result<Vec<u64>> {
        let needed = self.known_bytes(element);
        ensure!(needed <= size, "that type and shape take {needed} bytes, and it has {size}");
        Ok(self.0.iter().map(|side| side.unwrap_or(size / needed)).collect())
    }
}

pub fn write(out: impl Write, element: Element, sides: &[u64], mut bytes: impl Read) -> Result<()> {
    let shape: String = sides.iter().map(|side| format!("{side},")).collect();
    let header = format!("{{'descr': '{}', 'fortran_order': False, 'shape': ({shape})}}", description(element));
    let start = MAGIC.len() + size_of::<u16>();
    let len = (start + header.len() + 1).next_multiple_of(ALIGNMENT) - start;
    let mut out = BufWriter::new(out);
    out.write_all(MAGIC)?;
    out.write_all(&u16::try_from(len)?.to_le_bytes())?;
    writeln!(out, "{header:<0$}", len - 1)?;
    let count: u64 = sides.iter().product();
    if element == Element::BFLOAT {
        let mut wide = [0; 4];
        for _ in 0..count {
            bytes.read_exact(&mut wide[2..])?;
            out.write_all(&wide)?;
        }
    } else {
        std::io::copy(&mut bytes.take(count * element.size() as u64), &mut out)?;
    }
    Ok(out.flush()?)
}
