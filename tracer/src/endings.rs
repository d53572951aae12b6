//! How each recorded process has ended. The command's status does not tell, since a parent may ignore its child's.

use crate::processes::is_running;
use hiptape_channel::{Exit, Session};
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::{Ending, Fact};
use std::collections::{BTreeMap, BTreeSet};

/// The last program of each pid that has not been seen to end.
#[derive(Default)]
pub struct Endings(BTreeMap<u32, ProcessId>);

impl Endings {
    pub fn watch(&mut self, pid: u32, process: ProcessId) {
        self.0.insert(pid, process);
    }

    /// A process counts once its rings have been read to the end, since nothing of it may follow its ending.
    pub fn take_new(&mut self, session: &Session, seen_ns: u64) -> impl Iterator<Item = Fact> {
        let (unread, exits) = (BTreeSet::from_iter(session.slots().map(|slot| slot.pid)), session.exits());
        self.0.extract_if(.., move |&pid, _| !unread.contains(&pid) && !is_running(pid)).filter_map(
            move |(pid, process)| {
                let ending = match exits.of(pid) {
                    Some(Exit::Status(status)) => Ending::Exited(status),
                    Some(Exit::Replaced) => return None,
                    None => Ending::Killed,
                };
                Some(Fact::Ending { process, ending, seen_ns })
            },
        )
    }
}
