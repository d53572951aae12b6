//! The list of calls, and the selected one in full.

use super::canvas::{Canvas, within};
use super::details::Object;
use super::keys::{self, Action, Binding, FAR, key};
use super::screen::Screen;
use super::session::{ScreenId, Session, further};
use super::task::Task;
use super::theme;
use crate::index::{Direction, Progress, Snapshot};
use hiptape_analysis::arguments::Decoded;
use hiptape_analysis::doctor::Severity;
use hiptape_analysis::follow::{Change, Ending, Fold, Seen};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::report::dump::indent;
use hiptape_analysis::units;
use hiptape_formats::api::Role;
use hiptape_formats::ids::Seq;
use ratatui::layout::{Position, Rect};

/// How many calls are read on each side of the selection.
const REACH: usize = 250;
/// From this width on, the details lie beside the list.
const WIDE: i64 = 150;

struct Line {
    seq: Seq,
    start_ns: u64,
    thread: usize,
    duration_ns: Option<u64>,
    text: Phrase,
    outcome: Phrase,
    fold: Option<Fold>,
}

struct Page {
    lines: Vec<Line>,
    /// Whether it reaches the first call, and the last.
    is_end: [bool; 2],
}

#[derive(Default)]
pub struct Calls {
    page: Task<(usize, Seq, bool), Page>,
    anchor: Seq,
    top: Seq,
    /// The object that jumps follow, which stays chosen from call to call.
    object: Option<String>,
    details_scroll: (Seq, usize),
    list_area: Rect,
}

pub fn emptiness(snapshot: &Snapshot) -> &'static str {
    match snapshot.filter.is_empty() {
        _ if !snapshot.is_indexed() => "Reading...",
        _ if snapshot.index.damage.is_some() => "The trace is damaged. The overview says where.",
        true => "The trace holds no calls.",
        false => "No call passes the filter. Press f to change it.",
    }
}

fn read_page(snapshot: &Snapshot, anchor: Seq, folds: bool, progress: &Progress) -> Page {
    // A filter may ask for the very calls that are folded.
    let folds_runs = folds && snapshot.filter.is_empty();
    let [before, after] = [Direction::Backward, Direction::Forward].map(|direction| match folds_runs {
        true => snapshot.find_unfolded(anchor, direction, REACH, progress),
        false => snapshot.find(anchor, direction, REACH, progress, &|_| true),
    });
    let mut page = Page { lines: Vec::new(), is_end: [before.len() < REACH, after.len() < REACH] };
    snapshot.read_calls(&before.into_iter().chain(after).collect(), progress, |seen| {
        let (call, decoded) = (&seen.call, Decoded::of(seen));
        let text = decoded.invocation();
        let is_plain_success = seen.function.returns_status && call.status(seen.function) == Some(0);
        page.lines.push(Line {
            seq: call.seq,
            start_ns: call.start_ns,
            thread: call.thread.index() + 1,
            duration_ns: call.duration_ns(),
            text: indent(call.depth).then(if folds { snapshot.totals.names.shorten(&text) } else { text }),
            outcome: match decoded.outcome() {
                _ if is_plain_success => Phrase::default(),
                outcome if folds && snapshot.is_handled(seen) => Phrase::of(Tone::Faint, outcome.to_string()),
                outcome => outcome,
            },
            fold: seen.fold,
        });
    });
    if folds_runs {
        page.count_folded(snapshot.index.calls);
    }
    page
}

impl Page {
    /// Says on each line how many calls lie between it and the next.
    fn count_folded(&mut self, calls: u64) {
        let mut next = self.is_end[1].then_some(calls);
        for line in self.lines.iter_mut().rev() {
            if let Some(count @ 1..) = next.replace(line.seq.0).map(|next| next.saturating_sub(line.seq.0 + 1)) {
                let noun = line.fold.map_or("folded call", Fold::noun);
                let more = Phrase::of(Tone::Constant, format!(" +{}", units::counted(count, noun)));
                line.outcome =
                    if line.fold == Some(Fold::Registration) { more } else { line.outcome.clone().then(more) };
            }
        }
    }
}

impl Calls {
    fn page(&self, session: &Session) -> Option<&Page> {
        self.page.last().filter(|((file, ..), _)| *file == session.file).map(|(_, page)| page)
    }

    fn load(&mut self, session: &mut Session) {
        let seq = session.selection.map_or(Seq(0), |selection| selection.seq);
        let is_well_inside = self.page(session).is_some_and(|Page { lines, is_end }| {
            let at = lines.partition_point(|line| line.seq < seq);
            (at > REACH / 2 || is_end[0]) && (at + REACH / 2 < lines.len() || is_end[1])
        });
        let has_arrived = self.page.get(&(session.file, self.anchor, session.folds)).is_some();
        let is_outside =
            self.page(session).is_none_or(|page| page.lines.binary_search_by_key(&seq, |line| line.seq).is_err());
        if !is_well_inside && (has_arrived || is_outside) {
            self.anchor = seq;
        }
        // The selected call stays on show when the others are folded.
        if self.page.last().is_some_and(|((.., folds), _)| *folds != session.folds) {
            self.anchor = seq;
        }
        let (anchor, folds) = (self.anchor, session.folds);
        let is_current =
            self.page.want((session.file, anchor, folds), &session.snapshot(), move |snapshot, progress| {
                read_page(snapshot, anchor, folds, progress)
            });
        session.is_waiting |= !is_current;
        // The selection may be a call that the filter hides, or none yet.
        let lines = self.page(session).filter(|_| is_current).map_or(&[][..], |page| &page.lines);
        let nearest = lines.get(lines.partition_point(|line| line.seq < seq)).or(lines.last());
        match nearest {
            Some(line) if session.selection.is_none() => {
                session.selection = Some(super::session::Selection { seq: line.seq, work: None })
            }
            Some(line) if line.seq != seq && anchor == seq => session.select(line.seq, None),
            _ => {}
        }
    }

    fn draw_list(&mut self, session: &Session, canvas: &mut Canvas) {
        let Some(Page { lines, .. }) = self.page(session).filter(|page| !page.lines.is_empty()) else {
            return canvas.notice(if session.is_waiting {
                "Reading..."
            } else {
                emptiness(&session.files[session.file].snapshot)
            });
        };
        let place = |seq| lines.partition_point(|line| line.seq < seq);
        let (height, selected) =
            ((canvas.height() - 1).max(1) as usize, session.selection.map(|selection| selection.seq));
        let row = place(selected.unwrap_or_default()).min(lines.len() - 1);
        let top = match place(self.top) {
            top if row + 1 < top || row > top + height => row.saturating_sub(height / 2),
            top => top.clamp(row.saturating_sub(height - 1), row),
        };
        let top = top.min(lines.len().saturating_sub(height));
        let last = &lines[(top + height).min(lines.len()) - 1];
        let seq_end = last.seq.to_string().len().max(3) as i64 + 1;
        let start_end = seq_end + units::seconds(last.start_ns).len() as i64 + 1;
        let ends = [seq_end, start_end, start_end + 4, start_end + 13];
        for (end, title) in ends.into_iter().zip(["seq", "start", "thr", "took"]) {
            canvas.text_right(end, 0, &Phrase::of(Tone::Strong, title));
        }
        canvas.text(ends[3] + 2, 0, &Phrase::of(Tone::Strong, "call"));
        for (line, y) in lines[top..].iter().zip(1..=height as i64) {
            let took = line.duration_ns.map(units::duration).unwrap_or_default();
            let cells = [line.seq.to_string(), units::seconds(line.start_ns), line.thread.to_string(), took];
            ends.into_iter()
                .zip(cells)
                .for_each(|(end, cell)| _ = canvas.text_right(end, y, &Phrase::of(Tone::Faint, cell)));
            let room = canvas.width() - (line.outcome.width() as i64).min(canvas.width() * 2 / 5);
            let x = canvas.styled(ends[3] + 2..room, y, &line.text, Default::default());
            canvas.text(x, y, &line.outcome);
            if Some(line.seq) == selected {
                canvas.select_row(y);
            }
            let parts = session.files[session.file].snapshot.findings.parts_of(line.seq);
            match parts.iter().filter(|part| part.severity != Severity::Note).min_by_key(|part| part.role.is_some()) {
                Some(part) if part.role.is_none() => canvas.put(ends[3] + 1, y, '!', theme::severity(part.severity)),
                Some(part) => canvas.put(ends[3] + 1, y, '*', theme::tone(part.severity.tone())),
                None => {}
            }
        }
        (self.top, self.list_area) = (lines[top].seq, canvas.rows(1..i64::MAX).area);
    }

    fn draw_details(&mut self, session: &Session, canvas: &mut Canvas) {
        let Some(details) = session.recent_details() else { return canvas.heading(0, Phrase::default()) };
        let source = &session.files[session.file].snapshot.source;
        canvas.heading(0, details.title(source, None));
        let mut lines = session.job_lines(&details, canvas.width() - 2);
        lines.extend(details.full(source, canvas.width() - 2));
        if let Some(chosen) = self.chosen(&details.objects) {
            let mut line = Phrase::of(Tone::Faint, "follow    ");
            for object in &details.objects {
                line = if object == chosen {
                    line.and(Tone::Object, format!("[{}] ", object.name))
                } else {
                    line.and(Tone::Faint, format!("{} ", object.name))
                };
            }
            lines.insert(0, line);
        }
        let skipped = if self.details_scroll.0 == details.seq { self.details_scroll.1 } else { 0 };
        self.details_scroll =
            (details.seq, skipped.min(lines.len().saturating_sub((canvas.height() - 1).max(0) as usize)));
        canvas.rows(1..i64::MAX).lines(&lines, self.details_scroll.1);
    }

    fn chosen<'a>(&self, objects: &'a [Object]) -> Option<&'a Object> {
        objects.iter().find(|object| Some(&object.name) == self.object.as_ref()).or(objects.first())
    }

    fn follow_object(&mut self, session: &mut Session, action: Action) {
        let Some(details) = session.details() else { return };
        let Some(object) = self.chosen(&details.objects).cloned() else {
            return session.say("this call names no handle or allocation");
        };
        let (process, name) = (details.process, object.name.clone());
        self.object = Some(name.clone());
        let names_it =
            move |seen: &Seen| seen.process_id == process && Decoded::of(seen).mentions(|other, _| other == name);
        match action {
            Action::NextObject => {
                let at = details.objects.iter().position(|other| *other == object).unwrap_or(0);
                self.object = Some(details.objects[(at + 1) % details.objects.len()].name.clone());
            }
            Action::Created => session.go(ScreenId::Calls, Some(object.created_by)),
            Action::NextUse(Direction::Backward) if details.seq <= object.created_by => {
                session.say(format!("this call created {}", object.name))
            }
            Action::NextUse(direction) => {
                session.search_calls(
                    format!("{} call uses {}", further(direction), object.name),
                    session.origin(direction),
                    direction,
                    names_it,
                );
            }
            _ => {
                let sought = format!("call destroys {}", object.name);
                session.search_calls(sought, object.created_by, Direction::Forward, move |seen| {
                    let frees =
                        |change: &Change| matches!(change, Change::Freed(freed) if freed.to_string() == object.name);
                    let destroys =
                        || seen.function.params.iter().any(|param| matches!(param.meaning.role, Role::Destroyed));
                    seen.process_id == process && seen.changes.iter().any(frees)
                        || seen.ending == Ending::Succeeded && destroys() && names_it(seen)
                });
            }
        }
    }
}

impl Screen for Calls {
    fn bindings(&self) -> &'static [Binding] {
        const BINDINGS: &[Binding] = &[
            keys::rows("call", "choose a call"),
            key!('o', "follow", "choose a pointer or handle", Action::NextObject),
            key!('c', "created", "to where it was created", Action::Created),
            key!('u' 'U', "used", "to its next, previous use", Action::NextUse),
            key!('x', "destroyed", "to where it was destroyed", Action::Destroyed),
            keys::open("timeline", "show the call on the timeline"),
            key!('v', "graph", "show this call's graph", Action::ShowGraph),
            keys::DATA,
            keys::RANKS,
            keys::UNFOLD,
            Binding { bar: ("JK", "details"), ..keys::SCROLL_DETAILS },
        ];
        BINDINGS
    }

    fn draw(&mut self, session: &mut Session, canvas: &mut Canvas) {
        self.load(session);
        if canvas.width() >= WIDE {
            let split = canvas.width() * 3 / 5;
            self.draw_list(session, &mut canvas.part(0..split, 0..i64::MAX));
            (0..canvas.height()).for_each(|y| canvas.put(split, y, if y == 0 { '╭' } else { '│' }, theme::FAINT));
            self.draw_details(session, &mut canvas.part(split + 1..i64::MAX, 0..i64::MAX));
        } else {
            let split = canvas.height() * 11 / 20;
            self.draw_list(session, &mut canvas.rows(0..split));
            self.draw_details(session, &mut canvas.rows(split..i64::MAX));
        }
    }

    fn act(&mut self, session: &mut Session, action: Action) {
        match action {
            Action::Rows(FAR) => {
                session.select(Seq(session.snapshot().source.trace.call_count().saturating_sub(1)), None)
            }
            Action::Rows(rows) if rows == -FAR => session.select(Seq(0), None),
            Action::Rows(rows) => {
                let (Some(Page { lines, .. }), Some(selection)) = (self.page(session), session.selection) else {
                    return;
                };
                let Ok(at) = lines.binary_search_by_key(&selection.seq, |line| line.seq) else { return };
                session.select(lines[at.saturating_add_signed(rows as isize).min(lines.len() - 1)].seq, None);
            }
            Action::Open => session.go(ScreenId::Timeline, session.selection.map(|selection| selection.seq)),
            Action::ShowGraph => super::graphs::show_selected(session),
            Action::ScrollDetails(lines) => {
                self.details_scroll.1 = self.details_scroll.1.saturating_add_signed(lines as isize)
            }
            Action::NextObject | Action::Created | Action::NextUse(_) | Action::Destroyed => {
                self.follow_object(session, action)
            }
            _ => {}
        }
    }

    fn click(&mut self, session: &mut Session, point: Position) {
        let (Some((_, y)), Some(Page { lines, .. })) = (within(self.list_area, point), self.page(session)) else {
            return;
        };
        if let Some(line) = lines.get(lines.partition_point(|line| line.seq < self.top) + y as usize) {
            session.select(line.seq, None);
        }
    }

    fn wheel(&mut self, session: &mut Session, point: Position, direction: Direction) {
        let action = if self.list_area.contains(point) { Action::Rows } else { Action::ScrollDetails };
        self.act(session, action(-3 * keys::sign(direction)));
    }
}
