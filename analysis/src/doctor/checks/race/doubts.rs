//! Why a copy, a fill or a free that writes may do no harm to the work that it is not ordered with.

use super::kernels::covers_rest;
use crate::doctor::access::Contact;
use crate::doctor::buffers::Buffers;
use crate::doctor::touches::{How, Touch};
use crate::source::Source;
use hiptape_kernels::Start;

/// Why two touches of the same bytes may be no mistake, whatever their order.
pub fn doubt_about(a: &Touch, b: &Touch) -> Option<&'static str> {
    match (a.how, b.how) {
        (How::Inside(..), _) | (_, How::Inside(..)) => {
            Some("The kernel may not use that pointer, or it may be padding.")
        }
        (How::Pointer(_), _) | (_, How::Pointer(_)) => {
            Some("The trace does not show whether the kernel touches those bytes.")
        }
        (How::Fills, How::Fills) => Some("It does no harm if both write the same value."),
        _ => None,
    }
}

/// Whether a kernel's code shows that it leaves the bytes at its pointer alone: it never uses the pointer, or it adds an
/// offset, as when each stream has its own part of an array.
pub fn is_kernel_elsewhere(pair: [Contact; 2], source: &Source, buffers: &Buffers) -> bool {
    pair.iter().any(|side| {
        let Some(found) = side.kernels_use(source, buffers) else { return false };
        let mut starts = side.deeds(source, buffers).map(|(_, start)| start).peekable();
        let is_moved = starts.peek().is_some() && starts.all(|start| matches!(start, Start::Moved(1..)));
        !found.may_read && !found.may_write || is_moved && side.touch.tensor.is_none() && !covers_rest(pair, buffers)
    })
}
