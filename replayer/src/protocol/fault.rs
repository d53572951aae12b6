//! How a kernel failed, as far as that is known.

use hiptape_formats::api::{Library, Model};
use hiptape_formats::status::ILLEGAL_ADDRESS;
use serde::{Deserialize, Serialize};
use std::fmt;

pub fn status_name(status: u64) -> String {
    Model::builtin().status_name(Library::Hip, status)
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Fault {
    /// What HIP returned, unless the runtime aborted first.
    pub status: Option<u64>,
    /// The page that a kernel touched and may not.
    pub page: Option<u64>,
}

impl Fault {
    /// With no status and no page, it was a trap or the like: a memory fault is heard of before the runtime aborts.
    pub fn is_about_memory(self) -> bool {
        self.page.is_some() || self.status == Some(ILLEGAL_ADDRESS)
    }

    /// `is_one_kernel` says that all the work in question ran the same kernel.
    pub fn is_like(self, other: Self, is_one_kernel: bool) -> bool {
        match (self.page.zip(other.page), self.status.zip(other.status)) {
            (Some((one, two)), _) => one == two || is_one_kernel,
            (None, Some((one, two))) => one == two && (is_one_kernel || self.page == other.page),
            (None, None) => {
                self.is_about_memory() == other.is_about_memory() && (is_one_kernel || self.page == other.page)
            }
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.page {
            Some(page) => write!(f, "a memory fault at page {page:#x}")?,
            None if self.is_about_memory() => f.write_str("a memory fault")?,
            None if self.status.is_some() => f.write_str("a trap or a failed assert in a kernel")?,
            None => return f.write_str("an abort, as after a trap or a failed assert in a kernel"),
        }
        self.status.iter().try_for_each(|&status| write!(f, " ({})", status_name(status)))
    }
}
