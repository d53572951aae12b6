//! Tries the methods that a symptom calls for, the cheapest first, until one gives the cause.

use crate::isolation::isolate;
use crate::kinds::{self, HARMLESS};
use crate::lab::Lab;
use crate::lead::{Launch, Lead, Method};
use crate::methods::outcome::{Outcome, Reach, is_out_of_time, obstacle};
use crate::methods::{doctor, memory, nans};
use crate::ranking::{self, Cause, is_root};
use crate::survey::Survey;
use crate::symptom;
use anyhow::Result;
use hiptape_analysis::doctor::{HANG_AFTER_NS, Kind, Severity};
use hiptape_analysis::source::Source;
use hiptape_analysis::units;
use hiptape_formats::ids::Seq;
use hiptape_replayer::{Level, Report, Verdict};
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

/// With a suspect at hand, `check` gets this long for the whole trace before it is given that launch alone.
const TIME_FOR_WHOLE_CHECK: Duration = Duration::from_secs(30);

pub struct Triage {
    pub(crate) symptom: String,
    pub(crate) has_failed: bool,
    pub(crate) cause: Option<Cause>,
    /// Other errors, and then what is only suspected.
    pub(crate) others: Vec<Lead>,
    pub(crate) ruled_out: Vec<String>,
    /// Each method that could not look at everything, and why.
    pub(crate) left_open: Vec<String>,
    pub(crate) has_unknown_tensors: bool,
    /// No GPU here could replay it.
    pub(crate) is_on_cpu: bool,
    /// A plain replay has the recorded failure.
    pub(crate) is_reproduced: bool,
    /// The call after whose failure the program gave up.
    fatal_call: Option<Seq>,
    pub(crate) isolated: Option<(Launch, NamedTempFile)>,
}

impl Triage {
    pub fn exit_status(&self) -> u8 {
        match (&self.cause, self.has_failed) {
            (Some(_), _) => 1,
            (None, true) => 3,
            (None, false) => 0,
        }
    }
}

struct Investigation<'a> {
    source: &'a Source,
    lab: Lab<'a>,
    survey: Survey,
    leads: Vec<Lead>,
    triage: Triage,
}

/// It leaves a quarter of the lab's time, for the reproducer.
pub fn investigate(lab: &Lab, source: &Source) -> Result<Triage> {
    let survey = Survey::of(source)?;
    let triage = Triage {
        symptom: String::new(),
        has_failed: symptom::has_failed(source),
        cause: None,
        others: Vec::new(),
        ruled_out: Vec::new(),
        left_open: Vec::new(),
        has_unknown_tensors: survey.has_unknown_tensors,
        is_on_cpu: false,
        is_reproduced: false,
        fatal_call: survey.last_failure.filter(|failure| survey.last_work < Some(*failure)),
        isolated: None,
    };
    let lab = lab.within(lab.time_left() / 4 * 3);
    let mut investigation = Investigation { source, lab, survey, leads: Vec::new(), triage };
    investigation.run()?;
    let Investigation { lab, mut leads, triage, .. } = investigation;
    let symptom = symptom::describe(source, leads.iter());
    let mut cause = ranking::choose(&mut leads);
    if let Some(cause) = &mut cause {
        cause.is_linked |= triage.fatal_call.is_some_and(|fatal| cause.lead.seqs().any(|seq| seq == fatal));
    }
    ranking::drop_repeats(&mut leads);
    Ok(Triage { symptom, cause, others: leads, is_on_cpu: lab.options.cpu, ..triage })
}

impl<'a> Investigation<'a> {
    fn run(&mut self) -> Result<()> {
        self.attempt(Method::Doctor { hang_after_ns: HANG_AFTER_NS });
        if self.source.trace.call_count() == 0 {
            return Ok(());
        }
        // What the doctor has found in a damaged trace still stands.
        let replayed = self.replay().inspect_err(|error| self.triage.left_open.push(format!("replaying: {error:#}")));
        let Ok(Some(replayed)) = replayed else { return Ok(()) };
        self.triage.is_reproduced = replayed.failure.is_some();
        self.weigh_hang(&replayed)?;
        let is_deadlock = self.leads.iter().any(|lead| lead.is_shown() && lead.is_held_up());
        if self.has_root() || is_deadlock || self.survey.work_calls == 0 {
            return Ok(());
        }
        let is_shown = |kind: &Kind| self.leads.iter().any(|lead| lead.kind() == *kind && lead.is_shown());
        // HIP 6 aborts over a trap, and no call then says so.
        let has_aborted = replayed.failure.is_some() && !is_shown(&kinds::CRASH) && !is_shown(&kinds::FAILED_CALL);
        match [kinds::GPU_FAULT, kinds::HANG].into_iter().find(is_shown).or(has_aborted.then_some(kinds::GPU_FAULT)) {
            Some(kind) => self.follow_failure(kind),
            None => self.follow_results(&replayed),
        }
        Ok(())
    }

    fn follow_failure(&mut self, kind: Kind) {
        if !self.attempt(Method::Sync(kind)) {
            self.attempt(Method::Orders);
        }
        if self.check() && kind == kinds::HANG {
            self.excuse_slow_kernels();
        }
        let failed = ranking::effect(&self.leads).and_then(|effect| effect.launch);
        if let Some(failed) = failed.filter(|_| self.survey.launches > 1) {
            let (lab, source) = (self.share(), self.source);
            self.step("searching for NaNs before it", || nans::before(&lab, source, failed));
        }
    }

    fn follow_results(&mut self, replayed: &Report) {
        let differs = replayed.first_difference.is_some() && !replayed.differs_only_where_unwritten;
        if self.survey.has_graphs && replayed.verdict == Verdict::Match {
            self.attempt(Method::Graphs);
        }
        if self.survey.launches > 0 {
            self.attempt(Method::Nans);
        }
        if differs && !self.has_root() {
            self.attempt(Method::Fills);
        }
        if !self.has_root() {
            self.attempt(Method::Orders);
        }
        let is_checked = self.check();
        let may_stray = !is_checked || self.triage.has_failed && self.survey.has_unknown_tensors;
        if may_stray && self.survey.launches > 0 && !self.has_root() {
            self.attempt(Method::Guard);
        }
        if self.leads.iter().any(Lead::is_shown) {
            return;
        }
        if differs && !is_out_of_time(replayed) {
            self.attempt(Method::Repeat);
        }
        if self.survey.has_unknown_tensors {
            if self.triage.has_failed && self.survey.has_graphs {
                self.attempt(Method::Pools);
            }
            self.triage
                .left_open
                .push("mistakes among the tensors inside a pool, which `record --tensors` shows".into());
        }
    }

    /// Whether a mistake has been shown that can explain a failure by itself.
    fn has_root(&self) -> bool {
        let last =
            ranking::effect(&self.leads).filter(|it| it.kind() == kinds::GPU_FAULT).and_then(|it| it.seqs().max());
        let can_explain =
            |lead: &&Lead| !HARMLESS.contains(&lead.kind()) && last.is_none_or(|last| lead.finding.seq <= last);
        self.leads.iter().filter(can_explain).any(is_root)
    }

    /// No step may take all the time that is left.
    fn share(&self) -> Lab<'a> {
        self.lab.within(self.lab.time_left() / 2)
    }

    /// Returns whether it looked at all that it is for.
    fn attempt(&mut self, method: Method) -> bool {
        let (lab, source) = (self.share(), self.source);
        self.step(method.title(), || method.run(&lab, source))
    }

    fn step(&mut self, title: &str, work: impl FnOnce() -> Result<Outcome>) -> bool {
        let started = Instant::now();
        self.lab.watcher.begins(title);
        let outcome = work().unwrap_or_else(|error| Outcome::unknown(format!("{error:#}")));
        let found = outcome.leads.iter().min_by_key(|lead| lead.finding.severity).map(|lead| {
            format!(
                "{} {} at #{}",
                if lead.is_shown() { "found" } else { "suspects" },
                lead.kind().name(),
                lead.finding.seq
            )
        });
        let text = match (found, &outcome.reach) {
            (Some(found), _) => found,
            (None, Reach::Whole(ruled_out)) => {
                self.triage.ruled_out.push(ruled_out.clone());
                "nothing".into()
            }
            (None, Reach::Part(why)) => {
                self.triage.left_open.push(format!("{title}: {why}"));
                format!("no answer: {why}")
            }
        };
        self.lab.watcher.ends(title, &text, started.elapsed());
        let is_whole = outcome.is_whole();
        self.leads.extend(outcome.leads);
        is_whole
    }

    /// The plain replay, with what came of it in words.
    fn replay_in(&self, lab: &Lab) -> Result<(Report, String)> {
        let (title, started) = (format!("replaying {}", lab.place()), Instant::now());
        lab.watcher.begins(&title);
        let report = lab.within(lab.time_left() / 2).replay(self.source, |replay| replay.run())?;
        let text = match (&report.failure, &report.first_difference, obstacle(&report)) {
            _ if report.level == Level::Library => "this GPU cannot run the recorded kernels".into(),
            (Some(failure), ..) => failure.clone(),
            (_, _, Some(why)) => why,
            (_, Some(it), _) if !report.differs_only_where_unwritten => {
                format!("{} (#{}) reads back other bytes than it did", it.call, it.seq)
            }
            _ if report.checked_bytes == 0 => "it runs, and there is no result to compare".into(),
            _ => format!("the same results, in {}", units::size(report.checked_bytes)),
        };
        lab.watcher.ends(&title, &text, started.elapsed());
        Ok((report, text))
    }

    /// Goes over to the CPU if that gets further than this machine's GPU. `None` if no kernel can be replayed.
    fn replay(&mut self) -> Result<Option<Report>> {
        let reach = |report: &Report| match (&report.failure, obstacle(report)) {
            _ if report.level == Level::Library => 0,
            (None, Some(_)) if !is_out_of_time(report) => report.calls,
            _ => u64::MAX,
        };
        let (mut report, mut text) = self.replay_in(&self.lab)?;
        if reach(&report) < u64::MAX && !self.lab.options.cpu && !self.source.trace.header.light {
            let on_cpu = self.replay_in(&self.lab.on_cpu())?;
            if reach(&on_cpu.0) > reach(&report) {
                ((report, text), self.lab) = (on_cpu, self.lab.on_cpu());
            }
        }
        let place = self.lab.place();
        match (&report.failure, obstacle(&report), report.verdict) {
            (None, None, Verdict::Match) => self.triage.ruled_out.push(format!("chance: a replay {place} has {text}")),
            (None, Some(_), _) | (None, _, Verdict::Diverged) => {
                self.triage.left_open.push(format!("replaying {place}: {text}"))
            }
            _ => {}
        }
        Ok((reach(&report) > 0).then_some(report))
    }

    /// A call that was waiting when the program was killed has hung if it waits for ever here too, and not if it returns.
    fn weigh_hang(&mut self, replayed: &Report) -> Result<()> {
        let hangs = || self.leads.iter().filter(|lead| lead.kind() == kinds::HANG);
        if hangs().count() == 0 || !self.triage.has_failed {
            return Ok(());
        }
        if let Some(failure) = replayed.failure.as_ref().filter(|failure| failure.contains("hangs again")) {
            if !hangs().any(Lead::is_shown) {
                self.leads = doctor::examine(self.source, doctor::BRIEF_HANG_NS)?.leads;
            }
            for hang in self.leads.iter_mut().filter(|lead| lead.kind() == kinds::HANG) {
                hang.evidence = format!("{} In a replay {}, {failure}.", hang.evidence, self.lab.place());
            }
        } else if replayed.doubt.is_none() && replayed.first_difference.is_none() && !self.lab.options.cpu {
            self.doubt_hangs("That call returns in a replay, so the program may only have been slow.");
        }
        Ok(())
    }

    /// Every kernel has been run on the CPU. If each came to an end there, a short wait for one was no hang.
    fn excuse_slow_kernels(&mut self) {
        let hangs = || self.leads.iter().filter(|lead| lead.kind() == kinds::HANG);
        let is_brief_wait_for_kernel = |lead: &Lead| {
            [Method::Doctor { hang_after_ns: doctor::BRIEF_HANG_NS }, Method::Sync(kinds::HANG)].contains(&lead.method)
                && lead.finding.calls.iter().any(|call| call.site.symbol.is_some())
                && !lead.is_held_up()
        };
        if hangs().all(is_brief_wait_for_kernel) {
            self.doubt_hangs("Every kernel comes to an end on the CPU, so the program may only have been slow.");
        }
    }

    fn doubt_hangs(&mut self, why: &str) {
        for hang in self.leads.iter_mut().filter(|lead| lead.kind() == kinds::HANG) {
            (hang.finding.severity, hang.evidence) = (Severity::Warning, why.into());
        }
    }

    /// Returns whether every kernel was checked.
    fn check(&mut self) -> bool {
        if self.survey.launches == 0 {
            return true;
        }
        let suspect = self.leads.iter().filter(|lead| lead.is_shown()).find_map(|lead| lead.launch);
        let suspect = suspect.filter(|_| !self.lab.options.cpu);
        let (share, source) = (self.share(), self.source);
        let lab = if suspect.is_some() { share.within(TIME_FOR_WHOLE_CHECK) } else { share };
        if self.step(Method::Check.title(), || memory::check(&lab, source)) {
            // It has seen every access, where the doctor could only suspect one.
            let is_settled = |lead: &Lead| {
                matches!(lead.method, Method::Doctor { .. })
                    && [kinds::STREAM_RACE, kinds::USE_AFTER_FREE].contains(&lead.kind())
            };
            self.leads.retain(|lead| lead.is_shown() || !is_settled(lead));
            return true;
        }
        let is_found = self.leads.iter().any(|lead| lead.method == Method::Check && lead.is_shown());
        if let Some(launch) = suspect.filter(|_| !is_found) {
            let (lab, mut isolated) = (self.lab.clone(), None);
            self.step(&format!("checking launch #{} alone on the CPU", launch.seq), || {
                let file = isolated.insert(isolate(&lab, source, launch)?);
                let Outcome { leads, reach } = memory::check(&lab, &Source::open(file.path())?)?;
                let leads = leads.into_iter().filter(|lead| lead.launch.is_some());
                let leads = leads.map(|lead| memory::in_whole_trace(lead, source, launch)).collect::<Result<_>>()?;
                Ok(Outcome { leads, reach })
            });
            self.triage.isolated = isolated.map(|file| (launch, file));
        }
        false
    }
}
