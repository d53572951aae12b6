//! Writes NumPy's `.npy` format, version 1.

use crate::protocol::tolerance::Float;
use anyhow::{Context, Result};
use hiptape_formats::operations::Element;
use std::io::{BufWriter, Read, Write};

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const ALIGNMENT: usize = 64;

/// The types that NumPy has, and bf16.
pub fn element(text: &str) -> Result<Element> {
    let is_known = |it: &Element| Float::of(*it).is_some() || it.bits >= 8 && it.name.starts_with(['i', 'u']);
    let named = Element::named(text.trim()).filter(is_known);
    named.with_context(|| format!("{text} is not one of f16, bf16, f32, f64, i8 to i64, and u8 to u64"))
}

/// NumPy has no such floats.
fn is_widened(element: Element) -> bool {
    element == Element::BFLOAT || element.is_float() && element.bits == 8
}

fn description(element: Element) -> String {
    match element {
        _ if is_widened(element) => "<f4".into(),
        _ => format!("<{}{}", &element.name[..1], element.size()),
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
    } else if let Some(decode) = element.decoder().filter(|_| is_widened(element)) {
        let mut narrow = [0];
        for _ in 0..count {
            bytes.read_exact(&mut narrow)?;
            out.write_all(&(decode(narrow[0].into()) as f32).to_le_bytes())?;
        }
    } else {
        std::io::copy(&mut bytes.take(count * element.size() as u64), &mut out)?;
    }
    Ok(out.flush()?)
}
