//! The graphs screen: which graph is shown, and walking through it.

mod picture;
mod text;

use super::canvas::{Canvas, within};
use super::keys::{self, Action, Binding, key};
use super::screen::{Screen, next_named};
use super::session::{ScreenId, Session};
use super::task::Task;
use super::theme;
use crate::diagram::Diagram;
use crate::index::graphs::{GraphAt, GraphEntry};
use crate::index::{Direction, Snapshot};
use crate::values::launches::Sought;
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units;
use picture::{Picture, View};
use ratatui::crossterm::event::KeyCode::Char;
use ratatui::layout::{Position, Rect};
use std::sync::Arc;
use text::{node_lines, summary};

/// From this width on, the details lie beside the diagram.
const WIDE: i64 = 110;
const DETAILS_WIDTH: i64 = 39;

/// A file, a graph in it, and the child nodes that have been opened.
type Shown = (usize, GraphAt, Vec<usize>);

pub struct GraphScreen {
    entry: usize,
    /// The launch whose times are shown, if not the entry's last.
    launch: Option<GraphAt>,
    path: Vec<usize>,
    picture: Task<Shown, Arc<Picture>>,
    /// The entry and path that the view was set up for.
    opened: Option<(usize, usize, Vec<usize>)>,
    view: View,
    /// The user has chosen between boxes and lines.
    keeps_form: bool,
    has_moved: bool,
    /// The node that the last step along an edge left, and whether that step went down.
    came_from: Option<(usize, bool)>,
    details_scroll: usize,
    area: Rect,
}

impl Default for GraphScreen {
    fn default() -> Self {
        Self {
            entry: 0,
            launch: None,
            path: Vec::new(),
            picture: Task::default(),
            opened: None,
            view: View { is_compact: false, origin: [0; 2], selected: 0, shows_critical_path: true },
            keeps_form: false,
            has_moved: true,
            came_from: None,
            details_scroll: 0,
            area: Rect::default(),
        }
    }
}

/// Shows the graph that the selected call launches or builds.
pub fn show_selected(session: &mut Session) {
    session.wanted_graph = session.details().and_then(|details| details.graph);
    match session.wanted_graph {
        Some(_) => session.go(ScreenId::Graphs, None),
        None => session.say("this call launches or builds no graph"),
    }
}

impl GraphScreen {
    fn picture(&self) -> Option<Arc<Picture>> {
        let (_, picture) = self.picture.last().filter(|((.., path), _)| *path == self.path)?;
        Some(picture.clone()).filter(|picture| self.view.selected < picture.diagram.nodes.len())
    }

    fn load(&mut self, session: &mut Session, snapshot: &Arc<Snapshot>, entry: &GraphEntry) -> Option<Arc<Picture>> {
        let (at, previous, path) = (self.launch.unwrap_or(entry.at), entry.previous, self.path.clone());
        let shown = (session.file, at, path.clone());
        session.is_waiting |= !self.picture.want(shown.clone(), snapshot, move |snapshot, progress| {
            let child = |diagram: Arc<Diagram>, &node: &usize| {
                diagram.nodes.get(node).and_then(|node| node.child.clone()).unwrap_or_default()
            };
            Arc::new(Picture::of(path.iter().fold(Arc::new(Diagram::read(snapshot, at, previous, progress)), child)))
        });
        let place = (session.file, self.entry, self.path.clone());
        if self.opened.as_ref() == Some(&place) {
            // A live trace's next launch replaces this one once it is read.
            return self.picture.last().map(|(_, picture)| picture.clone());
        }
        let picture = self.picture.get(&shown)?.clone();
        let [width, height] = picture.layouts[0].size;
        let is_large = width > 2 * i64::from(self.area.width) || height > 3 * i64::from(self.area.height);
        self.view.is_compact = if self.keeps_form { self.view.is_compact } else { is_large };
        let parent = self.opened.replace(place).and_then(|(.., path)| path.get(self.path.len()).copied());
        let changed = picture.diagram.nodes.iter().position(|node| !node.was.is_empty());
        let mut in_order = picture.layouts[0].layers.iter().flat_map(|layer| layer.slots.iter().copied());
        let first = in_order.find(|&slot| picture.diagram.nodes.get(slot).is_some_and(|node| !node.is_tensor));
        self.select(parent.or(changed).or(first).unwrap_or(0));
        self.view.origin = [picture.layout(&self.view).size[0] / 2 - i64::from(self.area.width) / 2, 0];
        Some(picture)
    }

    /// They go below a diagram that fits only without them beside it.
    fn has_details_beside(&self, canvas: &Canvas) -> bool {
        let needs_width = self.picture().is_some_and(|picture| {
            let [width, height] = picture.layout(&self.view).size;
            (canvas.width() - DETAILS_WIDTH + 1..=canvas.width()).contains(&width) && height <= canvas.height() - 7
        });
        canvas.width() >= WIDE && !needs_width
    }

    fn select(&mut self, node: usize) {
        (self.view.selected, self.has_moved, self.details_scroll) = (node, true, 0);
    }

    /// Keeps the selection in view after it has moved, and a small diagram in the middle.
    fn frame(&mut self, picture: &Picture) {
        let (layout, room) = (picture.layout(&self.view), [self.area.width, self.area.height].map(i64::from));
        let slot = layout.slots[self.view.selected];
        let node =
            [(slot.left(), slot.width), (layout.layers[layout.layer_of[self.view.selected]].top, layout.node_height)];
        for (axis, (start, len)) in node.into_iter().enumerate() {
            let (origin, spare) = (&mut self.view.origin[axis], layout.size[axis] - room[axis]);
            if self.has_moved {
                let margin = ((room[axis] - len) / 3).max(0);
                *origin = (*origin).max(start + len + margin - room[axis]).min(start - margin);
            }
            *origin = if spare < 0 { spare / 2 } else { (*origin).clamp(0, spare) };
        }
        self.has_moved = false;
    }

    fn walk(&mut self, picture: &Picture, action: Action) {
        let (layout, here) = (picture.layout(&self.view), self.view.selected);
        let x = |node: usize| layout.slots[node].centre;
        let edges =
            |node: usize, is_down| if is_down { &picture.successors[node] } else { &picture.diagram.nodes[node].after };
        let next = match action {
            Action::Rows(rows) => {
                let step = |&node: &usize| {
                    let retraces = |next: usize| self.came_from == Some((next, rows < 0));
                    edges(node, rows > 0).iter().copied().min_by_key(|&next| {
                        (
                            !retraces(next),
                            layout.layer_of[next].abs_diff(layout.layer_of[node]),
                            picture.critical_place[next].is_none(),
                            x(next).abs_diff(x(node)),
                        )
                    })
                };
                let steps = rows.unsigned_abs().min(layout.layers.len() as u64) as usize;
                let visited: Vec<usize> = std::iter::successors(Some(here), step).take(steps + 1).collect();
                let [.., from, to] = visited[..] else { return };
                self.came_from = Some((from, rows > 0));
                Some(to)
            }
            Action::Sideways(direction) => {
                let place = |node: usize| (x(node) * keys::sign(direction), node as i64 * keys::sign(direction));
                let nearest = |nodes: &[usize]| {
                    nodes
                        .iter()
                        .copied()
                        .filter(|&node| !layout.slots[node].is_trunk && place(node) > place(here))
                        .min_by_key(|&node| place(node))
                };
                let siblings = self
                    .came_from
                    .and_then(|(from, is_down)| picture.diagram.nodes.get(from).map(|_| edges(from, is_down)));
                // Past the layer's end come the other ends of the edges that led here, in whichever layer.
                let siblings = siblings.filter(|siblings| siblings.contains(&here));
                nearest(&layout.layers[layout.layer_of[here]].slots).or_else(|| nearest(siblings?))
            }
            _ => None,
        };
        next.into_iter().for_each(|node| self.select(node));
    }

    fn draw_details(&mut self, picture: &Picture, canvas: &mut Canvas) {
        let (node, layout) = (&picture.diagram.nodes[self.view.selected], picture.layout(&self.view));
        let depth = format!(" layer {}/{}", layout.layer_of[self.view.selected] + 1, layout.layers.len());
        canvas.heading(
            0,
            Phrase::of(Tone::Faint, format!("{} ", node.kind)).and(Tone::Strong, &node.name).and(Tone::Faint, depth),
        );
        // Below the diagram there is room for two columns.
        let columns = if canvas.width() > 2 * DETAILS_WIDTH { 2 } else { 1 };
        let (width, rows) = (canvas.width() / columns, (canvas.height() - 1).max(0) as usize);
        let lines = node_lines(picture, self.view.selected, width - 2);
        self.details_scroll = self.details_scroll.min(lines.len().saturating_sub(rows * columns as usize));
        for column in 0..columns {
            let skipped = self.details_scroll + column as usize * rows;
            let end = if column + 1 == columns { lines.len() } else { lines.len().min(skipped + rows) };
            canvas.part(column * width..(column + 1) * width, 1..i64::MAX).lines(&lines[..end], skipped);
        }
    }
}

impl Screen for GraphScreen {
    fn bindings(&self) -> &'static [Binding] {
        const BINDINGS: &[Binding] = &[
            keys::rows("edge", "walk along an edge"),
            keys::sideways("beside", "the node beside this one"),
            keys::groups("graph", "previous, next graph"),
            keys::open("open", "open a child graph or the call"),
            key!('c', "critical", "show the critical path or not", Action::CriticalPath),
            key!('u', "changed", "next node that was updated", Action::NextChange),
            key!('z', "compact", "draw nodes as boxes or lines", Action::Compact),
            Binding {
                bar: ("wasd", "pan"),
                help: ("w a s d", "pan; or drag"),
                keys: &[
                    (Char('w'), Action::Pan(0, -1)),
                    (Char('a'), Action::Pan(-1, 0)),
                    (Char('s'), Action::Pan(0, 1)),
                    (Char('d'), Action::Pan(1, 0)),
                ],
            },
            keys::DATA,
            keys::SCROLL_DETAILS,
        ];
        BINDINGS
    }

    fn draw(&mut self, session: &mut Session, canvas: &mut Canvas) {
        let snapshot = session.snapshot();
        let entries: Vec<_> = snapshot.index.graphs.iter().collect();
        if let Some(at) = session.wanted_graph.take() {
            let process = session.details().map(|details| details.process);
            let holds = |entry: &&GraphEntry| {
                Some(entry.process) == process
                    && entry.at.graph == at.graph
                    && (entry.since..=entry.at.seq).contains(&at.seq)
            };
            match entries.iter().position(holds) {
                Some(entry) => (self.entry, self.launch, self.path) = (entry, Some(at), Vec::new()),
                None => session.say("that graph is not listed: see its executable, or change the filter"),
            }
        }
        if self.opened.as_ref().is_some_and(|(file, ..)| *file != session.file) {
            (self.launch, self.path, self.opened) = (None, Vec::new(), None);
        }
        self.entry = self.entry.min(entries.len().saturating_sub(1));
        let Some(entry) = entries.get(self.entry) else {
            let none =
                if snapshot.filter.is_empty() { "The trace holds no graphs." } else { "No graph passes the filter." };
            return canvas.notice(if snapshot.is_indexed() { none } else { "Reading..." });
        };
        let is_wide = self.has_details_beside(canvas);
        let [right, bottom] = if is_wide {
            [canvas.width() - DETAILS_WIDTH, canvas.height()]
        } else {
            [canvas.width(), canvas.height() - 5]
        };
        self.area = canvas.part(0..right, 2..bottom).area;
        let count =
            format!(" {}/{}{}", self.entry + 1, entries.len(), if snapshot.index.graphs.is_cut { "+" } else { "" });
        let title = Phrase::of(Tone::Strong, entry.title()).and(Tone::Object, " › child".repeat(self.path.len()));
        canvas.heading(
            0,
            title.and(
                Tone::Faint,
                format!(" · {} {} ·{count}", entry.launched(), units::counted(entry.launches, "time")),
            ),
        );
        let Some(picture) = self.load(session, &snapshot, entry) else { return canvas.notice("Reading...") };
        canvas.styled(2..right, 1, &summary(entry, &picture, self.launch.unwrap_or(entry.at)), Default::default());
        let Some(last) = picture.diagram.nodes.len().checked_sub(1) else {
            return canvas.notice("This graph has no nodes.");
        };
        self.view.selected = self.view.selected.min(last);
        // A diagram that has just arrived may call for another frame, divided differently.
        session.is_waiting |= self.has_details_beside(canvas) != is_wide;
        self.frame(&picture);
        picture.draw(&self.view, &mut canvas.part(0..right, 2..bottom));
        if is_wide {
            (0..bottom).for_each(|y| canvas.put(right, y, if y == 0 { '┬' } else { '│' }, theme::FAINT));
            self.draw_details(&picture, &mut canvas.part(right + 1..i64::MAX, 0..i64::MAX));
        } else {
            self.draw_details(&picture, &mut canvas.rows(bottom..i64::MAX));
        }
    }

    fn act(&mut self, session: &mut Session, action: Action) {
        if let Action::NextGroup(direction) = action {
            self.entry = keys::cycle(self.entry, session.snapshot().index.graphs.iter().count(), direction);
            (self.launch, self.path) = (None, Vec::new());
        }
        let Some(picture) = self.picture() else { return };
        let (nodes, here) = (&picture.diagram.nodes, self.view.selected);
        match action {
            Action::Open if nodes[here].child.is_some() => self.path.push(here),
            Action::Open => session.go(ScreenId::Calls, nodes[here].call),
            Action::CriticalPath if picture.critical_path.is_empty() => session.say("no node here has a device time"),
            Action::CriticalPath => self.view.shows_critical_path ^= true,
            Action::NextChange => match (1..=nodes.len())
                .map(|step| (here + step) % nodes.len())
                .find(|&node| !nodes[node].was.is_empty())
            {
                Some(node) => self.select(node),
                None => session.say("no update changed a node here; ] shows the next version"),
            },
            Action::Compact => {
                (self.view.is_compact, self.keeps_form, self.has_moved) = (!self.view.is_compact, true, true)
            }
            Action::Pan(x, y) => self.view.origin = [self.view.origin[0] + 16 * x, self.view.origin[1] + 4 * y],
            Action::ScrollDetails(lines) => {
                self.details_scroll = self.details_scroll.saturating_add_signed(lines as isize)
            }
            _ => self.walk(&picture, action),
        }
    }

    fn click(&mut self, _: &mut Session, point: Position) {
        let (Some((x, y)), Some(picture)) = (within(self.area, point), self.picture()) else { return };
        let (layout, x, y) = (picture.layout(&self.view), x + self.view.origin[0], y + self.view.origin[1]);
        let layer = layout.layers.iter().find(|layer| (layer.top..layer.top + layout.node_height).contains(&y));
        let mut slots = layer.into_iter().flat_map(|layer| &layer.slots).map(|&slot| layout.slots[slot]);
        if let Some(slot) = slots.find(|slot| !slot.is_trunk && (slot.left()..slot.left() + slot.width).contains(&x)) {
            (self.view.selected, self.details_scroll) = (slot.node, 0);
        }
    }

    fn drag(&mut self, _: &mut Session, from: Position, to: Position) {
        self.view.origin[0] += i64::from(from.x) - i64::from(to.x);
        self.view.origin[1] += i64::from(from.y) - i64::from(to.y);
    }

    fn wheel(&mut self, session: &mut Session, _: Position, direction: Direction) {
        self.act(session, Action::Pan(0, -keys::sign(direction)));
    }

    fn find(&mut self, _: &mut Session, lowercase: &str, direction: Direction) -> Option<bool> {
        let Some(picture) = self.picture() else { return Some(false) };
        let nodes = &picture.diagram.nodes;
        let name = |index: usize| {
            nodes[index].facts.iter().fold(format!("{} {}", nodes[index].kind, nodes[index].name), |all, (_, value)| {
                format!("{all} {value}")
            })
        };
        Some(
            next_named(nodes.len(), self.view.selected, direction, lowercase, name)
                .map(|node| self.select(node))
                .is_some(),
        )
    }

    fn launch(&self, session: &Session) -> Option<Sought> {
        let entry = session.files[session.file].snapshot.index.graphs.iter().nth(self.entry)?;
        let set_by = self.picture()?.diagram.nodes.get(self.view.selected)?.call?;
        Some(Sought::Node { from: self.launch.unwrap_or(entry.at).seq, set_by })
    }

    fn back(&mut self) -> bool {
        self.path.pop().is_some()
    }
}
