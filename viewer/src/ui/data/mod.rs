//! The data screen: a launch's buffers before and after it. It lies over the screen that it was opened from.

mod dialog;
mod errands;
mod numbers;
mod picture;
mod tables;
mod view;
mod visit;

use super::canvas::{Canvas, within};
use super::keys::{self, Action, Binding, DataKey};
use super::screen::Screen;
use super::session::{ScreenId, Selection, Session, further};
use super::task::Task;
use super::theme::Look;
use crate::index::{Direction, Progress, Snapshot};
use crate::values::array::{Array, Side};
use crate::values::buffers::{Buffer, Description};
use crate::values::form::{Choice, bracketed};
use crate::values::launches::{self, Sought};
use crate::values::{Machine, Replay, Replayer};
use anyhow::{Context, Result, ensure};
use dialog::{Dialog, Field};
use errands::{Errand, Outcome};
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Position;
use rustc_hash::FxHashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use view::View;
use visit::Visit;

/// So long a replay is awaited like any reading. After that, frames come at the pace of a changing screen.
const QUICK_REPLAY: Duration = Duration::from_millis(300);

/// A job, with the snapshot that it keeps however the trace grows.
struct Pending<K, T> {
    job: K,
    snapshot: Arc<Snapshot>,
    task: Task<(), T>,
}

impl<K, T> Pending<K, T> {
    fn new(job: K, session: &Session) -> Option<Self> {
        Some(Self { job, snapshot: session.snapshot(), task: Task::default() })
    }
}

#[derive(Default)]
pub struct DataScreen {
    pub replayer: Option<Arc<dyn Replayer>>,
    pub look: Look,
    /// It is open until the user moves away from there.
    over: Option<(ScreenId, usize, Option<Selection>)>,
    /// Where the user has let each file be replayed.
    machines: FxHashMap<usize, Machine>,
    /// With its file. It outlasts the screen, so that a later launch needs no new start.
    replay: Option<(usize, Arc<dyn Replay>)>,
    /// By the kernel's name and the argument's label.
    choices: FxHashMap<(String, String), Choice>,
    search: Option<Pending<Sought, Option<Description>>>,
    errand: Option<Pending<Errand, Outcome>>,
    /// That errand is to save a file, so the user is to see how it ends.
    is_saving: bool,
    visit: Option<Visit>,
    view: View,
    dialog: Option<Dialog>,
}

fn place(session: &Session) -> Option<(ScreenId, usize, Option<Selection>)> {
    Some((session.screen, session.file, session.selection))
}

impl DataScreen {
    pub fn open(&mut self, session: &mut Session, sought: Option<Sought>) {
        match sought {
            _ if self.replayer.is_none() => session.say("this viewer cannot replay"),
            None => session.say("choose a launch first"),
            Some(sought) => (self.over, self.search) = (place(session), Pending::new(sought, session)),
        }
    }

    /// Closes it if the user has moved away.
    pub fn is_open(&mut self, session: &Session) -> bool {
        if self.over.is_some() && self.over != place(session) {
            self.close();
        }
        self.over.is_some()
    }

    pub fn close(&mut self) {
        if self.is_replaying() {
            self.replay = None;
        }
        (self.over, self.search, self.errand, self.is_saving, self.visit, self.view, self.dialog) = Default::default();
    }

    pub fn is_replaying(&self) -> bool {
        self.visit.as_ref().is_some_and(|visit| visit.progress().is_some())
    }

    pub fn is_typing(&self) -> bool {
        matches!(self.dialog, Some(Dialog::Typing { .. }))
    }

    pub fn type_key(&mut self, session: &mut Session, key: KeyCode) {
        let Some(Dialog::Typing { field, label, mut text, .. }) = self.dialog.take() else { return };
        let mut error = None;
        match key {
            KeyCode::Esc => return,
            KeyCode::Char(typed) => text.push(typed),
            KeyCode::Backspace => _ = text.pop(),
            KeyCode::Delete => text.clear(),
            KeyCode::Enter => match self.enter(session, field, text.trim()) {
                Ok(()) => return,
                Err(refusal) => error = Some(format!("{refusal:#}")),
            },
            _ => {}
        }
        self.dialog = Some(Dialog::Typing { field, label, text, error });
    }

    fn array(&self) -> Option<Array> {
        self.visit.as_ref()?.rows.get(self.view.list.row)?.array.clone()
    }

    /// The side whose numbers are shown, or would be.
    fn side(&self, array: &Array) -> Side {
        array.side(if self.view.shows_numbers { self.view.numbers.side } else { Side::After })
    }

    fn enter(&mut self, session: &Session, field: Field, text: &str) -> Result<()> {
        match (field, &mut self.visit) {
            (Field::Form, Some(visit)) => {
                let choice = (!text.is_empty()).then(|| text.parse::<Choice>()).transpose()?;
                visit.choose(self.view.list.row, choice.clone())?;
                let key = (visit.description.full_name.clone(), visit.rows[self.view.list.row].buffer.label.clone());
                self.choices.remove(&key);
                self.choices.extend(choice.map(|choice| (key, choice)));
            }
            (Field::Index, _) => {
                let array = self.array().context("there are no numbers")?;
                let parts = text.split([',', ' ', '[', ']', '(', ')']).filter(|part| !part.is_empty());
                let place = parts.map(str::parse).collect::<Result<Vec<u64>, _>>().ok();
                let index = place.and_then(|place| array.form.index(&place)).filter(|index| *index < array.count);
                let last = bracketed(&array.form.place(array.count.saturating_sub(1)));
                self.view.numbers.cursor = index.with_context(|| format!("give an index up to {last}"))?;
            }
            _ => {
                ensure!(!text.is_empty(), "give a file's name");
                match errands::path_of(text) {
                    path if path.is_dir() => anyhow::bail!("that is a directory"),
                    path if path.symlink_metadata().is_ok() => self.dialog = Some(Dialog::Overwrite(path)),
                    path => self.save(session, path, false),
                }
            }
        }
        Ok(())
    }

    fn save(&mut self, session: &Session, path: PathBuf, overwrites: bool) {
        if let Some((replayer, array)) = self.replayer.clone().zip(self.array()) {
            let side = self.side(&array);
            self.errand = Pending::new(errands::save(replayer, array, side, path, overwrites), session);
            self.is_saving = true;
        }
    }

    fn take_in_search(&mut self, session: &mut Session) {
        let Some(Pending { job: sought, snapshot, task }) = &mut self.search else { return };
        let (sought, snapshot) = (*sought, snapshot.clone());
        task.want((), &snapshot, move |snapshot, progress: &Progress| {
            Description::read(snapshot, launches::find(snapshot, sought, progress)?, progress)
        });
        let Some(found) = task.get(&()).cloned() else { return session.is_waiting = true };
        self.search = None;
        let Some(description) = found else {
            session.say(match sought {
                Sought::Beside(_, direction) => format!("there is no {} launch", further(direction)),
                Sought::Node { .. } => "this node is no kernel, or never ran".into(),
                Sought::At { .. } => "this call runs no kernel, and no launch follows".into(),
            });
            if self.visit.is_none() {
                self.close();
            }
            return;
        };
        if session.selection.is_none_or(|selection| selection.seq != description.launch.seq) {
            session.select(description.launch.seq, None);
            self.over = place(session);
        }
        let name = description.full_name.clone();
        if self.visit.as_ref().is_some_and(|last| last.description.full_name != name) {
            (self.view.list, self.view.numbers.cursor) = Default::default();
        }
        let choice = |buffer: &Buffer| self.choices.get(&(name.clone(), buffer.label.clone())).cloned();
        self.visit = Some(Visit::new(description, snapshot, choice));
        self.errand.take_if(|_| !self.is_saving);
        self.dialog = (!self.machines.contains_key(&session.file)).then_some(Dialog::Machine);
    }

    fn take_in_errand(&mut self, session: &mut Session) {
        let Some(Pending { job, snapshot, task }) = &mut self.errand else { return };
        let job = job.clone();
        task.want((), snapshot, move |snapshot, progress| job(snapshot, progress));
        match task.get(&()) {
            Some(Outcome::Found(index)) => {
                (self.view.numbers.cursor, self.view.shows_numbers, session.message) = (*index, true, None)
            }
            Some(Outcome::Message(message)) => session.message = Some(message.clone()),
            None => {
                session.say(if self.is_saving { "saving..." } else { "searching..." });
                return session.is_waiting = true;
            }
        }
        (self.errand, self.is_saving) = (None, false);
    }

    fn run_replay(&mut self, session: &mut Session) {
        let (Some(visit), Some(replayer), Some(&machine)) =
            (&mut self.visit, &self.replayer, self.machines.get(&session.file))
        else {
            return;
        };
        self.replay.take_if(|(file, _)| *file != session.file);
        let open = || (session.file, replayer.open(&session.snapshot().source.path, machine));
        visit.update(&self.replay.get_or_insert_with(open).1);
        session.is_waiting |= !visit.summarize(self.view.list.row);
        session.is_waiting |= visit.progress().is_some_and(|(time, _)| time < QUICK_REPLAY);
    }

    fn press(&mut self, session: &mut Session, key: DataKey) {
        let (asked, array, index) = (self.dialog.take(), self.array(), self.view.list.row);
        let Some(visit) = &mut self.visit else { return };
        let from = |array: &Array| if self.view.shows_numbers { self.view.numbers.cursor } else { array.count };
        match (key, visit.rows.get(index), array) {
            (DataKey::Machine, ..) => self.dialog = Some(Dialog::Machine),
            (DataKey::OnGpu | DataKey::OnCpu, ..) => {
                self.machines.insert(session.file, if key == DataKey::OnGpu { Machine::Gpu } else { Machine::Cpu });
                self.replay = None;
                visit.replay_again();
            }
            (DataKey::Form, Some(_), _) => {
                self.dialog = Dialog::typing(Field::Form, "type, shape or both, as in f16 64x32", String::new())
            }
            (.., None) | (_, None, _) => session.say("there are no values to do that with"),
            (DataKey::Side, ..) => {
                self.view.numbers.side = if self.view.numbers.side == Side::After { Side::Before } else { Side::After }
            }
            (DataKey::Index, ..) => self.dialog = Dialog::typing(Field::Index, "index, as in 3,5", String::new()),
            (DataKey::Whole, Some(row), _) if row.is_cut() => visit.read_up_to(index, u64::MAX),
            (DataKey::Whole, ..) => session.say("all of it was read"),
            (DataKey::Save, Some(row), _) if row.is_cut() => session.say("only a part of it was read; w reads all"),
            (DataKey::Save, Some(row), Some(array)) => {
                let label: String =
                    row.buffer.label.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
                let (seq, side) = (visit.description.launch.seq, self.side(&array).name());
                self.dialog = Dialog::typing(
                    Field::File,
                    format!("save its values {side} as"),
                    format!("{seq}-{label}-{side}.npy"),
                );
            }
            (DataKey::Overwrite, ..) => {
                if let Some(Dialog::Overwrite(path)) = asked {
                    self.save(session, path, true);
                }
            }
            (DataKey::NextChange, _, Some(array)) => {
                let from = from(&array);
                let errand = errands::find(array, from, "nothing changed", |[before, after]| before.bits != after.bits);
                self.errand = Pending::new(errand, session);
            }
            (DataKey::NextNan, _, Some(array)) => {
                let (from, side) = (from(&array), self.side(&array) as usize);
                let errand =
                    errands::find(array, from, "every number is finite", move |both| !both[side].number.is_finite());
                self.errand = Pending::new(errand, session);
            }
        }
    }
}

impl Screen for DataScreen {
    fn bindings(&self) -> &'static [Binding] {
        let own = if self.view.shows_numbers { dialog::NUMBER_KEYS } else { dialog::PICTURE_KEYS };
        self.dialog.as_ref().and_then(Dialog::bindings).unwrap_or(own)
    }

    fn draw(&mut self, session: &mut Session, canvas: &mut Canvas) {
        self.take_in_search(session);
        self.take_in_errand(session);
        self.run_replay(session);
        match &self.visit {
            Some(visit) => self.view.draw(canvas, visit, self.machines.get(&session.file).copied(), self.look),
            None => {
                // If it has just closed, the next frame shows the screen below.
                session.is_waiting = true;
                canvas.notice("Reading...");
            }
        }
        self.dialog.iter().for_each(|dialog| dialog.draw(canvas));
    }

    fn act(&mut self, session: &mut Session, action: Action) {
        let Some(visit) = &self.visit else { return };
        match action {
            _ if self.is_saving => {}
            Action::Data(key) => self.press(session, key),
            Action::NextGroup(direction) => {
                self.search = Pending::new(Sought::Beside(visit.description.launch, direction), session)
            }
            _ if self.dialog.is_some() => {}
            Action::Open => self.view.shows_numbers ^= true,
            Action::NextObject => {
                self.view.list.row = keys::cycle(self.view.list.row, visit.rows.len(), Direction::Forward)
            }
            Action::Rows(rows) if self.view.shows_numbers => self.view.numbers.step(rows, 0),
            Action::Rows(rows) => self.view.list.step(rows),
            Action::Sideways(direction) => self.view.numbers.step(0, keys::sign(direction)),
            _ => {}
        }
    }

    fn click(&mut self, _: &mut Session, point: Position) {
        if let Some((_, y)) = within(self.view.list_area, point).filter(|_| self.dialog.is_none()) {
            self.view.list.row = self.view.list.top + y as usize;
        }
    }

    fn wheel(&mut self, session: &mut Session, _: Position, direction: Direction) {
        self.act(session, Action::Rows(-keys::sign(direction)));
    }

    fn back(&mut self) -> bool {
        let has_values = self.visit.as_ref().is_some_and(|visit| visit.answer().is_some());
        match self.dialog.take() {
            _ if self.is_saving => {}
            Some(Dialog::Machine) if !has_values => self.close(),
            Some(_) => {}
            None if has_values && std::mem::take(&mut self.view.shows_numbers) => {}
            None => self.close(),
        }
        true
    }
}
