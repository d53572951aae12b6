//! Cuts one launch out of a trace, with its memory from a replay.

use crate::lab::Lab;
use crate::lead::Launch;
use anyhow::{Result, ensure};
use hiptape_analysis::source::Source;
use hiptape_analysis::units;
use hiptape_reduce::isolate::Isolated;
use hiptape_reduce::only::{self, Choices};
use hiptape_state::Cursor;
use tempfile::NamedTempFile;

/// Each allocation that the launch is handed goes whole through temporary files, several times, and that cannot be cut
/// short. So it may have this much for each second that is left.
const BYTES_PER_SECOND: u64 = 4 << 20;

pub fn isolate(lab: &Lab, source: &Source, launch: Launch) -> Result<NamedTempFile> {
    let isolated = Isolated::new(&source.trace, launch.seq, launch.node())?;
    let mut cursor = Cursor::new(&source.trace, isolated.process);
    let allocations = &cursor.before(launch.seq)?.allocations;
    let handed = isolated.allocations().into_iter().filter_map(|start| allocations.find(start));
    let size = handed.map(|allocation| allocations.held_by(allocation)).fold(0, u64::saturating_add);
    ensure!(
        size / BYTES_PER_SECOND <= lab.time_left().as_secs(),
        "its allocations have {}, which is too much to copy in the time that is left; --budget gives more",
        units::size(size)
    );
    let (file, choices) =
        (NamedTempFile::new()?, Choices { node: launch.node(), whole_buffers: false, unchecked: true });
    lab.replay(source, |replay| only::write(replay, launch.seq, choices, file.as_file()))?;
    Ok(file)
}
