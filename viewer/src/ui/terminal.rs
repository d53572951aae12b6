//! Owns the terminal while the viewer runs, and gives it back however that ends.

use super::app::App;
use anyhow::Result;
use ratatui::crossterm::event::{self, DisableMouseCapture, EnableMouseCapture};
use ratatui::crossterm::{cursor, execute};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};
use std::io::stdout;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How soon to draw again: while a frame lacks something, and while the trace or its index grows.
const WHILE_WAITING: Duration = Duration::from_millis(8);
const WHILE_CHANGING: Duration = Duration::from_millis(100);
/// A burst of keys waits this long for each one's effect, so that the next acts on what it should.
const WAIT_FOR_EFFECT: Duration = Duration::from_millis(50);

fn restore() {
    _ = execute!(stdout(), DisableMouseCapture, cursor::Show);
    _ = ratatui::try_restore();
}

pub fn run(mut app: App) -> Result<()> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    // SIGHUP still kills: no terminal is left to restore, and crossterm would read the closed one for ever.
    for signal in [SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, is_signalled.clone())?;
    }
    let report = std::panic::take_hook();
    let mut terminal = ratatui::try_init()?;
    // A panic on a reading thread would otherwise leave the viewer drawing on a restored terminal.
    std::panic::set_hook(Box::new(move |panic| {
        restore();
        report(panic);
        std::process::exit(101);
    }));
    let mut interact = || {
        execute!(stdout(), EnableMouseCapture)?;
        let (mut is_stale, mut last_input) = (true, Instant::now());
        while !app.has_quit && !is_signalled.load(Relaxed) {
            if is_stale || app.is_waiting() || app.is_changing() {
                terminal.draw(|frame| app.draw(frame.buffer_mut()))?;
            }
            if app.is_waiting() && last_input.elapsed() < WAIT_FOR_EFFECT {
                std::thread::sleep(Duration::from_millis(2));
                continue;
            }
            is_stale = event::poll(if app.is_waiting() { WHILE_WAITING } else { WHILE_CHANGING })?;
            if is_stale {
                // Keys that have piled up behind a slow one do not each wait again.
                if !app.is_waiting() {
                    last_input = Instant::now();
                }
                app.handle(event::read()?);
            }
        }
        Ok(())
    };
    let result = interact();
    restore();
    // Its destructor would complain on a terminal that has gone away.
    std::mem::forget(terminal);
    result
}
