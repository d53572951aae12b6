//! Memory in use over time, and the allocations and tensors that are alive at the cursor.

use super::axis::Axis;
use super::canvas::{Canvas, Scroll, within};
use super::keys::{self, Action, Binding, key};
use super::screen::{Screen, next_named};
use super::session::{ScreenId, Session};
use super::task::Task;
use super::theme;
use super::timeline::from_below;
use crate::index::memory::{Residence, Usage};
use crate::index::{Direction, Progress, Snapshot};
use hiptape_analysis::follow::Made;
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_state::{Tensor, Tensors};
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Style};

const GUTTER: i64 = 11;
/// A chart with its heading takes at least this many rows.
const CHART_ROWS: i64 = 4;

type Chart = (ProcessId, Residence);

#[derive(Default)]
pub struct MemoryScreen {
    /// `None` while it shows the whole run.
    zoomed: Option<Axis>,
    axis: Axis,
    charts: Scroll,
    list: Scroll,
    alive: Task<(usize, Chart, u64), Vec<Row>>,
    has_opened: bool,
    /// Where the charts lie, with the rows of each, and where the list does.
    charts_area: (Rect, i64),
    list_area: Rect,
}

/// An allocation, or a tensor in the one above it.
#[derive(Clone)]
struct Row {
    name: String,
    is_tensor: bool,
    address: u64,
    size: u64,
    by: Seq,
    at_ns: u64,
    remark: String,
}

/// The largest first.
fn read_alive(snapshot: &Snapshot, (process, place): Chart, time_ns: u64, progress: &Progress) -> Vec<Row> {
    let follower = snapshot.follower_at(time_ns, progress);
    let Some(process) = follower.processes().get(process.index()) else { return Vec::new() };
    let here = process.state.allocations.iter().filter(|allocation| Residence::of(allocation) == Some(place));
    let mut alive: Vec<_> = here.map(|allocation| process.made(*allocation)).collect();
    alive.sort_by_key(|made| (std::cmp::Reverse(made.allocation.size), made.by));
    alive.into_iter().flat_map(|made| rows_of(made, &process.state.tensors)).collect()
}

fn rows_of(Made { allocation, by, at_ns }: Made, tensors: &Tensors) -> Vec<Row> {
    let row = |tensor: &Tensor| Row {
        name: format!(" {tensor}"),
        is_tensor: true,
        address: tensor.address,
        size: tensor.size,
        by: tensor.made_by,
        at_ns: tensor.made_ns,
        remark: Vec::from_iter(tensor.form().as_deref().into_iter().chain(tensor.operator.as_deref())).join(" "),
    };
    let mut rows: Vec<_> = tensors.overlapping(allocation.range()).map(row).collect();
    rows.sort_by_key(|row| (std::cmp::Reverse(row.size), row.by));
    let (name, address, size) = (allocation.to_string(), allocation.address, allocation.size);
    let free = size.saturating_sub(rows.iter().map(|row| row.size).sum());
    let remark = if rows.is_empty() { String::new() } else { format!("{} free", units::size(free)) };
    rows.insert(0, Row { name, is_tensor: false, address, size, by, at_ns, remark });
    rows
}

fn title(snapshot: &Snapshot, (process, place): Chart, usage: &Usage) -> Phrase {
    let processes = &snapshot.source.trace.facts.processes;
    let process = &processes[process.index()];
    let (name, capacity) = match place {
        Residence::Device(device) => {
            (format!("GPU {device}"), process.devices.get(device as usize).map(|device| device.memory))
        }
        Residence::Host => ("Pinned host memory".into(), None),
    };
    let name = if processes.len() > 1 { format!("{name}, process {}", process.pid) } else { name };
    let capacity = capacity.map(|capacity| format!(" of {}", units::size(capacity))).unwrap_or_default();
    Phrase::of(Tone::Strong, name)
        .and(Tone::Faint, "  peak ")
        .and(Tone::Plain, units::size(usage.peak))
        .and(Tone::Faint, capacity)
}

impl MemoryScreen {
    fn draw_chart(&self, session: &Session, usage: &Usage, color: Color, canvas: &mut Canvas) {
        let rows = canvas.height();
        canvas.text_right(GUTTER - 1, rows - 1, &Phrase::of(Tone::Faint, "0"));
        canvas.text_right(GUTTER - 1, 0, &Phrase::of(Tone::Faint, units::size(usage.peak)));
        let cursor = self.axis.column(session.cursor_ns);
        for x in 0..self.axis.columns {
            let bytes = usage.highest(&self.axis.cell_in(x, session.offset_ns()));
            let eighths = (8.0 * rows as f64 * bytes as f64 / usage.peak.max(1) as f64).ceil() as i64;
            for row in 0..rows {
                let style = if x == cursor { Style::new() } else { Style::new().fg(color) };
                match eighths - 8 * row {
                    left @ 1.. => canvas.put(GUTTER + x, rows - 1 - row, from_below(left), style),
                    _ if x == cursor => canvas.put(GUTTER + x, rows - 1 - row, '╎', style),
                    _ => {}
                }
            }
        }
    }

    fn alive(&self) -> &[Row] {
        self.alive.last().map_or(&[], |(_, alive)| alive)
    }

    fn draw_list(&mut self, session: &Session, canvas: &mut Canvas) {
        let sum = |is_tensor: bool, noun: &str| {
            let sizes = self.alive().iter().filter(|row| row.is_tensor == is_tensor).map(|row| row.size);
            let (count, total) = (sizes.clone().count() as u64, sizes.fold(0, u64::saturating_add));
            (count > 0 || !is_tensor).then(|| format!("{}, {}", units::counted(count, noun), units::size(total)))
        };
        let time = units::moment(session.cursor_ns, self.axis.cell_ns());
        let sums = Vec::from_iter(sum(false, "allocation").into_iter().chain(sum(true, "tensor"))).join("; ");
        canvas.heading(0, Phrase::of(Tone::Strong, format!("Alive at {time}")).and(Tone::Plain, format!(": {sums}")));
        let line = |[size, address, age, by]: [&str; 4]| format!("{size:>10}  {address:<14}  {age:>10}  {by}");
        canvas.text(
            1,
            1,
            &Phrase::of(Tone::Strong, format!("{:<14}{}", "name", line(["size", "address", "age", "made by"]))),
        );
        let mut list = canvas.rows(2..i64::MAX);
        self.list_area = list.area;
        for (index, y) in self.list.shown(self.alive().len(), list.height()) {
            let Row { ref name, address, size, by, at_ns, ref remark, .. } = self.alive()[index];
            let age = units::duration(session.cursor_ns.saturating_sub(session.offset_ns()).saturating_sub(at_ns));
            let rest = line([&units::size(size), &format!("{address:#x}"), &age, &format!("#{by}")]);
            let remark = if remark.is_empty() { String::new() } else { format!("  {remark}") };
            list.text(
                1,
                y,
                &Phrase::of(Tone::Object, format!("{name:<14}")).and(Tone::Plain, rest).and(Tone::Faint, remark),
            );
            if index == self.list.row {
                list.select_row(y);
            }
        }
    }

    fn go_to_peak(&mut self, session: &mut Session) {
        if let Some(usage) = session.snapshot().index.memory.0.values().nth(self.charts.row) {
            session.cursor_ns = usage.peak_ns.saturating_add(session.offset_ns());
        }
    }
}

impl Screen for MemoryScreen {
    fn bindings(&self) -> &'static [Binding] {
        const BINDINGS: &[Binding] = &[
            keys::sideways("time", "move the cursor"),
            keys::rows("allocation", "choose an allocation"),
            keys::groups("device", "choose a chart"),
            key!('p', "peak", "to the peak", Action::Peak),
            keys::ZOOM,
            keys::PAN,
            key!('0', "all", "show the whole run", Action::FitAll),
            keys::open("call", "to the call that made it"),
        ];
        BINDINGS
    }

    fn draw(&mut self, session: &mut Session, canvas: &mut Canvas) {
        let snapshot = session.snapshot();
        let charts: Vec<_> = snapshot.index.memory.0.iter().collect();
        if charts.is_empty() {
            return canvas.notice(if snapshot.is_indexed() { "The trace holds no allocations." } else { "Reading..." });
        }
        if !std::mem::replace(&mut self.has_opened, true) && session.selection.is_none() {
            self.go_to_peak(session);
        }
        self.axis =
            Axis::new(self.zoomed.map_or(session.whole_time(), |axis| axis.time()), canvas.width() - GUTTER - 1);
        if self.zoomed.is_some() && self.axis.reveal(session.cursor_ns, session.end_ns()) {
            self.zoomed = Some(self.axis);
        }
        self.axis.draw_ruler(&mut canvas.part(GUTTER..i64::MAX, 0..1));
        let room = canvas.height() * 3 / 5 - 1;
        let shown = (room / CHART_ROWS).clamp(1, charts.len() as i64);
        let (rows, end) = (room / shown, 1 + room / shown * shown);
        self.charts_area = (canvas.part(GUTTER..i64::MAX, 1..end).area, rows);
        for (index, place) in self.charts.shown(charts.len(), shown) {
            let ((&chart, usage), top) = (charts[index], 1 + place * rows);
            let is_chosen = index == self.charts.row;
            canvas.heading(
                top,
                Phrase::of(Tone::Object, if is_chosen { "▶ " } else { "" }).then(title(&snapshot, chart, usage)),
            );
            self.draw_chart(
                session,
                usage,
                if is_chosen { theme::ACCENT } else { theme::GREY },
                &mut canvas.rows(top + 1..top + rows),
            );
        }
        let (chart, time_ns) = (*charts[self.charts.row].0, session.cursor_ns.saturating_sub(session.offset_ns()));
        let read = move |snapshot: &Snapshot, progress: &Progress| read_alive(snapshot, chart, time_ns, progress);
        session.is_waiting |= !self.alive.want((session.file, chart, time_ns), &snapshot, read);
        self.draw_list(session, &mut canvas.rows(end..i64::MAX));
    }

    fn act(&mut self, session: &mut Session, action: Action) {
        let column = self.axis.column(session.cursor_ns);
        match action {
            Action::Rows(rows) => self.list.step(rows),
            Action::Sideways(direction) => {
                let step = keys::sign(direction) * self.axis.cell_ns().min(i64::MAX as u64) as i64;
                session.cursor_ns = session.cursor_ns.saturating_add_signed(step).min(session.end_ns());
            }
            Action::NextGroup(direction) => {
                self.charts.row = keys::cycle(self.charts.row, session.snapshot().index.memory.0.len(), direction)
            }
            Action::Peak => self.go_to_peak(session),
            Action::Zoom(direction) => {
                self.zoomed.insert(self.axis).zoom(direction, session.cursor_ns, session.end_ns())
            }
            Action::Pan(sign, _) => {
                let axis = self.zoomed.insert(self.axis);
                axis.pan(sign * axis.columns / 4, session.end_ns());
                session.cursor_ns = axis.middle(column);
            }
            Action::FitAll => self.zoomed = None,
            Action::Open => {
                self.alive().get(self.list.row).into_iter().for_each(|made| session.go(ScreenId::Calls, Some(made.by)))
            }
            _ => {}
        }
    }

    fn click(&mut self, session: &mut Session, point: Position) {
        if let Some((x, y)) = within(self.charts_area.0, point) {
            (session.cursor_ns, self.charts.row) =
                (self.axis.middle(x), self.charts.top + (y / self.charts_area.1.max(1)) as usize);
        } else if let Some((_, y)) = within(self.list_area, point) {
            self.list.row = self.list.top + y as usize;
        }
    }

    fn drag(&mut self, session: &mut Session, _: Position, to: Position) {
        self.click(session, to);
    }

    fn wheel(&mut self, session: &mut Session, point: Position, direction: Direction) {
        let is_on_chart = self.charts_area.0.contains(point);
        self.act(session, if is_on_chart { Action::Zoom(direction) } else { Action::Rows(-3 * keys::sign(direction)) });
    }

    fn find(&mut self, _: &mut Session, lowercase: &str, direction: Direction) -> Option<bool> {
        let name = |index: usize| format!("{} {:#x}", self.alive()[index].name.trim(), self.alive()[index].address);
        let found = next_named(self.alive().len(), self.list.row, direction, lowercase, name);
        Some(found.map(|index| self.list.row = index).is_some())
    }
}
