//! The kernels and variables that an image holds.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, HashMap};

/// HIP allows a few KiB.
const MAX_ARGUMENTS_SIZE: usize = 1 << 20;
/// The compiler keeps a managed variable's first value under its name and this.
const MANAGED_SUFFIX: &str = ".managed";

/// One argument that the host passes to a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelArg {
    /// Compilers mostly leave it out.
    pub name: Option<String>,
    pub offset: u32,
    pub size: u32,
    /// The metadata's value kind: `global_buffer` for a pointer, `by_value`, and so on.
    pub kind: String,
}

impl KernelArg {
    #[inline]
    pub fn range(&self) -> std::ops::Range<usize> {
        self.offset as usize..self.offset as usize + self.size as usize
    }

    pub(crate) fn is_within_limits(&self) -> bool {
        self.range().end <= MAX_ARGUMENTS_SIZE
    }

    pub fn is_pointer(&self) -> bool {
        self.kind == "global_buffer"
    }
}

/// What an image holds. The host passes the same arguments whatever the target, so one list serves all.
#[derive(Debug, Default)]
pub struct Contents {
    /// It holds a code object. Without one, only HIP's loading tells what the kernels are.
    pub is_compiled: bool,
    pub targets: Vec<String>,
    pub kernels: HashMap<String, Vec<KernelArg>>,
    pub variable_sizes: HashMap<String, u64>,
    /// The variables that kernels can change, `static` ones too, which no call can name.
    pub writable: BTreeSet<String>,
    /// The kernels that may call `malloc`.
    pub heap_users: BTreeSet<String>,
}

pub(super) fn is_the_compilers(name: &str) -> bool {
    name.ends_with(".kd") || name.ends_with(MANAGED_SUFFIX) || name.starts_with("__hip_cuid_")
}

impl Contents {
    pub fn defines(&self, name: &str) -> bool {
        self.kernels.contains_key(name) || self.variable_sizes.contains_key(name)
    }

    pub fn is_managed(&self, variable: &str) -> bool {
        self.variable_sizes.contains_key(&[variable, MANAGED_SUFFIX].concat())
    }

    /// Those that the program's source defines, with their sizes.
    pub fn own_variables(&self) -> impl Iterator<Item = (&str, u64)> {
        let all = self.variable_sizes.iter().map(|(name, size)| (name.as_str(), *size));
        all.filter(|(name, size)| *size > 0 && !is_the_compilers(name))
    }

    pub fn has_managed_variables(&self) -> bool {
        self.variable_sizes.keys().any(|name| name.ends_with(MANAGED_SUFFIX))
    }
}
