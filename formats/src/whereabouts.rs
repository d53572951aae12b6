//! Where in its own source and ranges a program made a call.

use crate::text::printable;
use crate::trace::StackFrame;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Whereabouts {
    /// `FILE:LINE`
    #[serde(rename = "where")]
    pub place: Option<String>,
    #[serde(skip)]
    pub function: Option<String>,
    /// The names of the roctx ranges around it, from the outside in.
    pub ranges: Vec<String>,
}

impl Whereabouts {
    pub fn new(frame: Option<&StackFrame>, ranges: Vec<String>) -> Self {
        let function = frame.and_then(|frame| frame.function.clone());
        Self { place: frame.and_then(StackFrame::place), function, ranges }
    }

    pub fn is_known(&self) -> bool {
        self.place.is_some() || !self.ranges.is_empty()
    }

    /// `train.py:21 in forward`
    pub fn line(&self) -> Option<String> {
        let place = self.place.as_ref()?.rsplit('/').next()?;
        let function = self.function.as_ref().map(|name| format!(" in {}", without_parameters(name)));
        Some(printable(&format!("{place}{}", function.unwrap_or_default())).into())
    }

    /// `step 7 > backward`
    pub fn range_path(&self) -> Option<String> {
        (!self.ranges.is_empty()).then(|| printable(&self.ranges.join(" > ")).into())
    }
}

/// A lambda's own parentheses lie inside braces.
fn without_parameters(name: &str) -> &str {
    name.find('(').filter(|&at| at > 0 && !name[..at].contains('{')).map_or(name, |at| &name[..at])
}

/// `train.py:21 in forward, range "step 7"`, or what is known of that. It is safe to print.
impl fmt::Display for Whereabouts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = self.line().into_iter().chain(self.range_path().map(|path| format!("range \"{path}\"")));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}
