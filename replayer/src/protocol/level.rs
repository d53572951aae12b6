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
    /// MIOpen and hipDNN are called again, and choose their own kernels.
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

/// The highest library that is called again. The calls of those above it are replaced by the calls that they made.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Called {
    #[default]
    Hip,
    Miopen,
    Hipdnn,
}

impl Called {
    pub fn level(self) -> Level {
        if self == Self::Hip { Level::Hip } else { Level::Library }
    }

    pub fn includes(self, library: Library) -> bool {
        match library {
            Library::Hip => true,
            Library::Miopen => self >= Self::Miopen,
            Library::Hipdnn => self >= Self::Hipdnn,
            _ => false,
        }
    }
}
