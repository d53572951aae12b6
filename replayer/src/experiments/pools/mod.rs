//! `--guard` inside an allocation that holds many tensors.

mod neighbours;
mod uploads;

use crate::controller::client::Paused;
use crate::controller::report::Culprit;
use crate::protocol::command::Operation;
use crate::protocol::difference::Difference;
use anyhow::Result;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::Trace;
use hiptape_state::Cursor;
use neighbours::Neighbours;
use std::collections::BTreeMap;
use uploads::{Upload, Uploads};

const MAX_WARNINGS: usize = 8;

pub struct Pools<'a> {
    trace: &'a Trace,
    process: ProcessId,
    announced: Option<Cursor<'a>>,
    /// Only where no tensor was announced, from the first launch on.
    inferred: Option<Uploads>,
    /// By the call that described the launch.
    pub warnings: BTreeMap<Seq, (Culprit, String)>,
}

/// What an operation should leave alone, as it was before.
#[derive(Default)]
pub struct Watched {
    neighbours: Vec<Neighbours>,
    uploads: Vec<(Upload, Vec<u8>)>,
}

impl<'a> Pools<'a> {
    pub fn new(trace: &'a Trace, process: ProcessId) -> Self {
        let announced = Cursor::for_tensors(trace, process);
        Self { trace, process, announced, inferred: None, warnings: BTreeMap::new() }
    }

    pub fn before(&mut self, operation: &Operation, worker: &mut Paused) -> Result<Watched> {
        let mut watched = Watched::default();
        // A whole graph has copies and fills too.
        if operation.pointers.is_empty() || operation.is_whole_graph {
            return Ok(watched);
        }
        if let Some(cursor) = &mut self.announced {
            watched.neighbours = Neighbours::of(operation, &cursor.before(operation.seq)?.tensors, worker)?;
        } else {
            let uploads = self.inferred.take().map_or_else(|| Uploads::of(self.trace, self.process), Ok)?;
            watched.uploads = self.inferred.insert(uploads).before(operation, worker)?;
        }
        Ok(watched)
    }

    pub fn after(
        &mut self,
        watched: &Watched,
        operation: &Operation,
        worker: &mut Paused,
    ) -> Result<Option<Difference>> {
        for (upload, before) in &watched.uploads {
            if self.warnings.len() < MAX_WARNINGS
                && let Some(warning) = upload.check(before, operation, self.trace, worker)?
            {
                let Operation { seq, described_by, .. } = *operation;
                let launch = Culprit { seq, described_by, ..Culprit::default() };
                self.warnings.entry(described_by).or_insert((launch, warning));
            }
        }
        watched.neighbours.iter().find_map(|neighbours| neighbours.check(worker).transpose()).transpose()
    }
}
