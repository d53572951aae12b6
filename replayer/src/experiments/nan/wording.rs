//! Puts a kernel's new NaNs into words.

use super::numbers::{Nans, Sought};
use crate::experiments::writes::Part;
use crate::protocol::difference::{ByteDifference, Difference};
use hiptape_formats::ids::Seq;

/// Where the NaNs that a kernel was handed came from.
pub enum Source {
    Kernel(Seq),
    Upload(Seq),
}

pub fn difference(kernel: &str, part: &Part, nans: &Nans, sought: Sought, source: Option<Source>) -> Difference {
    let Nans { float, ref addresses, count, bits } = *nans;
    let (value, size, name) = (float.value(&bits.to_le_bytes()), float.size() as u64, &part.extent.name);
    let (what, one, many) =
        if value.is_nan() { ("nan", "NaN", "NaNs") } else { ("infinity", "infinity", "infinities") };
    let (offset, noun) = (addresses.start - part.extent.base, if count == 1 { one } else { many });
    let (buffer, start) = match &part.tensor {
        Some(tensor) => (format!("a {} tensor", tensor.form().unwrap_or(float.element().name.into())), tensor.address),
        None if addresses.start < part.pointer.address || part.pointer.address == part.extent.base => {
            (format!("{name}, as {}", float.element().name), part.extent.base)
        }
        None => {
            let within = part.pointer.address - part.extent.base;
            (format!("{name}+{within:#x}, as {}", float.element().name), part.pointer.address)
        }
    };
    let origin = match source {
        Some(Source::Kernel(seq)) => format!("; it was handed some from call {seq}"),
        Some(Source::Upload(seq)) => format!("; it was handed some that call {seq} copied to the GPU"),
        None if bits == sought.filled(float) => "; they came from memory that nothing wrote".into(),
        None => String::new(),
    };
    let element = addresses.start.saturating_sub(start) / size;
    Difference {
        what: what.into(),
        recorded: format!("no {one} before this call"),
        replayed: value.to_string(),
        message: Some(format!(
            "{kernel} made {count} {noun} in {buffer}; the first is element {element}, at {name}+{offset:#x}{origin}"
        )),
        bytes: Some(ByteDifference {
            host_address: addresses.start,
            differing_bytes: count * size,
            buffer: name.clone(),
            buffer_offset: offset,
            offset,
            ..ByteDifference::default()
        }),
        ..Difference::default()
    }
}
