//! Draws a diagram: its nodes as boxes or as single lines, and its wires.

use crate::diagram::layout::{Layer, Layout, Wire};
use crate::diagram::{Diagram, Node};
use crate::ui::canvas::Canvas;
use crate::ui::theme;
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units;
use ratatui::style::{Color, Style};
use std::sync::Arc;

const MAX_NAME_WIDTH: usize = 26;
const UP: usize = 1;
const DOWN: usize = 2;
const LEFT: usize = 4;
const RIGHT: usize = 8;
/// By the directions in which a wire leaves the cell.
const JOINTS: [char; 16] = [' ', '╵', '╷', '│', '╴', '╯', '╮', '┤', '╶', '╰', '╭', '├', '─', '┴', '┬', '┼'];

/// A diagram with all that is worked out once.
pub struct Picture {
    pub diagram: Arc<Diagram>,
    pub successors: Vec<Vec<usize>>,
    pub critical_path: Vec<usize>,
    /// Each node's place on the critical path.
    pub critical_place: Vec<Option<usize>>,
    /// With boxes, and compact.
    pub layouts: [Layout; 2],
}

pub struct View {
    pub is_compact: bool,
    /// The point of the layout that lies in the canvas's corner.
    pub origin: [i64; 2],
    pub selected: usize,
    pub shows_critical_path: bool,
}

/// A node's kind, its name, and its figures.
fn texts(node: &Node) -> [Phrase; 3] {
    let mark = if node.disabled {
        " off"
    } else if node.was.is_empty() {
        ""
    } else {
        " changed"
    };
    let figures =
        [node.shape.clone(), node.duration_ns().map(units::duration)].into_iter().flatten().collect::<Vec<_>>();
    let name = Phrase::from(&node.name).and(Tone::Plain, if node.child.is_some() { " ▶" } else { "" });
    [Phrase::from(&node.kind).and(Tone::Warning, mark), name, figures.join(" ").into()]
}

fn line(node: &Node) -> Phrase {
    let kind = if node.kind == "kernel" { String::new() } else { format!("{} ", node.kind) };
    let name: String = node.name.chars().take(MAX_NAME_WIDTH).collect();
    let figure = node.duration_ns().map(units::duration).or(node.shape.clone().filter(|_| !node.runs_on_device));
    let figure = figure.map(|figure| format!(" {figure}")).unwrap_or_default();
    let mark = if node.disabled {
        " off"
    } else if node.was.is_empty() {
        ""
    } else {
        " *"
    };
    format!(" {kind}{name}{figure}{mark} ").into()
}

fn color(node: &Node) -> Color {
    Color::Indexed(match node.kind.as_str() {
        _ if node.disabled => return theme::GREY,
        _ if node.is_tensor => 74,
        "kernel" => 71,
        "copy" | "fill" => 179,
        "child graph" => 74,
        "empty" => 246,
        _ => 140,
    })
}

impl Picture {
    pub fn of(diagram: Arc<Diagram>) -> Self {
        let box_width = |node| {
            let [kind, name, figures] = texts(node).map(|text| text.width());
            (kind.max(figures) + 2).max(name.min(MAX_NAME_WIDTH)).min(2 * MAX_NAME_WIDTH) as i64 + 4
        };
        let widths: [Vec<i64>; 2] = [
            diagram.nodes.iter().map(box_width).collect(),
            diagram.nodes.iter().map(|node| line(node).width() as i64).collect(),
        ];
        let (critical_path, mut critical_place) = (diagram.critical_path(), vec![None; diagram.nodes.len()]);
        critical_path.iter().enumerate().for_each(|(place, &node)| critical_place[node] = Some(place));
        let layouts = [Layout::of(&diagram, &widths[0], 3), Layout::of(&diagram, &widths[1], 1)];
        Self { successors: diagram.successors(), critical_path, critical_place, layouts, diagram }
    }

    pub fn layout(&self, view: &View) -> &Layout {
        &self.layouts[usize::from(view.is_compact)]
    }

    pub fn draw(&self, view: &View, canvas: &mut Canvas) {
        let (layout, [left, top]) = (self.layout(view), view.origin);
        let first = layout.layers.partition_point(|layer| layer.top <= top).saturating_sub(1);
        for (index, layer) in layout.layers.iter().enumerate().skip(first) {
            if layer.top - top >= canvas.height() {
                break;
            }
            if let Some(next) = layout.layers.get(index + 1) {
                let channel = Channel { layout, left, rows: [layer.top + layout.node_height - top, next.top - top] };
                channel.draw(layer, canvas);
                self.highlight(view, &channel, index, canvas);
            }
            for slot in layer.slots.iter().map(|&slot| layout.slots[slot]) {
                let (x, y) = (slot.left() - left, layer.top - top);
                if slot.is_trunk {
                    let style = self.emphasis(view, slot.node, None, index).unwrap_or(theme::FAINT);
                    (y..y + layout.node_height).for_each(|y| canvas.put(x, y, '│', style));
                } else if !canvas.visible(x..x + slot.width).is_empty() {
                    self.draw_node(view, slot.node, x..x + slot.width, y, canvas);
                }
            }
        }
    }

    /// How an edge from a node stands out: one that ends at `to`, or one that passes through `layer` to any.
    fn emphasis(&self, view: &View, from: usize, to: Option<usize>, layer: usize) -> Option<Style> {
        let leads_to = |node: usize| to.map_or(self.layout(view).layer_of[node] > layer, |to| to == node);
        let next_critical = self.critical_place[from].and_then(|place| self.critical_path.get(place + 1));
        if from == view.selected
            || leads_to(view.selected) && self.successors[from].binary_search(&view.selected).is_ok()
        {
            Some(Style::new().fg(theme::ACCENT).bold())
        } else {
            next_critical
                .filter(|next| view.shows_critical_path && leads_to(**next))
                .map(|_| Style::new().fg(theme::CRITICAL).bold())
        }
    }

    fn highlight(&self, view: &View, channel: &Channel, layer: usize, canvas: &mut Canvas) {
        let layout = channel.layout;
        for wire in channel.visible(&layout.layers[layer], canvas) {
            let target_of = |node| wire.targets.binary_search(&node).ok().map(|at| wire.targets[at]);
            for &source in &wire.sources {
                let from = layout.slots[source].node;
                let next_critical = self.critical_place[from].and_then(|place| self.critical_path.get(place + 1));
                // A trunk's slot comes after all nodes, and a wire has at most one.
                let trunk = wire.targets.last().copied().filter(|&slot| layout.slots[slot].is_trunk);
                let some = [next_critical.copied().and_then(target_of), target_of(view.selected), trunk];
                let all = if from == view.selected { wire.targets.as_slice() } else { &[] };
                for target in some.into_iter().flatten().chain(all.iter().copied()) {
                    let to = Some(target).filter(|&slot| !layout.slots[slot].is_trunk);
                    if let Some(style) = self.emphasis(view, from, to, layer + 1) {
                        channel.trace(wire, source, target, style, canvas);
                    }
                }
            }
        }
    }

    fn draw_node(&self, view: &View, index: usize, columns: std::ops::Range<i64>, y: i64, canvas: &mut Canvas) {
        let node = &self.diagram.nodes[index];
        let is_critical = view.shows_critical_path && self.critical_place[index].is_some();
        if view.is_compact {
            let fill = if is_critical { theme::CRITICAL } else { color(node) };
            let style = if index == view.selected {
                theme::SELECTED.underlined()
            } else {
                Style::new().fg(theme::INK).bg(fill)
            };
            canvas.styled(columns.clone(), y, &line(node), style);
            return canvas.fill(columns.start..columns.start + i64::from(is_critical), y, '●', style);
        }
        let border = Style::new().fg(if is_critical { theme::CRITICAL } else { color(node) });
        let glyphs = match is_critical {
            true => [['┏', '━', '┓'], ['┃', ' ', '┃'], ['┗', '━', '┛']],
            false => [['╭', '─', '╮'], ['│', ' ', '│'], ['╰', '─', '╯']],
        };
        for ([left, middle, right], y) in glyphs.into_iter().zip(y..) {
            canvas.fill(columns.clone(), y, middle, border);
            canvas.put(columns.start, y, left, border);
            canvas.put(columns.end - 1, y, right, border);
        }
        let ([kind, name, figures], inner) = (texts(node), columns.start + 1..columns.end - 1);
        let padded = |text: Phrase| Phrase::from(" ").then(text).and(Tone::Plain, " ");
        canvas.styled(inner.clone(), y, &padded(kind), Style::new().fg(color(node)));
        let name_start = (columns.start + (columns.end - columns.start - name.width() as i64) / 2).max(inner.start + 1);
        canvas.styled(
            name_start..inner.end - 1,
            y + 1,
            &name,
            if node.disabled { theme::FAINT } else { Style::new().bold() },
        );
        if figures.width() > 0 {
            canvas.styled(
                (inner.end - figures.width() as i64 - 2).max(inner.start)..inner.end,
                y + 2,
                &padded(figures),
                Style::new(),
            );
        }
        if index == view.selected {
            canvas.restyle(inner, y + 1, theme::SELECTED);
        }
    }
}

/// The rows between two layers, on the canvas.
struct Channel<'a> {
    layout: &'a Layout,
    left: i64,
    rows: [i64; 2],
}

impl Channel<'_> {
    fn x(&self, slot: usize) -> i64 {
        self.layout.slots[slot].centre - self.left
    }

    fn visible<'l>(&self, layer: &'l Layer, canvas: &Canvas) -> Vec<&'l Wire> {
        let shows =
            |wire: &&Wire| !canvas.visible(wire.extent[0] - self.left..wire.extent[1] - self.left + 1).is_empty();
        layer.wires.iter().filter(shows).collect()
    }

    /// The rows from the layer above to a wire's track, and from there to the layer below.
    fn stems(&self, wire: &Wire, canvas: &Canvas) -> [std::ops::Range<i64>; 2] {
        let track = self.rows[0] + wire.track;
        let below = track + i64::from(wire.extent[0] < wire.extent[1]);
        [self.rows[0].max(0)..track.min(canvas.height()), below.max(0)..self.rows[1].min(canvas.height())]
    }

    fn draw(&self, layer: &Layer, canvas: &mut Canvas) {
        let wires = self.visible(layer, canvas);
        for wire in wires.iter().filter(|wire| wire.extent[0] < wire.extent[1]) {
            let [first, last] = wire.extent.map(|x| x - self.left);
            for x in canvas.visible(first..last + 1) {
                join(
                    canvas,
                    x,
                    self.rows[0] + wire.track,
                    if x > first { LEFT } else { 0 } | if x < last { RIGHT } else { 0 },
                );
            }
            wire.sources.iter().for_each(|&slot| join(canvas, self.x(slot), self.rows[0] + wire.track, UP));
            wire.targets.iter().for_each(|&slot| join(canvas, self.x(slot), self.rows[0] + wire.track, DOWN));
        }
        for wire in &wires {
            for (slots, rows) in [&wire.sources, &wire.targets].into_iter().zip(self.stems(wire, canvas)) {
                for x in slots
                    .iter()
                    .map(|&slot| self.x(slot))
                    .filter(|x| (0..canvas.width()).contains(x))
                    .collect::<Vec<_>>()
                {
                    for y in rows.clone() {
                        // A wire that only crosses another passes over it, so a joint always means a connection.
                        match canvas.cell(x, y).is_some_and(|cell| cell.symbol() == "─") {
                            true => canvas.put(x, y, '│', theme::FAINT),
                            false => join(canvas, x, y, UP | DOWN),
                        }
                    }
                }
            }
        }
        for &target in wires.iter().flat_map(|wire| &wire.targets).filter(|&&slot| !self.layout.slots[slot].is_trunk) {
            canvas.put(self.x(target), self.rows[1] - 1, '▼', theme::FAINT);
        }
    }

    fn trace(&self, wire: &Wire, source: usize, target: usize, style: Style, canvas: &mut Canvas) {
        let ends = [self.x(source), self.x(target)];
        canvas.restyle(ends[0].min(ends[1])..ends[0].max(ends[1]) + 1, self.rows[0] + wire.track, style);
        for (x, rows) in ends.into_iter().zip(self.stems(wire, canvas)) {
            rows.for_each(|y| canvas.restyle(x..x + 1, y, style));
        }
    }
}

/// Adds directions to the joint in a cell.
fn join(canvas: &mut Canvas, x: i64, y: i64, directions: usize) {
    let Some(cell) = canvas.cell(x, y) else { return };
    let present = JOINTS.iter().position(|joint| cell.symbol().starts_with(*joint)).unwrap_or(0);
    cell.set_char(JOINTS[present | directions]).set_style(theme::FAINT);
}
