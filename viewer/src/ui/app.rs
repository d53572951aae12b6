//! The whole viewer: takes keys and the mouse to the current screen, and draws a frame.

use super::canvas::Canvas;
use super::chrome::{self, Prompt};
use super::data::DataScreen;
use super::keys::{self, Action};
use super::screen::{SCREENS, Screen};
use super::session::{Session, further};
use super::theme::Look;
use super::{calls, graphs, memory, overview, statistics, timeline};
use crate::index::Direction;
use crate::values::Replayer;
use hiptape_analysis::filter::{Filter, FilterError};
use hiptape_analysis::source::Source;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::Position;

pub struct App {
    session: Session,
    screens: [Box<dyn Screen>; 6],
    data: DataScreen,
    look: Look,
    prompt: Option<Prompt>,
    sought: String,
    shows_help: bool,
    tabs: Vec<std::ops::Range<i64>>,
    pointer: Position,
    pub has_quit: bool,
}

impl App {
    /// Panics without a source.
    pub fn new(sources: Vec<Source>, filter: Filter, look: Look) -> Self {
        Self {
            session: Session::new(sources, filter),
            screens: [
                Box::<overview::Overview>::default(),
                Box::<timeline::Timeline>::default(),
                Box::<graphs::GraphScreen>::default(),
                Box::<calls::Calls>::default(),
                Box::<memory::MemoryScreen>::default(),
                Box::<statistics::Statistics>::default(),
            ],
            data: DataScreen::default(),
            look,
            prompt: None,
            sought: String::new(),
            shows_help: false,
            tabs: Vec::new(),
            pointer: Position::ORIGIN,
            has_quit: false,
        }
    }

    /// Lets the user look at a launch's data.
    pub fn with_replayer(mut self, replayer: std::sync::Arc<dyn Replayer>) -> Self {
        (self.data.replayer, self.data.look) = (Some(replayer), self.look);
        self
    }

    /// Whether the last frame lacked something that is being read.
    pub fn is_waiting(&self) -> bool {
        self.session.is_waiting
    }

    pub fn is_indexed(&self) -> bool {
        self.session.files.iter().all(|file| file.snapshot.is_indexed())
    }

    /// Whether frames can change with no input.
    pub(super) fn is_changing(&self) -> bool {
        self.data.is_replaying()
            || !self.is_indexed()
            || self.session.files.iter().any(|file| file.snapshot.source.trace.facts.end.is_none())
    }

    fn screen(&mut self) -> (&mut dyn Screen, &mut Session) {
        if self.data.is_open(&self.session) {
            return (&mut self.data, &mut self.session);
        }
        (self.screens[self.session.screen as usize].as_mut(), &mut self.session)
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        self.session.update();
        let mut canvas = Canvas::new(buffer);
        let bindings = self.screen().0.bindings();
        let end =
            canvas.height() - chrome::draw_keys(&mut canvas, bindings, self.prompt.is_some() || self.data.is_typing());
        let (screen, session) = self.screen();
        screen.draw(session, &mut canvas.rows(1..end));
        session.load_details();
        self.tabs = chrome::draw_tabs(&mut canvas, &self.session);
        chrome::draw_status(&mut canvas.rows(1..end), &self.session, self.prompt.as_ref());
        if self.shows_help {
            let title =
                if self.data.is_open(&self.session) { "Data".into() } else { format!("{:?}", self.session.screen) };
            chrome::draw_help(&mut canvas.rows(1..end), title, bindings);
        }
        self.look.apply(buffer);
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.key(key),
            Event::Mouse(mouse) => self.mouse(mouse),
            _ => {}
        }
    }

    fn key(&mut self, key: KeyEvent) {
        self.session.message = None;
        let code = match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('c'), true) => return self.has_quit = true,
            (KeyCode::Char('u'), true) if self.prompt.is_some() || self.data.is_typing() => KeyCode::Delete,
            (KeyCode::Char('u' | 'b'), true) => KeyCode::PageUp,
            (KeyCode::Char('d' | 'f'), true) => KeyCode::PageDown,
            (KeyCode::Char('h'), true) => KeyCode::Backspace,
            (KeyCode::Char(_), true) => return,
            (code, _) => code,
        };
        if let Some(prompt) = self.prompt.take() {
            self.type_into(prompt, code);
        } else if self.data.is_typing() {
            self.data.type_key(&mut self.session, code);
        } else if !std::mem::take(&mut self.shows_help) {
            keys::action(self.screen().0.bindings(), code).into_iter().for_each(|action| self.act(action));
        }
    }

    fn type_into(&mut self, mut prompt: Prompt, code: KeyCode) {
        prompt.error = None;
        match code {
            KeyCode::Esc => return,
            KeyCode::Char(typed) => prompt.text.push(typed),
            KeyCode::Backspace => _ = prompt.text.pop(),
            KeyCode::Delete => prompt.text.clear(),
            KeyCode::Enter => {
                let done = match prompt.is_filter {
                    true => prompt.text.parse().map(|filter| self.session.set_filter(filter)),
                    false => {
                        self.sought.clone_from(&prompt.text);
                        self.next_match(Direction::Forward)
                    }
                };
                let Err(error) = done else { return };
                prompt.error = Some(error);
            }
            _ => {}
        }
        self.prompt = Some(prompt);
    }

    fn next_match(&mut self, direction: Direction) -> Result<(), FilterError> {
        let sought = self.sought.trim().to_owned();
        let (screen, session) = self.screen();
        if sought.is_empty() {
            session.say("press / to search first");
        } else if let Some(found) = screen.find(session, &sought.to_lowercase(), direction) {
            session.message = (!found).then(|| format!("no name here contains `{sought}`").into());
        } else {
            let (filter, from): (Filter, _) = (sought.parse()?, session.origin(direction));
            let sought = format!("{} call matches `{sought}`", further(direction));
            session.search_calls(sought, from, direction, move |seen| filter.passes_either(seen));
        }
        Ok(())
    }

    fn act(&mut self, action: Action) {
        let (screen, session) = self.screen();
        match action {
            Action::Quit => self.has_quit = true,
            Action::Help => self.shows_help = true,
            Action::Screen(index) => {
                session.screen = SCREENS[index];
                self.data.close();
            }
            Action::ShowData => {
                let launch = screen.launch(session);
                self.data.open(&mut self.session, launch);
            }
            Action::NextScreen(direction) => {
                session.screen = SCREENS[keys::cycle(session.screen as usize, SCREENS.len(), direction)]
            }
            Action::NextFile(direction) => {
                session.choose_file(keys::cycle(session.file, session.files.len(), direction))
            }
            Action::Search => self.prompt = Some(Prompt { is_filter: false, text: String::new(), error: None }),
            Action::Filter => {
                let text = session.snapshot().filter.text().into();
                self.prompt = Some(Prompt { is_filter: true, text, error: None });
            }
            Action::NextMatch(direction) => {
                if let Err(error) = self.next_match(direction) {
                    self.session.say(error.message);
                }
            }
            Action::NextError(direction) => {
                let (from, sought) = (
                    session.origin(direction),
                    format!("{} call failed, is unfinished or has a finding", further(direction)),
                );
                let folds = session.folds;
                session.search(sought, move |it, progress| it.find_trouble(from, direction, folds, progress));
            }
            Action::Unfold => session.folds ^= true,
            Action::NextRank(direction) => session.seek_twin(direction),
            Action::Open if session.go_to_culprit() => {}
            Action::Back if screen.back() => {}
            Action::Back => session.go_back(),
            _ => screen.act(session, action),
        }
    }

    fn mouse(&mut self, mouse: MouseEvent) {
        let point = Position::new(mouse.column, mouse.row);
        let from = std::mem::replace(&mut self.pointer, point);
        let tab = self.tabs.iter().position(|tab| point.y == 0 && tab.contains(&point.x.into()));
        self.shows_help &= !matches!(mouse.kind, MouseEventKind::Down(_));
        let (screen, session) = self.screen();
        match (mouse.kind, tab) {
            (MouseEventKind::Down(MouseButton::Left), Some(tab)) => session.screen = SCREENS[tab],
            (MouseEventKind::Down(MouseButton::Left), None) => screen.click(session, point),
            (MouseEventKind::Drag(MouseButton::Left), _) => screen.drag(session, from, point),
            (MouseEventKind::ScrollUp, _) => screen.wheel(session, point, Direction::Forward),
            (MouseEventKind::ScrollDown, _) => screen.wheel(session, point, Direction::Backward),
            (MouseEventKind::ScrollLeft, _) => screen.act(session, Action::Pan(-1, 0)),
            (MouseEventKind::ScrollRight, _) => screen.act(session, Action::Pan(1, 0)),
            _ => {}
        }
    }
}
