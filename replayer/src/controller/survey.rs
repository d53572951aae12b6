//! What a trace itself says of its replay: which processes there are to replay, and what stands in the way.

use crate::calls::collectives::{NOT_RECORDED, is_unrecorded};
use crate::protocol::job::Manner;
use crate::protocol::options::Options;
use anyhow::Result;
use hiptape_formats::api::{Function, Library, Role};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::rewrite::Part;
use hiptape_formats::trace::{Call, Process, Trace};
use std::collections::{BTreeMap, BTreeSet};

/// These move data to and from other machines, past HIP. Traces of earlier releases lack the calls of RCCL's.
const NETWORK_LIBRARIES: [&str; 2] = ["librccl", "librocshmem"];

const STOOD_IN: &str = "RCCL was not called: what each collective received was put back, and what it sent was compared";
const FROM_CHECKPOINT: &str =
    "the trace begins at a checkpoint, so what the program computed before that was not checked";
const WENT_ON: &str = "the trace ends before the program did";

#[derive(Default)]
pub struct Survey {
    /// Those that do more than register code.
    pub processes: Vec<ProcessId>,
    pub shares_memory: bool,
    /// Those above HIP that were called, each with the last of its calls that failed.
    pub libraries: BTreeMap<Library, Option<Seq>>,
    pub doubts: Vec<String>,
    pub cut_off: Option<String>,
    pub notes: Vec<String>,
}

impl Survey {
    pub fn of(trace: &Trace) -> Result<Self> {
        let mut shortfall = trace.shortfall();
        let cut_off = shortfall.take_if(|_| trace.facts.keeps_ns.is_some() && !trace.is_damaged());
        let doubts = shortfall.into_iter().chain(trace.facts.gaps.clone()).collect();
        let mut survey = Self { doubts, cut_off, ..Self::default() };
        survey.notes.extend(trace.facts.has_checkpoint().then(|| FROM_CHECKPOINT.into()));
        survey.notes.extend(trace.facts.cut_ns.filter(|_| trace.facts.end.is_none()).map(|_| WENT_ON.into()));
        if trace.header.light {
            survey.doubts.push(match Part::Contents.was_stripped(&trace.facts) {
                true => "the trace was stripped of its buffer contents: replay the one that it was made from".into(),
                false => "the trace holds no buffer contents or code: record it again without --light".into(),
            });
            return Ok(survey);
        }
        survey.doubts.extend(check_the_rest(trace).err().map(|damage| format!("{damage:#}")));
        let network = |path: &String| NETWORK_LIBRARIES.into_iter().find(|library| path.contains(library));
        let networks: Vec<_> = trace.facts.callers.iter().map(network).collect();
        let imports: Vec<_> = trace.model.functions.iter().map(imports).collect();
        let (mut threads, mut used_networks) = (vec![false; trace.facts.threads.len()], BTreeSet::new());
        let (mut has_collectives, mut lacks_collectives) = (false, false);
        visit_until_settled(trace, networks.iter().any(Option::is_some), |call| {
            let function = &trace.model[call.function];
            threads[call.thread.index()] |= function.library == Library::Hip && !function.traits.registers;
            survey.shares_memory |= imports[call.function.index()];
            // Loading such a library only registers its code.
            used_networks.extend(networks.get(call.caller.index()).copied().flatten().filter(|_| function.acts));
            if function.library.is_networked() {
                has_collectives |= function.traits.collective.is_some();
                lacks_collectives |= is_unrecorded(function, &call);
            } else if function.library.works_through_hip() {
                let failed = survey.libraries.entry(function.library).or_default();
                *failed = call
                    .status(function)
                    .filter(|&it| it != 0 && !function.is_answer(it))
                    .map(|_| call.seq)
                    .or(*failed);
                threads[call.thread.index()] = true;
            }
            threads[call.thread.index()]
        })?;
        let users = trace.facts.threads.iter().zip(threads).filter(|(_, used)| *used);
        survey.processes = users.map(|(thread, _)| thread.process).collect::<BTreeSet<_>>().into_iter().collect();
        if trace.facts.processes.iter().any(Process::has_network) {
            used_networks.retain(|library| !Library::is_networked_file(library));
        }
        match lacks_collectives {
            true => survey.doubts.push(NOT_RECORDED.into()),
            false => survey.notes.extend(has_collectives.then(|| STOOD_IN.into())),
        }
        let doubt = |library| format!("the program uses {library}, which brings in data that the trace does not hold");
        survey.doubts.extend(used_networks.into_iter().map(doubt));
        Ok(survey)
    }

    /// Keeps the processes that the user, or an experiment, is after.
    pub fn choose(&mut self, trace: &Trace, options: &Options, manner: &Manner) {
        if let Some(pid) = options.pid {
            let all = self.processes.len();
            self.processes.retain(|process| trace.facts.processes[process.index()].pid == pid);
            self.notes.extend((self.processes.len() < all).then(|| format!("only process {pid} was replayed")));
            self.doubts.extend(self.processes.is_empty().then(|| format!("process {pid} did not use the GPU")));
        }
        if let Some(chosen) = manner.stops_in.filter(|_| !self.shares_memory) {
            self.processes.retain(|&process| process == chosen);
        }
    }
}

/// Whether it opens what another process may have exported.
fn imports(function: &Function) -> bool {
    !function.library.is_networked()
        && function.params.iter().any(|param| match &param.meaning.role {
            Role::Points { direction, element, .. } => direction.is_read() && matches!(element.role, Role::Token),
            role => matches!(role, Role::Token | Role::Descriptor),
        })
}

/// Reads the parts of the file that a replay may have no use for, so that no damaged file passes as whole.
fn check_the_rest(trace: &Trace) -> Result<()> {
    let mut blobs = trace.blobs();
    trace.facts.codes.values().flat_map(|code| &code.blobs).try_for_each(|&id| blobs.blob(id).map(drop))?;
    (0..trace.span_chunks.len()).try_for_each(|index| trace.read_spans(index).map(drop))
}

/// Visits every call. `visit` returns whether the call's thread is known to use the GPU: with one process, and nothing but
/// HIP that we know, the later calls then have no more to tell.
fn visit_until_settled(trace: &Trace, has_network: bool, mut visit: impl FnMut(Call) -> bool) -> Result<()> {
    let facts = &trace.facts;
    let is_plain = |(library, _): &(Library, String)| *library == Library::Hip || library.needs_no_replay().is_some();
    let is_simple = !has_network
        && facts.threads.windows(2).all(|pair| pair[0].process == pair[1].process)
        && facts.processes.iter().flat_map(|process| &process.libraries).all(is_plain);
    for index in 0..trace.chunks.len() {
        let users = trace.read_chunk(index)?.calls().filter(|&call| visit(call)).count();
        if users > 0 && is_simple {
            break;
        }
    }
    Ok(())
}
