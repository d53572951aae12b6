//! Which level of a nest of calls is replayed.

use anyhow::{Error, Result, bail};
use hiptape_formats::api::Library;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// The recorded kernels run again.
    #[default]
    Hip,
    /// MIOpen, hipDNN and the BLAS libraries are called again, and choose their own kernels.
    Library,
}

impl std::str::FromStr for Level {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "hip" => Ok(Self::Hip),
            "library" => Ok(Self::Library),
            _ => bail!("the levels are hip and library"),
        }
    }
}

/// Which libraries are called again. The calls of the others are replaced by the calls that they made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Called {
    #[default]
    Hip,
    AllBut(Vec<Library>),
}

impl Called {
    pub const ALL: Self = Self::AllBut(Vec::new());

    pub fn level(&self) -> Level {
        if *self == Self::Hip { Level::Hip } else { Level::Library }
    }

    pub fn includes(&self, library: Library) -> bool {
        let is_spared =
            |spared: &Vec<_>| spared.contains(&library) || !library.works_through_hip() || library.is_networked();
        library == Library::Hip || matches!(self, Self::AllBut(spared) if !is_spared(spared))
    }

    pub fn without(&self, library: Library) -> Self {
        let Self::AllBut(spared) = self else { return Self::Hip };
        Self::AllBut([spared, &[library][..]].concat())
    }
}
