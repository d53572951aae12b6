//! The steps, and totals for kernels, copies and functions, and by line, range or shape.

use super::{Form, steps, write_json};
use crate::doctor::Handling;
use crate::filter::Filter;
use crate::follow::{Subject, each_call};
use crate::groups::{self, By, Groups};
use crate::pace::{Pace, Pacing, idle_rows};
use crate::source::Source;
use crate::tables::{Rows, Tables};
use crate::totals::{Group, Row, Times, Total};
use crate::units;
use anyhow::Result;
use hiptape_formats::text::printable;
use serde_json::{Value as Json, json};
use std::io::Write;

/// Of the causes of idle time, the text has so many.
const MAX_CAUSES: usize = 5;

pub struct Column {
    pub title: &'static str,
    /// What it sorts by. `None` where the trace does not say.
    pub value: fn(&Row) -> Option<u64>,
    format: fn(u64) -> String,
}

impl Column {
    pub fn text(&self, row: &Row) -> String {
        (self.value)(row).map_or("-".into(), self.format)
    }
}

const COUNT: Column = Column { title: "count", value: |row| Some(row.total.count), format: units::count };
const ERRORS: Column = Column { title: "errors", value: |row| Some(row.total.errors), format: units::count };
const BYTES: Column = Column { title: "bytes", value: |row| Some(row.total.bytes), format: units::size };
const BANDWIDTH: Column =
    Column { title: "bandwidth", value: bytes_per_second, format: |rate| units::bandwidth(rate, 1_000_000_000) };

macro_rules! time {
    ($field:ident) => {
        Column { title: stringify!($field), value: |row| row.times.map(|times| times.$field), format: units::duration }
    };
}

/// The most telling first, since a narrow screen drops the last.
pub fn columns(group: Group) -> &'static [Column] {
    match group {
        Group::Kernels => {
            &[time!(total), COUNT, time!(mean), time!(p50), time!(p99), time!(max), time!(min), time!(p90)]
        }
        Group::Copies => &[time!(total), COUNT, BYTES, BANDWIDTH, time!(p50), time!(p99), time!(max)],
        Group::Functions => &[time!(total), COUNT, ERRORS, time!(p50), time!(p99), time!(max), time!(mean), time!(p90)],
        Group::Lines | Group::Ranges => &[time!(total), COUNT, time!(mean), time!(p50), time!(max)],
        Group::Idle => &[time!(total), COUNT, time!(max)],
    }
}

pub fn title(group: Group) -> &'static str {
    match group {
        Group::Kernels => "Kernels, by device time",
        Group::Copies => "Copies and fills, by device time",
        Group::Functions => "Functions, by host time",
        Group::Lines => "Lines, by device time",
        Group::Ranges => "Ranges, by device time",
        Group::Idle => "Idle GPU in the steady run, by what the CPU was doing",
    }
}

/// Says how many of a row's durations are missing, if any are.
pub fn caveat(row: &Row) -> String {
    match (row.total.count - row.total.timed, row.group) {
        (missing @ 1.., Group::Functions) => format!(" ({} unfinished)", units::count(missing)),
        _ => untimed(&row.total),
    }
}

fn untimed(total: &Total) -> String {
    match total.count - total.timed {
        0 => String::new(),
        missing => format!(" ({} with no device time)", units::count(missing)),
    }
}

fn bytes_per_second(row: &Row) -> Option<u64> {
    row.times
        .filter(|times| times.total > 0)
        .map(|times| (row.total.timed_bytes as f64 * 1e9 / times.total as f64) as u64)
}

#[derive(Clone, Copy, Default)]
pub struct Request {
    /// With this, the text is only the groups, and the JSON has them too.
    pub by: Option<By>,
    /// The text folds nothing. The JSON never does.
    pub unfolds: bool,
}

pub fn write(
    out: &mut dyn Write,
    source: &Source,
    filter: &Filter,
    Request { by, unfolds }: Request,
    form: Form,
) -> Result<Option<String>> {
    let (mut tables, mut handling, mut groups) = (Tables::default(), Handling::default(), by.map(Groups::new));
    // Steps are those of the whole run.
    let mut pace = (filter.is_empty() && by.is_none()).then(Pace::default);
    let shortfall = each_call(source, |seen| {
        tables.add(seen, filter);
        handling.add(seen);
        pace.iter_mut().for_each(|pace| pace.add(seen));
        groups.iter_mut().for_each(|groups| groups.add(seen, filter));
        Ok(())
    })?;
    let (rows, groups) = (tables.rows(source, &handling.unhandled()), groups.map(Groups::finish));
    let pacings = pace.map(|pace| pace.pacings());
    match by.zip(groups.as_deref()) {
        _ if form == Form::Json => write_json(out, &json_of_all(source, &rows, groups.as_deref(), pacings.as_deref()))?,
        Some((by, groups)) => write_groups(out, by, groups)?,
        None if rows.all.is_empty() && filter.is_empty() => writeln!(out, "The trace holds no calls.")?,
        None if rows.all.is_empty() => writeln!(out, "No call passes the filter.")?,
        None => {
            write_steps(out, source, &pacings.unwrap_or_default(), unfolds)?;
            // A filter may ask for the very calls that are folded.
            let folds = !unfolds && !rows.folded.is_empty();
            write_tables(out, if folds { &rows.folded } else { &rows.all })?;
            if let Some(left_out) = rows.left_out().filter(|_| folds) {
                writeln!(out, "\nLeft out: {left_out}. --all shows them, and whole names.")?;
            }
        }
    }
    Ok(shortfall)
}

fn write_steps(out: &mut dyn Write, source: &Source, pacings: &[Pacing], unfolds: bool) -> Result<()> {
    let found: Vec<_> = pacings.iter().filter_map(|it| Some((it.process, it.steps.as_ref()?))).collect();
    for (process, found) in &found {
        let processes = &source.trace.facts.processes;
        let pid = if processes.len() > 1 { format!("pid {}: ", processes[process.index()].pid) } else { "".into() };
        writeln!(out, "{pid}{}\nThe GPU after the first: {}\n", steps::headline(found), steps::shares(&found.steady))?;
    }
    let mut idle = if found.is_empty() { Vec::new() } else { idle_rows(pacings, source) };
    idle.truncate(if unfolds { usize::MAX } else { MAX_CAUSES });
    write_tables(out, &idle)?;
    Ok(write!(out, "{}", if idle.is_empty() { "" } else { "\n" })?)
}

fn write_tables(out: &mut dyn Write, rows: &[Row]) -> Result<()> {
    for (index, rows) in rows.chunk_by(|a, b| a.group == b.group).enumerate() {
        let (group, gap) = (rows[0].group, if index == 0 { "" } else { "\n" });
        let titles: String = columns(group).iter().map(|column| format!("{:>11}", column.title)).collect();
        writeln!(out, "{gap}{}\n{titles}  name", title(group))?;
        for row in rows {
            let cells: String = columns(group).iter().map(|column| format!(" {:>10}", column.text(row))).collect();
            writeln!(out, "{cells}  {}{}", printable(&row.name), caveat(row))?;
        }
    }
    Ok(())
}

fn write_groups(out: &mut dyn Write, by: By, groups: &[groups::Group]) -> Result<()> {
    let (title, subject) = match by {
        By::Line => (title(Group::Lines), "kernel, copy or fill"),
        By::Range => (title(Group::Ranges), "kernel, copy or fill"),
        By::Shape => ("Products and convolutions, by device time", "product or convolution"),
    };
    if groups.is_empty() {
        return Ok(writeln!(out, "The trace has no {subject}, or none that passes the filter.")?);
    }
    let line = |[total, count, mean, p50, max, rate]: [&str; 6]| {
        let rate = if by == By::Shape { format!(" {rate:>13}") } else { String::new() };
        format!(" {total:>10} {count:>10}{rate} {mean:>10} {p50:>10} {max:>10}")
    };
    writeln!(out, "{title}\n{}  name", line(["total", "count", "mean", "p50", "max", "rate"]))?;
    for group in groups {
        let times = group.times().map(|it| [it.total, it.mean, it.p50, it.max].map(units::duration));
        let [total, mean, p50, max] = times.unwrap_or(["-"; 4].map(String::from));
        let (count, rate) =
            (units::count(group.total.count), group.flops_per_second().map_or("-".into(), units::flop_rate));
        let cells = line([&total, &count, &mean, &p50, &max, &rate]);
        writeln!(out, "{cells}  {}{}", printable(&group.name), untimed(&group.total))?;
    }
    Ok(())
}

fn json_of_all(source: &Source, rows: &Rows, groups: Option<&[groups::Group]>, pacings: Option<&[Pacing]>) -> Json {
    let of = |group| rows.all.iter().filter(move |row| row.group == group);
    let [kernels, copies, functions]: [Json; 3] = [Group::Kernels, Group::Copies, Group::Functions]
        .map(|group| of(group).map(|row| json_of(row, rows, source)).collect());
    let calls: u64 = of(Group::Functions).map(|row| row.total.count).sum();
    let mut object = json!({"calls": calls, "functions": functions, "kernels": kernels, "copies": copies});
    if let Some(groups) = groups {
        object["groups"] = groups.iter().map(json_of_group).collect();
    }
    if let Some(pacings) = pacings {
        let pid = |pacing: &Pacing| source.trace.facts.processes[pacing.process.index()].pid;
        object["steps"] = pacings.iter().filter_map(|it| Some(steps::json_of(it.steps.as_ref()?, pid(it)))).collect();
        object["idle"] = idle_rows(pacings, source).iter().map(|row| json_of_total(&row.name, &row.total)).collect();
    }
    object
}

fn json_of_group(group: &groups::Group) -> Json {
    let mut object = json_of_total(&group.name, &group.total);
    if let Some(flops) = group.flops {
        object["flops"] = json!(flops as u64);
        object["flops_per_second"] = json!(group.flops_per_second().map(|rate| rate as u64));
    }
    object
}

fn json_of_total(name: &str, total: &Total) -> Json {
    let times = total.times();
    let time = |field: fn(Times) -> u64| times.map(field);
    json!({
        "name": name,
        "count": total.count,
        "timed": total.timed,
        "total_ns": time(|times| times.total),
        "mean_ns": time(|times| times.mean),
        "min_ns": time(|times| times.min),
        "p50_ns": time(|times| times.p50),
        "p90_ns": time(|times| times.p90),
        "p99_ns": time(|times| times.p99),
        "max_ns": time(|times| times.max),
    })
}

fn json_of(row: &Row, rows: &Rows, source: &Source) -> Json {
    let mut object = json_of_total(&row.name, &row.total);
    if let Subject::Function(function) = row.subject {
        object["library"] = json!(source.trace.model[function].library.name());
        object["errors"] = json!(row.total.errors);
        object["handled"] = json!(rows.handled.get(&function).unwrap_or(&0));
    } else if row.group == Group::Copies {
        object["bytes"] = json!(row.total.bytes);
        object["bytes_per_second"] = json!(bytes_per_second(row));
    }
    object
}
