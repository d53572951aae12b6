//! A call's blocks of memory, as files and the statements that load or compare them.

use super::addresses::{NamedMemory, Provenance};
use super::cpp;
use super::program::Program;
use anyhow::{Result, ensure};
use hiptape_formats::api::MemoryKind;
use hiptape_formats::trace::{Blocks, Content, Data};
use std::collections::BTreeMap;
use std::io::{BufWriter, Write};

/// When some blocks were recorded.
#[derive(Clone, Copy)]
pub(super) struct Occasion {
    pub time_ns: u64,
    pub is_exit: bool,
    /// A library made the call, so only memory that it was handed is the program's.
    pub is_inside: bool,
}

/// In the order in which they run at a call's entry.
#[derive(Default)]
pub(super) struct Statements {
    /// For memory that kernels can reach from now on.
    pub watches: Vec<String>,
    pub announcements: Vec<String>,
    pub checks: Vec<String>,
    pub loads: Vec<String>,
    /// Those that a stream waits for.
    pub releases: Vec<String>,
}

/// What is done with some bytes, in that order too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Treatment {
    FirstContents,
    BeingWritten,
    Change { is_given: bool },
    Arrival,
    Result,
    Sample,
    Input,
    Release,
}

/// The pieces of one memory that have one use, which share a file.
struct Pieces<'a> {
    memory: NamedMemory,
    pieces: Vec<(u64, Data<'a>)>,
}

impl Program<'_> {
    pub(super) fn contents(&mut self, blocks: Blocks, occasion: Occasion) -> Result<Statements> {
        let mut statements = Statements::default();
        let (mut groups, mut new, mut given, mut settled) = (BTreeMap::new(), Vec::new(), Vec::new(), Vec::new());
        // NamedMemory is watched anew where the CPU may have changed results, which must have arrived first.
        let (mut renewed, mut renewals) = (Vec::new(), Vec::new());
        for block in blocks.iter() {
            let is_programs = !occasion.is_inside || self.addresses.is_allocated(block.address);
            let Some(memory) = self.addresses.for_cpu(block.address).filter(|_| is_programs) else { continue };
            // A reservation can hold mappings of host memory.
            let is_reserved = memory.provenance == Provenance::Allocated(MemoryKind::Reserved);
            let can_be_watched = memory.is_on_host() || is_reserved;
            let watched =
                self.sharing.find(block.address).filter(|it| can_be_watched && memory.range.start <= it.start);
            let start = watched.as_ref().map_or(memory.range.start, |watched| watched.start);
            let holds_flag = watched.clone().is_some_and(|watched| self.sharing.flags.range(watched).next().is_some());
            let (treatment, data) = match block.content {
                Content::Watched(len) if can_be_watched && len > 0 => {
                    ensure!(block.address + len <= memory.range.end, OUTSIDE);
                    let watch = format!("watch({}, {len});", memory.at(block.address));
                    if watched == Some(block.address..block.address + len) {
                        renewed.push(block.address);
                        renewals.push(watch);
                    } else {
                        self.sharing.watch(block.address..block.address + len);
                        statements.watches.push(watch);
                    }
                    new.push(block.address);
                    continue;
                }
                Content::Given => {
                    given.push(block.address);
                    continue;
                }
                Content::Settled if watched.is_some() => {
                    settled.push((start, memory.at(start)));
                    continue;
                }
                Content::Upload(data) if new.contains(&start) => (Treatment::FirstContents, data),
                Content::Changed(data) if new.contains(&start) => (Treatment::BeingWritten, data),
                Content::Upload(data) | Content::Changed(data) if holds_flag && !given.contains(&start) => {
                    (Treatment::Release, data)
                }
                Content::Upload(data) => (Treatment::Input, data),
                Content::Changed(data) if watched.is_some() => {
                    (Treatment::Change { is_given: given.contains(&start) }, data)
                }
                Content::Changed(data) if memory.is_on_host() => (Treatment::Arrival, data),
                Content::ReadBack(data) if memory.is_on_host() => (Treatment::Result, data),
                Content::ReadBack(data) => (Treatment::Sample, data),
                // Only new memory that is marked can show which bytes of a sample nothing wrote.
                Content::Sample(bytes) if !is_reserved => (Treatment::Sample, Data::inline(bytes)),
                _ => continue,
            };
            let is_change = matches!(treatment, Treatment::BeingWritten | Treatment::Change { .. });
            let end = watched.filter(|_| is_change).map_or(memory.range.end, |watched| watched.end);
            ensure!(block.address + data.len <= end, OUTSIDE);
            let group =
                groups.entry((treatment, start)).or_insert_with(|| Pieces { memory: memory.clone(), pieces: vec![] });
            group.pieces.push((block.address, data));
        }

        // While the only thread was inside the call that waited for all its writers, only the GPU can have written.
        let is_alone_in_wait = occasion.is_exit && self.lookahead.threads.len() == 1;
        let mut busy_since_ns = None;
        for ((treatment, start), group) in groups {
            let is_result = !matches!(treatment, Treatment::FirstContents | Treatment::Input | Treatment::Release);
            let file = self.file(if is_result { "result" } else { "input" }, &group)?;
            let load = if group.memory.is_on_host() || self.sharing.watched.contains_key(&start) {
                "load"
            } else {
                "load_on_device"
            };
            let first = if renewed.contains(&start) { &mut renewals } else { &mut statements.watches };
            match treatment {
                Treatment::FirstContents => first.push(format!("load({file});")),
                Treatment::BeingWritten => first.push(format!("was_being_written({file});")),
                Treatment::Change { is_given } => {
                    let is_variable = group.memory.provenance == Provenance::ManagedVariable;
                    let is_reserved = group.memory.provenance == Provenance::Allocated(MemoryKind::Reserved);
                    let allocation = if is_reserved { group.memory.range.start } else { start };
                    let is_gpus = is_given && is_alone_in_wait;
                    let since_ns = self.sharing.watched.get(&start).and_then(|(_, since_ns)| *since_ns);
                    let may_be_result = is_gpus
                        || is_variable
                        || self.lookahead.may_be_written(allocation, since_ns.unwrap_or(0)..occasion.time_ns);
                    let is_input =
                        !is_given || !may_be_result && self.lookahead.is_used_from(allocation, occasion.time_ns);
                    let writer = if is_input { "CPU" } else { "GPU" };
                    statements.announcements.push(format!("will_change({file}, {writer});"));
                    if !(is_gpus && settled.iter().any(|(own, _)| *own == start)) {
                        busy_since_ns =
                            Some(busy_since_ns.unwrap_or(occasion.time_ns).min(since_ns.unwrap_or(u64::MAX)));
                    }
                }
                Treatment::Arrival => {
                    statements.announcements.push(format!("will_arrive({file});"));
                    busy_since_ns = Some(self.sharing.last_wait_ns.min(busy_since_ns.unwrap_or(occasion.time_ns)));
                    self.sharing.is_used = true;
                }
                Treatment::Sample if group.memory.provenance == Provenance::Allocated(MemoryKind::Pool) => {
                    statements.checks.push(format!("compare_on_device({file}, POOLED);"));
                }
                Treatment::Result => statements.checks.push(format!("compare({file});")),
                Treatment::Sample => statements.checks.push(format!("compare_on_device({file});")),
                Treatment::Input => statements.loads.push(format!("{load}({file});")),
                Treatment::Release => statements.releases.push(format!("{load}({file});")),
            }
        }
        if let Some(since_ns) = busy_since_ns {
            let streams = if self.capturing.is_empty() { "" } else { ", CAPTURING" };
            statements.checks.push(format!("catch_up({}{streams});", cpp::seconds(occasion.time_ns - since_ns)));
        }
        statements.checks.append(&mut renewals);
        for (start, place) in settled {
            self.sharing.watched.entry(start).and_modify(|(_, since_ns)| *since_ns = None);
            statements.checks.push(format!("compare_watched({place}, {});", cpp::string(place.as_bytes())));
        }
        Ok(statements)
    }

    /// Writes it as `for_each_piece` in support/basics.h reads it. Returns where it starts and its name, as arguments.
    fn file(&mut self, kind: &str, Pieces { memory, pieces }: &Pieces) -> Result<String> {
        let start = pieces.iter().map(|(address, _)| *address).min().unwrap_or(memory.range.start);
        let is_whole = pieces.is_sorted_by(|(address, data), (next, _)| address + data.len == *next);
        self.files += 1;
        let name = format!("{}-{kind}.{}", self.files, if is_whole { "bin" } else { "pieces" });
        let mut file = BufWriter::new(self.create(&name)?);
        for (address, data) in pieces {
            if !is_whole {
                file.write_all([address - start, data.len].map(u64::to_le_bytes).as_flattened())?;
            }
            let mut written = Ok(());
            self.blobs.for_each_piece(*data, |_, bytes| {
                written = std::mem::replace(&mut written, Ok(())).and_then(|()| file.write_all(bytes));
            })?;
            written?;
        }
        file.flush()?;
        Ok(format!("{}, {}", memory.at(start), cpp::string(name.as_bytes())))
    }
}

const OUTSIDE: &str = "it holds bytes for memory that the program did not have";
