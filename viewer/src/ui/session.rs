//! What all screens share: the files, the selected call, the cursor, and the search under way.

use super::canvas::wrap;
use super::details::{Details, LABEL_WIDTH, labelled};
use super::ranks::{self, Ranks, Sighting, Twin};
use super::task::Task;
use crate::index::graphs::GraphAt;
use crate::index::{Direction, Indexer, Progress, Snapshot};
use hiptape_analysis::filter::Filter;
use hiptape_analysis::follow::{Seen, union};
use hiptape_analysis::pace::{Step, Steps};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::source::Source;
use hiptape_formats::ids::{ProcessId, Seq};
use std::ops::Range;
use std::sync::Arc;

pub struct File {
    indexer: Indexer,
    pub snapshot: Arc<Snapshot>,
    /// When its recording began, on the axis that all files share.
    pub offset_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScreenId {
    Overview,
    Timeline,
    Graphs,
    Calls,
    Memory,
    Statistics,
}

/// A call, or one piece of its work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Selection {
    pub seq: Seq,
    pub work: Option<u32>,
}

/// One of the listed steps of a process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepAt {
    pub file: usize,
    pub process: ProcessId,
    pub index: usize,
}

type Find = Arc<dyn Fn(&Snapshot, &Progress) -> Option<Seq> + Send + Sync>;

struct Search {
    /// Completes "no ...".
    sought: String,
    find: Find,
    /// What to select of the call that is found.
    work: Option<u32>,
    task: Task<(), Option<Seq>>,
}

/// The search for the selected collective on another rank.
struct Link {
    own: Twin,
    other: Twin,
    task: Task<(), [Option<Sighting>; 2]>,
}

pub struct Session {
    pub files: Vec<File>,
    /// The file that the selection lies in.
    pub file: usize,
    pub screen: ScreenId,
    pub selection: Option<Selection>,
    /// The timeline has yet to move to the selection.
    pub has_jumped: bool,
    /// The graphs screen has yet to show this.
    pub wanted_graph: Option<GraphAt>,
    /// And the timeline this.
    pub wanted_step: Option<StepAt>,
    /// What a healthy run has too is out of sight.
    pub folds: bool,
    pub cursor_ns: u64,
    pub message: Option<Phrase>,
    /// The last frame lacked something that is being read.
    pub is_waiting: bool,
    pub ranks: Ranks,
    link: Option<Link>,
    /// The newest snapshot that the files' offsets come from. `None` once a link has set one.
    aligned_at: Option<u64>,
    history: Vec<(ScreenId, usize, Option<Selection>)>,
    details: Task<(usize, Seq), Option<Arc<Details>>>,
    search: Option<Search>,
}

impl Session {
    pub fn new(sources: Vec<Source>, filter: Filter) -> Self {
        let first = sources.iter().map(|source| source.trace.header.started_unix_ns).min().unwrap_or(0);
        let filter = Arc::new(filter);
        let open = |source: Source| {
            let offset_ns = source.trace.header.started_unix_ns - first;
            let indexer = Indexer::start(source.into(), filter.clone());
            File { snapshot: indexer.latest(), indexer, offset_ns }
        };
        Self {
            files: sources.into_iter().map(open).collect(),
            file: 0,
            screen: ScreenId::Overview,
            selection: None,
            has_jumped: false,
            wanted_graph: None,
            wanted_step: None,
            folds: true,
            cursor_ns: 0,
            message: None,
            is_waiting: false,
            ranks: Ranks::default(),
            link: None,
            aligned_at: Some(0),
            history: Vec::new(),
            details: Task::default(),
            search: None,
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.files[self.file].snapshot.clone()
    }

    pub fn offset_ns(&self) -> u64 {
        self.files[self.file].offset_ns
    }

    pub fn end_ns(&self) -> u64 {
        self.files.iter().map(|file| file.snapshot.end_ns().saturating_add(file.offset_ns)).max().unwrap_or(0)
    }

    /// A trace that begins with a checkpoint may do so hours into its job.
    pub fn whole_time(&self) -> Range<u64> {
        let starts = self.files.iter().map(|file| file.snapshot.source.trace.start_ns().saturating_add(file.offset_ns));
        starts.min().unwrap_or(0)..self.end_ns()
    }

    pub fn set_filter(&mut self, filter: Filter) {
        let filter = Arc::new(filter);
        for file in &mut self.files {
            file.indexer = Indexer::start(file.snapshot.source.clone(), filter.clone());
        }
    }

    pub fn choose_file(&mut self, file: usize) {
        if std::mem::replace(&mut self.file, file) != file {
            (self.selection, self.search, self.link) = (None, None, None);
        }
    }

    pub fn say(&mut self, text: impl AsRef<str>) {
        self.message = Some(Phrase::of(Tone::Warning, text));
    }

    pub fn select(&mut self, seq: Seq, work: Option<u32>) {
        (self.selection, self.has_jumped) = (Some(Selection { seq, work }), true);
    }

    /// Moves in a way that [`Self::go_back`] undoes.
    pub fn go(&mut self, screen: ScreenId, seq: Option<Seq>) {
        self.history.push((self.screen, self.file, self.selection));
        self.screen = screen;
        seq.into_iter().for_each(|seq| self.select(seq, None));
    }

    pub fn go_back(&mut self) {
        if self.search.take().is_none()
            && self.link.take().is_none()
            && let Some(place) = self.history.pop()
        {
            (self.screen, self.file, self.selection) = place;
            self.has_jumped = self.selection.is_some();
        }
    }

    /// Those of the selected call, once they have been read.
    pub fn details(&self) -> Option<Arc<Details>> {
        self.details.get(&(self.file, self.selection?.seq))?.clone()
    }

    /// Those of the last call that was read, which spares a flicker while the next ones load.
    pub fn recent_details(&self) -> Option<Arc<Details>> {
        self.selection.and(self.details.last()).filter(|((file, _), _)| *file == self.file)?.1.clone()
    }

    /// Where a search from the selection begins.
    pub fn origin(&self, direction: Direction) -> Seq {
        match (self.selection, direction) {
            (Some(selection), Direction::Forward) => Seq(selection.seq.0 + 1),
            (Some(selection), Direction::Backward) => selection.seq,
            (None, Direction::Forward) => Seq(0),
            (None, Direction::Backward) => Seq(u64::MAX),
        }
    }

    pub fn search(
        &mut self,
        sought: String,
        find: impl Fn(&Snapshot, &Progress) -> Option<Seq> + Send + Sync + 'static,
    ) {
        self.search = Some(Search { sought, find: Arc::new(find), work: None, task: Task::default() });
    }

    /// Selects the range that a call began. Its span belongs to the call that ended it, if any did.
    pub fn select_range(&mut self, began: Seq) {
        self.search(String::new(), move |snapshot, progress| {
            Some(snapshot.end_of_range(began, progress).unwrap_or(began))
        });
        self.search.iter_mut().for_each(|search| search.work = Some(0));
    }

    pub fn search_calls(
        &mut self,
        sought: String,
        from: Seq,
        direction: Direction,
        test: impl Fn(&Seen) -> bool + Send + Sync + 'static,
    ) {
        self.search(sought, move |snapshot, progress| snapshot.find(from, direction, 1, progress, &test).pop());
    }

    /// The call that the search under way has reached.
    pub fn search_progress(&self) -> Option<u64> {
        self.search.as_ref()?.task.reached()
    }

    /// Takes in what the other threads have finished.
    pub fn update(&mut self) {
        self.files.iter_mut().for_each(|file| file.snapshot = file.indexer.latest());
        self.is_waiting = !self.ranks.update(&snapshots(&self.files));
        self.align();
        self.follow_link();
        let snapshot = self.snapshot();
        if let Some(search) = &mut self.search {
            let find = search.find.clone();
            search.task.want((), &snapshot, move |snapshot, progress| find(snapshot, progress));
            match search.task.get(&()).copied() {
                Some(Some(seq)) => {
                    let (stays, work) = (matches!(self.screen, ScreenId::Timeline | ScreenId::Calls), search.work);
                    self.go(if stays { self.screen } else { ScreenId::Calls }, None);
                    self.select(seq, work);
                }
                Some(None) => self.message = Some(Phrase::of(Tone::Warning, format!("no {}", search.sought))),
                None => self.is_waiting = true,
            }
            self.search.take_if(|_| !self.is_waiting);
        }
        self.load_details();
    }

    pub fn load_details(&mut self) {
        let Some(Selection { seq, .. }) = self.selection else { return };
        let read = move |snapshot: &Snapshot, progress: &Progress| Details::read(snapshot, seq, progress).map(Arc::new);
        self.is_waiting |= !self.details.want((self.file, seq), &self.snapshot(), read);
    }
}

/// Steps.
impl Session {
    /// One of those of a process, or if it has none, of the file's busiest.
    pub fn step(
        &self,
        file: usize,
        process: Option<ProcessId>,
        choose: impl Fn(&Steps) -> Option<usize>,
    ) -> Option<StepAt> {
        let all = &self.files[file].snapshot.steps;
        let (process, steps) = all.iter().find(|(own, _)| Some(*own) == process).or(all.first())?;
        Some(StepAt { file, process: *process, index: choose(steps).filter(|index| *index < steps.listed.len())? })
    }

    pub fn steps_at(&self, at: StepAt) -> Option<(&Steps, &Step)> {
        let (_, steps) = self.files[at.file].snapshot.steps.iter().find(|(process, _)| *process == at.process)?;
        Some((steps, steps.listed.get(at.index)?))
    }

    /// On the axis that all files share.
    pub fn time_of(&self, at: StepAt) -> Option<Range<u64>> {
        let (time, offset_ns) = (&self.steps_at(at)?.1.time, self.files[at.file].offset_ns);
        Some(time.start.saturating_add(offset_ns)..time.end.saturating_add(offset_ns))
    }

    /// Of every file's steps but the first.
    pub fn steady_time(&self) -> Option<Range<u64>> {
        union(self.files.iter().flat_map(|file| {
            file.snapshot.steps.iter().filter_map(|(_, steps)| {
                let (first, last) = (steps.listed.iter().find(|step| step.number > 1)?, steps.listed.last()?);
                Some(first.time.start.saturating_add(file.offset_ns)..last.time.end.saturating_add(file.offset_ns))
            })
        }))
    }

    /// `sought` completes "no ...".
    pub fn show_step(&mut self, step: Option<StepAt>, sought: &str) {
        let snapshot = self.snapshot();
        match step {
            Some(step) => {
                if self.screen != ScreenId::Timeline {
                    self.go(ScreenId::Timeline, None);
                }
                self.choose_file(step.file);
                (self.wanted_step, self.selection, self.has_jumped) = (Some(step), None, false);
            }
            None if !snapshot.is_indexed() => self.say("the steps are known once the whole trace has been read"),
            None if snapshot.steps.is_empty() => self.say("no steps: no range or timed work repeats through the run"),
            None => self.say(format!("no {sought}")),
        }
    }
}

/// What takes several ranks.
impl Session {
    fn align(&mut self) {
        let newest = self.files.iter().map(|file| file.snapshot.generation).max();
        if self.aligned_at.is_some() && std::mem::replace(&mut self.aligned_at, newest) != newest {
            self.set_starts(&ranks::starts(&snapshots(&self.files)));
        }
    }

    fn set_starts(&mut self, starts: &[i128]) {
        let first = starts.iter().min().unwrap_or(&0);
        for (file, start) in self.files.iter_mut().zip(starts) {
            file.offset_ns = (start - first).try_into().unwrap_or(u64::MAX);
        }
    }

    pub fn seek_twin(&mut self, direction: Direction) {
        let Some((details, selection)) = self.details().zip(self.selection) else { return };
        let Some(numbered) = details.collectives(selection.work).find(|it| it.number.is_some()) else {
            return self.say("choose a collective first");
        };
        let Some(other) = Twin::of(numbered, &snapshots(&self.files), direction) else {
            return self.say("no other rank of this collective is in these files");
        };
        let own = other.on(self.file, numbered.request.collective.member.rank);
        self.link = Some(Link { own, other, task: Task::default() });
    }

    fn follow_link(&mut self) {
        let Some(Link { own, other, task }) = &mut self.link else { return };
        let (own, other, here) = (*own, *other, self.files[own.file].snapshot.clone());
        task.want((), &self.files[other.file].snapshot, move |there, progress| {
            [own.find(&here, progress), other.find(there, progress)]
        });
        let Some(&[from, to]) = task.get(&()) else { return self.is_waiting = true };
        self.link = None;
        let Some(to) = to else { return self.say(format!("rank {} has no such collective", other.rank)) };
        let ends = from.and_then(|from| from.common_end_ns).zip(to.common_end_ns);
        if let Some((own_ns, other_ns)) = ends.filter(|_| own.file != other.file) {
            let mut starts: Vec<i128> = self.files.iter().map(|file| file.offset_ns.into()).collect();
            starts[other.file] = starts[own.file] + i128::from(own_ns) - i128::from(other_ns);
            self.set_starts(&starts);
            self.aligned_at = None;
        }
        let work = to.work.filter(|_| self.selection.is_some_and(|selection| selection.work.is_some()));
        self.go(self.screen, None);
        self.choose_file(other.file);
        self.select(work.map_or(to.call, |(seq, _)| seq), work.map(|(_, index)| index));
    }

    /// Returns false unless the selected call is on show, and stuck for want of another rank.
    pub fn go_to_culprit(&mut self) -> bool {
        let details = self.details().filter(|_| matches!(self.screen, ScreenId::Timeline | ScreenId::Calls));
        let Some(culprit) = details.and_then(|details| self.ranks.culprit_for(self.file, &details)) else {
            return false;
        };
        self.go(ScreenId::Calls, None);
        self.choose_file(culprit.file);
        culprit.seq.into_iter().for_each(|seq| self.select(seq, None));
        true
    }

    /// What the other ranks' traces say of a call.
    pub fn job_lines(&self, details: &Details, width: i64) -> Vec<Phrase> {
        let culprit = self.ranks.culprit_for(self.file, details).map(|culprit| {
            labelled("stuck", Phrase::of(Tone::Error, format!("held up by {}; enter goes there", culprit.name)))
        });
        let own =
            self.ranks.findings().filter(|(file, finding)| *file == Some(self.file) && finding.seq == details.seq);
        let lines = culprit.into_iter().chain(own.map(|(_, finding)| finding.headline()));
        lines.flat_map(|line| wrap(&line, width, LABEL_WIDTH)).collect()
    }
}

fn snapshots(files: &[File]) -> Vec<&Arc<Snapshot>> {
    files.iter().map(|file| &file.snapshot).collect()
}

pub fn further(direction: Direction) -> &'static str {
    if direction == Direction::Forward { "later" } else { "earlier" }
}
