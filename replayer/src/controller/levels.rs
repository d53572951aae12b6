//! The level of one replay, which changes where a worker finds that it must.

use crate::protocol::databases::Databases;
use crate::protocol::event::Event;
use crate::protocol::job::Manner;
use crate::protocol::level::{Called, Level};
use crate::protocol::options::Options;
use anyhow::Result;
use hiptape_formats::api::Library;
use hiptape_formats::ids::Seq;
use std::collections::BTreeMap;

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
    pub fn new(options: &Options, manner: &Manner, libraries: &'a BTreeMap<Library, Option<Seq>>) -> Self {
        let called =
            if options.level == Some(Level::Library) && !libraries.is_empty() { Called::ALL } else { Called::Hip };
        let may_rise = options.level.is_none() && !options.cpu && !libraries.is_empty() && !manner.needs_kernels();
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
        let asked = events.find_map(|event| {
            if let Event::OtherLevel(to, why) = event { Some((to.clone(), why.clone())) } else { None }
        });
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
