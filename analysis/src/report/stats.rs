//! Totals for kernels, copies and functions, and by line, range or shape.

use super::{Form, write_json};
use crate::filter::Filter;
use crate::follow::{Subject, each_call};
use crate::groups::{self, By, Groups};
use crate::source::Source;
use crate::totals::{Group, Row, Times, Total, Totals};
use crate::units;
use anyhow::Result;
use hiptape_formats::text::printable;
use serde_json::{Value as Json, json};
use std::io::Write;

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
    }
}

pub fn title(group: Group) -> &'static str {
    match group {
        Group::Kernels => "Kernels, by device time",
        Group::Copies => "Copies and fills, by device time",
        Group::Functions => "Functions, by host time",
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

/// With `by`, the text is only the groups, and the JSON has them too.
pub fn write(
    out: &mut dyn Write,
    source: &Source,
    filter: &Filter,
    by: Option<By>,
    form: Form,
) -> Result<Option<String>> {
    let (mut totals, mut groups) = (Totals::default(), by.map(Groups::new));
    let shortfall = each_call(source, |seen| {
        totals.add(seen, filter);
        groups.iter_mut().for_each(|groups| groups.add(seen, filter));
        Ok(())
    })?;
    let (rows, groups) = (totals.rows(source), groups.map(Groups::finish));
    if form == Form::Json {
        let group = |group| rows.iter().filter(|row| row.group == group).map(|row| json_of(row, source)).collect();
        let [kernels, copies, functions]: [Json; 3] = [Group::Kernels, Group::Copies, Group::Functions].map(group);
        let calls: u64 = rows.iter().filter(|row| row.group == Group::Functions).map(|row| row.total.count).sum();
        let mut object = json!({"calls": calls, "functions": functions, "kernels": kernels, "copies": copies});
        if let Some(groups) = groups {
            object["groups"] = groups.iter().map(json_of_group).collect();
        }
        write_json(out, &object)?;
        return Ok(shortfall);
    }
    if let Some((by, groups)) = by.zip(groups) {
        return write_groups(out, by, &groups).map(|()| shortfall);
    }
    if rows.is_empty() {
        writeln!(
            out,
            "{}",
            if filter.is_empty() { "The trace holds no calls." } else { "No call passes the filter." }
        )?;
    }
    for (index, rows) in rows.chunk_by(|a, b| a.group == b.group).enumerate() {
        let (group, gap) = (rows[0].group, if index == 0 { "" } else { "\n" });
        let titles: String = columns(group).iter().map(|column| format!("{:>11}", column.title)).collect();
        writeln!(out, "{gap}{}\n{titles}  name", title(group))?;
        for row in rows {
            let cells: String = columns(group).iter().map(|column| format!(" {:>10}", column.text(row))).collect();
            writeln!(out, "{cells}  {}{}", printable(&row.name), caveat(row))?;
        }
    }
    Ok(shortfall)
}

fn write_groups(out: &mut dyn Write, by: By, groups: &[groups::Group]) -> Result<()> {
    let (title, subject) = match by {
        By::Line => ("Lines", "kernel, copy or fill"),
        By::Range => ("Ranges", "kernel, copy or fill"),
        By::Shape => ("Products and convolutions", "product or convolution"),
    };
    if groups.is_empty() {
        return Ok(writeln!(out, "The trace has no {subject}, or none that passes the filter.")?);
    }
    let line = |[total, count, mean, p50, max, rate]: [&str; 6]| {
        let rate = if by == By::Shape { format!(" {rate:>13}") } else { String::new() };
        format!(" {total:>10} {count:>10}{rate} {mean:>10} {p50:>10} {max:>10}")
    };
    writeln!(out, "{title}, by device time\n{}  name", line(["total", "count", "mean", "p50", "max", "rate"]))?;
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

fn json_of(row: &Row, source: &Source) -> Json {
    let mut object = json_of_total(&row.name, &row.total);
    if let Subject::Function(function) = row.subject {
        object["library"] = json!(source.trace.model[function].library.name());
        object["errors"] = json!(row.total.errors);
    } else if row.group == Group::Copies {
        object["bytes"] = json!(row.total.bytes);
        object["bytes_per_second"] = json!(bytes_per_second(row));
    }
    object
}
