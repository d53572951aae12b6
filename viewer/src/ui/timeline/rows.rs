//! The timeline's rows: a heading for each file, process and device, and the lanes under them.

use crate::ui::session::{File, Session};
use hiptape_analysis::lanes::{LaneId, Level, Owner, Sums};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::ranges::RangeLevel;
use hiptape_analysis::source::{Source, file_name};
use hiptape_analysis::units;
use hiptape_formats::ids::ProcessId;
use std::cmp::Reverse;
use std::ops::Range;

pub struct Row {
    pub file: usize,
    pub label: Phrase,
    /// `None` for a heading.
    pub lane: Option<LaneId>,
}

fn process_heading(source: &Source, process: ProcessId, names_file: bool) -> Phrase {
    let process = &source.trace.facts.processes[process.index()];
    let program = process.command.first().map_or("", |program| file_name(program));
    let file = if names_file { format!("{}: ", source.name()) } else { String::new() };
    Phrase::of(Tone::Strong, format!("{file}process {}", process.pid)).and(Tone::Faint, format!(" {program}"))
}

fn device_heading(source: &Source, process: ProcessId, device: u32) -> Phrase {
    let known = source.trace.facts.processes[process.index()].devices.get(device as usize);
    Phrase::of(Tone::Strong, format!("GPU {device}"))
        .and(Tone::Faint, known.map_or(String::new(), |known| format!(" {}", known.name)))
}

/// `above` is the level of its owner's lane before it.
fn label(source: &Source, id: LaneId, above: Option<Level>) -> Phrase {
    let is_first = above.is_none();
    let name = match id.owner {
        _ if !is_first => Phrase::default(),
        Owner::Thread(thread) => source.thread_label(thread).into(),
        Owner::Stream(stream) => stream.to_string().into(),
    };
    match (id.owner, id.level) {
        (_, Level::Queued) => name.and(Tone::Faint, " queued"),
        (Owner::Thread(thread), _) if is_first => {
            name.and(Tone::Faint, format!(" {}", source.trace.facts.threads[thread.index()].name))
        }
        (_, Level::Stacked(_)) if matches!(above, Some(Level::Range(_))) => Phrase::of(Tone::Faint, " calls"),
        (_, Level::Range(RangeLevel::Marker)) => Phrase::of(Tone::Faint, " markers"),
        _ => name,
    }
}

/// Each file's lanes, with the streams of one device together.
fn lanes(session: &Session) -> impl Iterator<Item = (usize, &Source, LaneId)> {
    session.files.iter().enumerate().flat_map(|(index, file)| {
        let mut ids: Vec<_> = file.snapshot.index.lanes.iter().map(|(id, _)| id).collect();
        ids.sort_by_key(|id| (id.process, device_of(*id)));
        ids.into_iter().map(move |id| (index, file.snapshot.source.as_ref(), id))
    })
}

/// Of a time on the axis that all files share.
fn sums(session: &Session, file: usize, id: LaneId, time: &Range<u64>) -> Sums {
    let File { snapshot, offset_ns, .. } = &session.files[file];
    let own = time.start.saturating_sub(*offset_ns)..time.end.saturating_sub(*offset_ns);
    snapshot.index.lanes.get(id).map(|lane| lane.sums(&own)).unwrap_or_default()
}

pub fn device_of(id: LaneId) -> Option<u32> {
    if let Owner::Stream(stream) = id.owner { Some(stream.device()) } else { None }
}

impl Row {
    pub fn is_spacer(&self) -> bool {
        self.lane.is_none() && self.label.width() == 0
    }
}

/// With an empty row between threads and streams, where they still fit into `height` then.
/// With a time, only the lanes that have something in it.
pub fn all_rows(session: &Session, height: i64, time: Option<Range<u64>>) -> Vec<Row> {
    let (mut rows, mut last) = (Vec::new(), None::<(usize, LaneId)>);
    let is_shown = |&(file, _, id): &(usize, &Source, LaneId)| {
        time.as_ref().is_none_or(|time| sums(session, file, id, time).count > 0)
    };
    let (shown, folded): (Vec<_>, Vec<_>) = lanes(session).partition(is_shown);
    for (file, source, id) in shown {
        let before = last
            .replace((file, id))
            .filter(|(other, last)| *other == file && last.process == id.process)
            .map(|(_, last)| last);
        if !rows.is_empty() && before.is_none_or(|before| before.owner != id.owner) {
            rows.push(Row { file, label: Phrase::default(), lane: None });
        }
        if before.is_none() {
            let mut label = process_heading(source, id.process, session.files.len() > 1);
            if let count @ 1.. = folded.iter().filter(|it| (it.0, it.2.process) == (file, id.process)).count() {
                label.push(Tone::Faint, format!("  (. unfolds {})", units::counted(count as u64, "idle lane")));
            }
            rows.push(Row { file, label, lane: None });
        }
        if let Some(device) = device_of(id).filter(|device| before.and_then(device_of) != Some(*device)) {
            rows.push(Row { file, label: device_heading(source, id.process, device), lane: None });
        }
        let label = label(source, id, before.filter(|before| before.owner == id.owner).map(|before| before.level));
        rows.push(Row { file, label: Phrase::from(" ").then(label), lane: Some(id) });
    }
    if rows.len() as i64 > height {
        rows.retain(|row| !row.is_spacer());
    }
    rows
}

/// The first lane of each stream, and then of each thread. Where there are steps, the busiest in those come first.
pub fn summary_rows(session: &Session) -> Vec<Row> {
    let mut lanes: Vec<_> = lanes(session).filter(|(.., id)| !matches!(id.level, Level::Range(_))).collect();
    lanes.dedup_by_key(|(file, _, id)| (*file, id.process, id.owner));
    let steady = session.steady_time().filter(|_| session.folds);
    let in_steps =
        |&(file, _, id): &(usize, &Source, LaneId)| steady.as_ref().map(|time| sums(session, file, id, time));
    lanes.retain(|lane| in_steps(lane).is_none_or(|sums| sums.count > 0));
    lanes.sort_by_cached_key(|lane| (device_of(lane.2).is_none(), in_steps(lane).map(|it| Reverse(it.busy_ns))));
    let has_other_gpus = lanes.iter().any(|(.., id)| device_of(*id) > Some(0));
    let row = |(file, source, id): (usize, &Source, LaneId)| {
        let places = [
            (session.files.len() > 1).then(|| source.name().trim_end_matches(".hiptape").into()),
            (source.trace.facts.processes.len() > 1)
                .then(|| source.trace.facts.processes[id.process.index()].pid.to_string()),
            device_of(id).filter(|_| has_other_gpus).map(|device| format!("GPU {device}")),
        ];
        let place: String = places.into_iter().flatten().map(|place| place + " ").collect();
        Row { file, label: Phrase::of(Tone::Faint, place).then(label(source, id, None)), lane: Some(id) }
    };
    lanes.into_iter().map(row).collect()
}

/// The columns that the labels take.
pub fn gutter(rows: &[Row], width: i64) -> i64 {
    let widest = rows.iter().filter(|row| row.lane.is_some()).map(|row| row.label.width()).max().unwrap_or(0);
    (widest as i64 + 2).max(14).min(width / 4 + 1)
}
