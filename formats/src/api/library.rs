//! The libraries that the model describes. Each is a folder of `formats/api`, which the build script lists.

use serde::{Deserialize, Serialize};

/// What a library's `manifest` says, with its other files.
#[derive(Debug)]
pub struct Manifest {
    /// As people write it.
    pub name: &'static str,
    /// How the names of its functions start. Spaces part several.
    pub prefix: &'static str,
    /// Functions that it has. A library that wraps a few of its functions defines some of these, but not all.
    pub markers: &'static [&'static str],
    /// The files that a replay looks for, in this order.
    pub sonames: &'static [&'static str],
    /// The enum that its functions return, in which 0 is success.
    pub status: Option<&'static str>,
    /// The other statuses that are no failure, though the call did no work.
    pub answers: &'static [u64],
    /// The function that gives its version.
    pub version: Option<(&'static str, VersionForm)>,
    /// The environment variable that makes it log each call.
    pub logging: Option<&'static str>,
    /// Why a replay loses nothing by never calling it: it gives the GPU no work, or its HIP calls stand for it.
    pub no_replay: Option<&'static str>,
    pub(super) declarations: &'static [&'static str],
    pub(super) notes: &'static str,
    /// Functions that are linked only when they are used, one to a line, and the notes for those.
    pub(super) catalogue: &'static str,
    pub(super) function_notes: &'static [&'static str],
}

#[derive(Clone, Copy, Debug)]
pub enum VersionForm {
    /// One number, as `HIP_VERSION` is.
    Packed,
    /// One number, with two digits for each part after the first.
    Decimal,
    /// One number for each parameter.
    Parts,
    Text,
    /// Text, into a buffer of a given length.
    Written,
}

const UNKNOWN: Manifest = Manifest {
    name: "an unknown library",
    prefix: "",
    markers: &[],
    sonames: &[],
    status: None,
    answers: &[],
    version: None,
    logging: None,
    no_replay: Some("this hiptape does not know its library, and replays the HIP calls that it made"),
    declarations: &[],
    notes: "",
    catalogue: "",
    function_notes: &[],
};

macro_rules! libraries {
    ($($variant:ident => $manifest:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum Library {
            $($variant,)*
            /// One that a later release recorded.
            #[serde(other)]
            Unknown,
        }

        impl Library {
            pub const ALL: [Self; [$(stringify!($variant)),*].len()] = [$(Self::$variant),*];
        }

        static MANIFESTS: [Manifest; Library::ALL.len() + 1] = [$($manifest,)* UNKNOWN];
    };
}

include!(concat!(env!("OUT_DIR"), "/libraries.rs"));

impl Library {
    #[inline]
    pub fn manifest(self) -> &'static Manifest {
        &MANIFESTS[self as usize]
    }

    pub fn name(self) -> &'static str {
        self.manifest().name
    }

    pub fn needs_no_replay(self) -> Option<&'static str> {
        self.manifest().no_replay
    }

    /// A model holds only those of its functions that are used.
    pub fn is_catalogued(self) -> bool {
        !self.manifest().catalogue.is_empty()
    }

    /// It gives the GPU work by calling HIP, and a replay can call it again.
    #[inline]
    pub fn works_through_hip(self) -> bool {
        self != Self::Hip && self.manifest().no_replay.is_none()
    }

    /// Empty if its functions cannot fail.
    pub fn status_type(self) -> &'static str {
        self.manifest().status.unwrap_or_default()
    }

    /// Whether any entry point has a mangled name. A library can export megabytes of such names.
    pub fn has_mangled_entry_points(self) -> bool {
        self == Self::Hip || self.manifest().prefix.split_whitespace().any(|prefix| prefix.starts_with('Z'))
    }

    /// Whether an exported symbol is named like an entry point, known to the model or not.
    pub fn names_entry_point(self, symbol: &str) -> bool {
        let name = match symbol.strip_prefix("_Z") {
            Some(mangled) if self == Self::Hip => mangled.trim_start_matches(|c: char| c.is_ascii_digit()),
            _ => symbol.trim_start_matches('_'),
        };
        // Some libraries write `hipMalloc`, and others `rocblas_sgemm`.
        self.manifest().prefix.split_whitespace().any(|prefix| {
            let starts_a_word = |c: char| c.is_ascii_uppercase() || prefix.ends_with('_');
            name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(starts_a_word))
        })
    }
}
