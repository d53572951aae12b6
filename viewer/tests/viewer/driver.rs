//! Drives the viewer with keys and the mouse, and reads its screen.

use hiptape_analysis::source::Source;
use hiptape_viewer::ui::{App, Look};
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{Event, KeyCode, KeyModifiers, MouseEvent, MouseEventKind};
use ratatui::layout::Rect;
use std::path::Path;
use std::time::{Duration, Instant};

pub struct Driver {
    pub app: App,
    pub buffer: Buffer,
}

impl Driver {
    pub fn new(write: impl FnOnce(&Path)) -> Self {
        Self::of(vec![hiptape_test_support::traces::open(write).1], Look::default())
    }

    pub fn of(sources: Vec<Source>, look: Look) -> Self {
        let mut driver = Self { app: App::new(sources, Default::default(), look), buffer: Buffer::default() };
        driver.resize(80, 24);
        driver
    }

    pub fn resize(&mut self, width: u16, height: u16) -> &mut Self {
        self.buffer.resize(Rect::new(0, 0, width, height));
        self.settle()
    }

    pub fn until(&mut self, is_done: impl Fn(&Self) -> bool) -> &mut Self {
        let start = Instant::now();
        loop {
            self.buffer.reset();
            self.app.draw(&mut self.buffer);
            if is_done(self) {
                return self;
            }
            assert!(start.elapsed() < Duration::from_secs(120), "the viewer stays at\n{}", self.screen());
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn settle(&mut self) -> &mut Self {
        self.until(|driver| driver.app.is_indexed() && !driver.app.is_waiting())
    }

    pub fn keys(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            let code = match key {
                '\n' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                '\x7f' => KeyCode::Delete,
                '←' => KeyCode::Left,
                '→' => KeyCode::Right,
                '↑' => KeyCode::Up,
                '↓' => KeyCode::Down,
                key => KeyCode::Char(key),
            };
            self.app.handle(Event::Key(code.into()));
            self.settle();
        }
        self
    }

    pub fn mouse(&mut self, kind: MouseEventKind, (column, row): (u16, u16)) -> &mut Self {
        self.app.handle(Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }));
        self.settle()
    }

    pub fn screen(&self) -> String {
        let rows = self.buffer.content.chunks(self.buffer.area.width.max(1).into());
        rows.map(|row| row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n").collect()
    }

    /// Where some text begins.
    pub fn find(&self, text: &str) -> (u16, u16) {
        let screen = self.screen();
        let found =
            screen.lines().zip(0..).find_map(|(line, y)| Some((line[..line.find(text)?].chars().count() as u16, y)));
        found.unwrap_or_else(|| panic!("`{text}` is not in\n{screen}"))
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        assert!(self.screen().contains(text), "`{text}` is not in\n{}", self.screen());
        self
    }

    #[track_caller]
    pub fn lacks(&mut self, text: &str) -> &mut Self {
        assert!(!self.screen().contains(text), "`{text}` is in\n{}", self.screen());
        self
    }
}
