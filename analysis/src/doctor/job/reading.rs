//! Reads a job's traces on all cores, and folds what each rank's own examination finds.

use super::ledger::Ledger;
use super::log::{Log, Record};
use super::rank::{Rank, RankId};
use crate::doctor::HANG_AFTER_NS;
use crate::doctor::diagnosis::{Diagnosis, is_in_time};
use crate::doctor::finding::{Finding, Kind, Mention, Severity};
use crate::follow::each_call;
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::{HeaderCutOff, StackFrame, Trace};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

pub struct Request<'a> {
    pub hang_after_ns: u64,
    /// Also looks for each rank's own mistakes.
    pub examines_ranks: bool,
    /// The one process of a file's trace to look at, if not all.
    pub pid: &'a (dyn Fn(usize, &Trace) -> Result<Option<u32>> + Sync),
    pub deadline: Option<Instant>,
}

impl Request<'_> {
    /// For only what takes several ranks to see.
    pub fn across_ranks() -> Self {
        Self { hang_after_ns: HANG_AFTER_NS, examines_ranks: false, pid: &|_, _| Ok(None), deadline: None }
    }
}

/// What findings of different ranks have in common if they are one mistake.
type Likeness = (Severity, Kind, Vec<(&'static str, String, Option<String>)>);

#[derive(Default)]
pub struct Reading {
    pub ledger: Ledger,
    /// Each rank's own.
    pub findings: BTreeMap<Likeness, Vec<(RankId, Finding)>>,
    pub calls: u64,
    pub gaps: BTreeMap<String, Vec<RankId>>,
    /// If there is only one process.
    pub alone: Option<Diagnosis>,
    recordings: FxHashSet<(String, u64, Vec<u32>)>,
}

impl Reading {
    pub fn of(paths: &[PathBuf], request: &Request) -> Result<Self> {
        let (next, reading) = (AtomicUsize::new(0), Mutex::new(Self::default()));
        let work = || {
            let mut files =
                std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&file| file < paths.len());
            files
                .try_for_each(|file| read(paths, file, request, &reading))
                .inspect_err(|_| next.store(paths.len(), Relaxed))
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(paths.len());
        std::thread::scope(|scope| {
            let workers: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            let joined =
                workers.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            [work()].into_iter().chain(joined).collect::<Result<()>>()
        })?;
        Ok(reading.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

fn read(paths: &[PathBuf], file: usize, request: &Request, reading: &Mutex<Reading>) -> Result<()> {
    let lock = || reading.lock().unwrap_or_else(PoisonError::into_inner);
    let source = match Source::open(&paths[file]) {
        Err(error) if error.is::<HeaderCutOff>() && paths.len() > 1 => {
            lock().ledger.add(Record::of(Rank { file, ..Rank::default() }));
            return Ok(());
        }
        opened => opened?,
    };
    let (header, facts, pid) = (&source.trace.header, &source.trace.facts, (request.pid)(file, &source.trace)?);
    let pids = facts.processes.iter().map(|process| process.pid).collect();
    // A pattern can name a file twice, or its copy.
    if !lock().recordings.insert((header.host.clone(), header.started_unix_ns, pids)) {
        return Ok(());
    }
    let (mut log, mut diagnoses) = (Log::default(), BTreeMap::<ProcessId, Diagnosis>::new());
    let shortfall = each_call(&source, |seen| {
        is_in_time(seen, request.deadline)?;
        if pid.is_none_or(|pid| pid == facts.process_of(seen.call.thread).pid) {
            log.add(seen);
            if request.examines_ranks {
                diagnoses
                    .entry(seen.process_id)
                    .or_insert_with(|| Diagnosis::new(request.hang_after_ns, pid))
                    .add(seen);
            }
        }
        Ok(())
    })?;
    let records = log.finish(&source, file, shortfall == source.trace.shortfall());
    diagnoses.values_mut().for_each(|diagnosis| diagnosis.conclude(&source, shortfall.clone()));
    diagnoses.values_mut().filter(|_| request.deadline.is_none()).for_each(|it| it.complete_ranges(&source));
    let mut reading = lock();
    let first = reading.ledger.ranks.len();
    let ids: Vec<_> = records.iter().zip(first..).map(|(record, id)| (record.rank.process, RankId(id))).collect();
    records.into_iter().for_each(|record| reading.ledger.add(record));
    for gap in &facts.gaps {
        reading.gaps.entry(gap.clone()).or_default().extend(ids.iter().map(|(_, id)| *id));
    }
    let is_alone = paths.len() == 1 && ids.iter().all(|(process, _)| *process == ids[0].0);
    for (process, diagnosis) in diagnoses {
        reading.calls += diagnosis.calls;
        let id = ids.iter().find(|(own, _)| *own == Some(process)).unwrap_or(&ids[0]).1;
        for finding in diagnosis.findings.iter().chain(&diagnosis.folded) {
            let alike = reading.findings.entry(likeness(finding, &source)).or_default();
            alike.push((id, finding.clone()));
        }
        if is_alone && ids[0].0 == Some(process) {
            reading.alone = Some(diagnosis);
        }
    }
    Ok(())
}

fn likeness(finding: &Finding, source: &Source) -> Likeness {
    let call = |Mention { role, site, .. }: &Mention| {
        let kernel = site.symbol.map(|symbol| source.signature(symbol).name.clone()).unwrap_or_default();
        let name = source.trace.model[site.function].name.clone() + &kernel;
        (*role, name, site.own_frame(source).and_then(StackFrame::place))
    };
    let message = finding.calls.is_empty().then(|| ("", finding.message.clone(), None));
    (finding.severity, finding.kind, finding.calls.iter().map(call).chain(message).collect())
}
