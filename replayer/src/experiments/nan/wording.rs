//! Puts a kernel's new NaNs into words.

use super::numbers::Nans;
use crate::controller::report::NanOrigin;
use crate::experiments::writes::Part;
use crate::protocol::difference::{ByteDifference, Difference};
use hiptape_formats::ids::Seq;

/// For NaNs that were integers when `writer` left them.
pub fn leftovers(kernel: &str, part: &Part, nans: &Nans, writer: Seq) -> Difference {
    let (name, offset) = (&part.extent.name, nans.addresses.start - part.extent.base);
    let message = format!(
        "{kernel} takes {name}+{offset:#x} as {}, but those bytes are still the integers that call {writer} wrote, which \
         read as NaNs, and it leaves them NaNs",
        nans.float.element().name
    );
    Difference { message: Some(message), ..difference(kernel, part, nans, &NanOrigin::Leftover(writer)) }
}

pub fn difference(kernel: &str, part: &Part, nans: &Nans, origin: &NanOrigin) -> Difference {
    let Nans { float, ref addresses, count, bits } = *nans;
    let (value, size, name) = (float.value(&bits.to_le_bytes()), float.size() as u64, &part.extent.name);
    let (what, one, many) =
        if value.is_nan() { ("nan", "NaN", "NaNs") } else { ("infinity", "infinity", "infinities") };
    let (offset, noun) = (addresses.start - part.extent.base, if count == 1 { one } else { many });
    let (buffer, start) = match &part.tensor {
        Some(tensor) => {
            let form = tensor.form().unwrap_or(float.element().name.into());
            (format!("{} {form} tensor", if form.starts_with('f') { "an" } else { "a" }), tensor.address)
        }
        None if addresses.start < part.pointer.address || part.pointer.address == part.extent.base => {
            (format!("{name}, as {}", float.element().name), part.extent.base)
        }
        None => {
            let within = part.pointer.address - part.extent.base;
            (format!("{name}+{within:#x}, as {}", float.element().name), part.pointer.address)
        }
    };
    let origin = match origin {
        NanOrigin::Kernel(seq) | NanOrigin::Leftover(seq) => format!("; it was handed some from call {seq}"),
        NanOrigin::Upload(seq) => format!("; it was handed some that call {seq} copied to the GPU"),
        NanOrigin::Unwritten => "; they came from memory that nothing wrote".into(),
        NanOrigin::Computed(_) => String::new(),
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
