//! One file for each kind of finding.

pub mod architecture;
pub mod capture;
pub mod destroyed_handle;
pub mod double_free;
pub mod gpu_fault;
pub mod hang;
pub mod leak;
pub mod out_of_bounds;
pub mod out_of_memory;
pub mod race;
pub mod stale_error;
pub mod use_after_free;
pub mod workspace;

use hiptape_formats::api::Library;

/// Hardware reports the page of a fault, not the byte.
const PAGE: u64 = 4096;

fn status_name(source: &crate::source::Source, status: u64) -> String {
    source.trace.model.status_name(Library::Hip, status)
}
