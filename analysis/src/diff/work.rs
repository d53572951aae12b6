//! What the GPU was given and gave back in one trace, whichever thread asked for it.

use super::lanes::{Lane, Threads, checksums};
use super::token::{Identities, Target, digest};
use super::watched::Watched;
use crate::filter::Filter;
use crate::follow::{Change, Ending, Seen, StreamId, Subject, each_call};
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::api::{Action, Library};
use hiptape_formats::ids::{ProcessId, Seq, SymbolId, ThreadId};
use hiptape_formats::status::NOT_READY;
use hiptape_formats::trace::{BLOB_SIZE, BlobReader, Content, Data};
use hiptape_state::pointers;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Launch {
    pub seq: Seq,
    pub described_by: Seq,
    pub kernel: Option<SymbolId>,
    /// The rank of its process.
    pub process: usize,
    pub stream: StreamId,
    pub thread: Option<Lane>,
}

/// Something that two runs of a program have in common, if they compute the same.
#[derive(Clone)]
pub struct Item {
    pub seq: Seq,
    pub thread: ThreadId,
    pub digest: u64,
    /// Where its bytes lay in host memory, if it has any, and the digest of each piece of them with its offset.
    pub address: u64,
    pub pieces: Vec<(u64, u64)>,
}

#[derive(Default)]
pub struct Work {
    /// Those that pass the filter.
    pub launches: Vec<Launch>,
    /// Each launch, copy and fill, by its kernel and its sizes.
    pub queued: Vec<Item>,
    pub uploads: Vec<Item>,
    pub read_backs: Vec<Item>,
    /// What kernels left in host memory, by which memory it is and how much work had been queued.
    pub shared: FxHashMap<u64, Item>,
    pub failures: Vec<Item>,
    /// The digest of all the checksums.
    pub checksums: u64,
}

#[derive(Default)]
struct Process {
    identities: Identities,
    watched: Watched,
    /// The watched memory that kernels were handed, each with its rank.
    handed: FxHashMap<u64, usize>,
    launches: u64,
    has_host_functions: bool,
}

/// The same for the same bytes, wherever the pointers among them lay.
fn of_piece(identities: &Identities, seen: &Seen, piece: &[u8]) -> u64 {
    match identities.bytes(seen.process, piece, seen.call.start_ns).target {
        Some(Target::Bytes(digest)) => digest,
        _ => 0,
    }
}

fn item(seen: &Seen, what: impl std::hash::Hash) -> Item {
    Item { seq: seen.call.seq, thread: seen.call.thread, digest: digest(what), address: 0, pieces: Vec::new() }
}

impl Work {
    pub fn of(source: &Source, threads: &Threads, filter: &Filter) -> Result<Self> {
        let (mut work, mut blobs) = (Self::default(), source.trace.blobs());
        let mut processes = FxHashMap::<ProcessId, Process>::default();
        each_call(source, |seen| {
            let Some(rank) = threads.processes.iter().position(|id| *id == seen.process_id) else { return Ok(()) };
            let process = processes.entry(seen.process_id).or_default();
            work.follow(seen, rank, threads.lane(seen.call.thread), filter, process);
            work.contents(seen, rank, &mut blobs, process)
        })?;
        if threads.has_raced {
            work.shared.clear();
        }
        Ok(work)
    }

    fn follow(&mut self, seen: &Seen, rank: usize, thread: Option<Lane>, filter: &Filter, process: &mut Process) {
        let name = |kernel: Option<SymbolId>| {
            kernel.and_then(|id| seen.source.trace.facts.symbols.get(&id)).map(|it| &it.name)
        };
        // A launch's grid, or a fill's value.
        let numbers = || {
            let arguments = seen.model().arguments(seen.function, seen.call.args);
            let plain = arguments.filter(|(param, _)| seen.model().is_plain(&param.ty));
            digest(plain.map(|(_, value)| value.bytes).collect::<Vec<_>>())
        };
        for work in seen.work {
            self.queued.push(match work.subject {
                Subject::Kernel(kernel) => item(seen, (rank, name(kernel), numbers())),
                Subject::Fill => item(seen, (rank, numbers())),
                subject => item(seen, (rank, subject, work.bytes)),
            });
        }
        if let Ending::Failed(status) = seen.ending
            && !seen.is_enclosed
            && !(seen.function.library == Library::Hip && status == NOT_READY)
        {
            self.failures.push(item(seen, (rank, &seen.function.name, status)));
        }
        checksums(&seen.call).for_each(|(_, hash, _)| self.checksums = digest((self.checksums, hash)));
        for change in seen.changes {
            match change {
                Change::Allocated(new) => process.identities.allocated(new.range(), seen.call.seq, Some(new.size)),
                Change::Freed(old) => process.watched.forget(old.address),
            }
        }
        // A call's work and its graph's nodes come in the same order.
        let mut makers = Vec::new();
        for step in seen.steps.iter().filter(|step| step.runs()) {
            match step.action {
                Action::Launches { .. } => makers.push(seen.call.seq),
                Action::LaunchesGraph { exec } => seen.process.state.graphs.get(exec).into_iter().for_each(|graph| {
                    graph.for_each_running(&mut |node| {
                        let launches = node.work.iter().filter(|action| matches!(action, Action::Launches { .. }));
                        makers.extend(launches.map(|_| node.set_by));
                    })
                }),
                _ => {}
            }
        }
        let kernels = seen.work.iter().filter_map(|it| match it.subject {
            Subject::Kernel(id) => Some((it, id)),
            Subject::Collective(_) => Some((it, None)),
            _ => None,
        });
        for ((work, kernel), described_by) in kernels.zip(makers) {
            process.launches += 1;
            let launch =
                Launch { seq: seen.call.seq, described_by, kernel, process: rank, stream: work.stream, thread };
            self.launches.extend(filter.passes_work(seen, work).then_some(launch));
        }
    }

    fn contents(&mut self, seen: &Seen, rank: usize, blobs: &mut BlobReader, process: &mut Process) -> Result<()> {
        let Process { identities, watched, handed, launches, has_host_functions } = process;
        let of_pieces =
            |address, pieces: Vec<_>| Item { address, pieces: pieces.clone(), ..item(seen, (rank, pieces)) };
        let of_data = |blobs: &mut BlobReader, address, data: Data| {
            let mut pieces = Vec::new();
            blobs.for_each_piece(data, |offset, piece| pieces.push((offset, of_piece(identities, seen, piece))))?;
            anyhow::Ok(of_pieces(address, pieces))
        };
        let mut settled = FxHashSet::default();
        for block in seen.call.inputs.iter().chain(seen.call.outputs().iter()) {
            let is_pinned = seen.process.state.allocations.find(block.address).is_some();
            match block.content {
                Content::HostFunction(_) => *has_host_functions = true,
                Content::Watched(len) => watched.watch(block.address, len, true),
                Content::ReadBack(data) => self.read_backs.push(of_data(blobs, block.address, data)?),
                Content::Upload(_) if seen.function.traits.may_copy_less => {}
                // When the CPU's writes to watched memory were seen, or a host function's to any, is a matter of timing.
                Content::Upload(data)
                    if !is_pinned || !*has_host_functions && watched.find(block.address).is_none() =>
                {
                    self.uploads.push(of_data(blobs, block.address, data)?)
                }
                Content::Settled => _ = settled.insert(block.address),
                _ => {}
            }
            if let (Some((start, contents)), Some(data)) = (watched.find(block.address), block.content.data()) {
                blobs.for_each_piece(data, |offset, piece| contents.write(block.address - start + offset, piece))?;
            }
        }
        for (_, address) in pointers::in_arguments(seen.call.inputs) {
            if let Some((start, _)) = watched.find(seen.process.state.allocations.unalias(address)) {
                let next = handed.len();
                handed.entry(start).or_insert(next);
            }
        }
        for address in settled {
            let Some((start, contents)) = watched.find(address) else { continue };
            let Some(which) = handed.get(&start) else { continue };
            let pieces = contents.pieces.iter_mut().map(|(index, piece)| {
                let token =
                    piece.token.get_or_insert_with(|| identities.bytes(seen.process, &piece.bytes, seen.call.start_ns));
                (index * BLOB_SIZE as u64, digest(token.target))
            });
            let item = of_pieces(start, pieces.collect());
            self.shared.entry(digest((rank, which, *launches))).or_insert(item);
        }
        Ok(())
    }
}
