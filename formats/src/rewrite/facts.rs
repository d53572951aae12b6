//! Turns gathered facts back into the list that a file holds.

use crate::ids::ProcessId;
use crate::trace::{Fact, Facts, Process};

/// All but the end, which is written last. The patterns name every field, so that no new one is lost unnoticed.
pub fn listed(facts: Facts) -> Vec<Fact> {
    let Facts {
        processes,
        threads,
        callers,
        added_functions,
        codes,
        symbols,
        stacks,
        faults,
        gaps,
        caveats,
        has_stopped,
        edits,
        keeps_ns,
        cut_ns,
        end: _,
    } = facts;
    let mut list = Vec::new();
    for (process, recorded) in (0..).map(ProcessId).zip(processes) {
        let Process {
            pid,
            parent_pid,
            command,
            libraries,
            versions,
            environment,
            devices,
            ending,
            ending_seen_ns,
            checkpoint,
            circumstances,
        } = recorded;
        list.push(Fact::Process { pid, parent_pid, command });
        list.extend(libraries.into_iter().map(|(library, path)| Fact::Library { process, library, path }));
        list.extend(versions.into_iter().map(|(library, version)| Fact::Version { process, library, version }));
        list.extend([Fact::Environment { process, variables: environment }, Fact::Devices { process, devices }]);
        list.extend(circumstances.into_iter().map(|circumstance| Fact::Circumstance { process, circumstance }));
        list.extend(ending.map(|ending| Fact::Ending { process, ending, seen_ns: ending_seen_ns }));
        list.extend(checkpoint.map(|checkpoint| Fact::Checkpoint { process, checkpoint }));
    }
    list.extend(threads.into_iter().map(Fact::Thread));
    list.extend(callers.into_iter().map(|path| Fact::Caller { path }));
    list.extend(added_functions.into_iter().map(Fact::Function));
    list.extend(codes.into_iter().map(|(id, code)| Fact::Code { id, code }));
    list.extend(symbols.into_iter().map(|(id, symbol)| Fact::Symbol { id, symbol }));
    list.extend(stacks.into_iter().map(|(id, frames)| Fact::Stack { id, frames }));
    list.extend(faults.into_iter().map(Fact::Fault));
    list.extend(gaps.into_iter().map(|reason| Fact::Gap { reason }));
    list.extend(caveats.into_iter().map(|reason| Fact::Caveat { reason }));
    list.extend(has_stopped.then_some(Fact::Stopped {}));
    list.extend(edits.into_iter().map(|description| Fact::Edit { description }));
    list.extend(keeps_ns.map(|duration_ns| Fact::Keeping { duration_ns }));
    list.extend(cut_ns.map(|time_ns| Fact::Cut { time_ns }));
    list
}
