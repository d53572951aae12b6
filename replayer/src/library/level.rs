//! Which level of a nest of calls is replayed.

use super::{Databases, ownership};
use crate::board::Event;
use crate::options::Options;
use anyhow::{Error, Result, bail};
use hiptape_formats::api::Library;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::Trace;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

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

/// Which of a process's calls are replayed.
#[derive(Clone, Default)]
pub struct Scope {
    pub called: Called,
    /// The HIP calls for which their nesting says the opposite.
    pub exceptions: Arc<FxHashSet<Seq>>,
}

impl Scope {
    pub fn new(trace: &Trace, process: ProcessId, called: Called) -> Result<Self> {
        let exceptions = (called != Called::Hip).then(|| ownership::exceptions(trace, process, called)).transpose()?;
        Ok(Self { called, exceptions: exceptions.unwrap_or_default().into() })
    }
}

/// The level of one replay, which changes where a worker finds that it must.
pub struct Levels<'a> {
    pub called: Called,
    /// The user has left the choice open, and the trace has a library level.
    pub may_rise: bool,
    /// Those that the trace calls, each with the last of its calls that failed.
    libraries: &'a BTreeMap<Library, Option<Seq>>,
    reasons: Vec<String>,
    databases: Option<Databases>,
}

impl<'a> Levels<'a> {
    pub fn new(options: &Options, libraries: &'a BTreeMap<Library, Option<Seq>>) -> Self {
        let called =
            if options.level == Some(Level::Library) && !libraries.is_empty() { Called::Hipdnn } else { Called::Hip };
        let may_rise = options.level.is_none() && !libraries.is_empty() && !options.setup.needs_kernels();
        Self { called, may_rise, libraries, reasons: Vec::new(), databases: None }
    }

    pub fn databases(&mut self) -> Result<Option<&Databases>> {
        if self.called != Called::Hip && self.databases.is_none() {
            self.databases = Some(Databases::copy()?);
        }
        Ok(self.databases.as_ref())
    }

    /// Returns whether a worker has asked for another level.
    pub fn change<'e>(&mut self, mut events: impl Iterator<Item = &'e Event>) -> bool {
        let asked = events
            .find_map(|event| if let Event::OtherLevel(to, why) = event { Some((*to, why.clone())) } else { None });
        let Some((to, why)) = asked else { return false };
        (self.called, self.may_rise) = (to, false);
        self.reasons.push(why);
        true
    }

    /// Says which libraries were called again, and why.
    pub fn notes(&self) -> Vec<String> {
        let level = if self.called == Called::Hip { "hip" } else { "library" };
        let note = |(library, failed): (&Library, &Option<Seq>)| match (library.name(), failed) {
            (name, _) if self.called.includes(*library) => format!("at {level} level, {name} was called again"),
            (name, Some(seq)) if self.called == Called::Hip => format!(
                "at hip level, {name} was not called again: the calls that it made were; --level library repeats call {seq}, which failed"
            ),
            (name, _) => format!("at {level} level, {name} was not called again: the calls that it made were"),
        };
        self.reasons.iter().cloned().chain(self.libraries.iter().map(note)).collect()
    }
}
