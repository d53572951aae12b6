//! Measures the viewer on generated traces: `cargo run --release -p hiptape-viewer --example scale -- 1 10 100`,
//! for that many million calls. Each trace is written to the temporary folder, and deleted.

use anyhow::{Context, Result, ensure};
use hiptape_analysis::source::{Source, TIME_TO_OPEN};
use hiptape_test_support::generated;
use hiptape_viewer::ui::App;
use ratatui::crossterm::event::{Event, KeyCode};
use ratatui::prelude::{CrosstermBackend, Rect, Terminal};
use ratatui::{TerminalOptions, Viewport};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

/// Every screen; some steps; a zoom from the whole run to single calls; the large graph; both ends of the list.
const TOUR: &str =
    "2]]S0jjjlllllllwwwwwwwwwwwwwwwwwwwwwwwwwddddaallllhhjkiimm0e3jjjjjllhzjjjGg4jjjGkkkg5lllhhjjp6]]ll1";

struct Viewer {
    app: App,
    terminal: Terminal<CrosstermBackend<std::io::Sink>>,
    /// Each frame's time by the clock, and on the processor.
    frames: Vec<[Duration; 2]>,
}

fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes one timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Viewer {
    fn frame(&mut self, key: Option<char>) -> Result<()> {
        let start = (Instant::now(), processor_time());
        key.into_iter().for_each(|key| self.app.handle(Event::Key(KeyCode::Char(key).into())));
        self.terminal.draw(|frame| self.app.draw(frame.buffer_mut()))?;
        self.frames.push([start.0.elapsed(), processor_time() - start.1]);
        Ok(())
    }

    fn draw_until(&mut self, pause_ms: u64, is_done: fn(&App) -> bool) -> Result<()> {
        while !is_done(&self.app) {
            std::thread::sleep(Duration::from_millis(pause_ms));
            self.frame(None)?;
        }
        Ok(())
    }
}

fn measure(path: &Path) -> Result<()> {
    let (start, ms) = (Instant::now(), |time: Duration| format!("{:.1} ms", time.as_secs_f64() * 1e3));
    let source = Source::open_within(path, TIME_TO_OPEN)?;
    let options = TerminalOptions { viewport: Viewport::Fixed(Rect::new(0, 0, 200, 50)) };
    let terminal = Terminal::with_options(CrosstermBackend::new(std::io::sink()), options)?;
    let mut viewer =
        Viewer { app: App::new(vec![source], Default::default(), Default::default()), terminal, frames: Vec::new() };
    viewer.frame(None)?;
    let first_screen = start.elapsed();
    viewer.frame(Some('2'))?;
    viewer.draw_until(100, App::is_indexed)?;
    let (calls, size) = Source::open(path).map(|whole| (whole.trace.call_count(), whole.trace.size()))?;
    let (indexed, mut longest_wait) = (start.elapsed(), (Duration::ZERO, 0, ' '));
    for (place, key) in TOUR.chars().enumerate() {
        let pressed = Instant::now();
        viewer.frame(Some(key))?;
        viewer.draw_until(8, |app| !app.is_waiting())?;
        longest_wait = longest_wait.max((pressed.elapsed(), place, key));
    }
    let [clock, processor] = [0, 1].map(|kind| {
        let mut times: Vec<_> = viewer.frames.iter().map(|frame| frame[kind]).collect();
        times.sort();
        format!("median {}, longest {}", ms(times[times.len() / 2]), ms(times[times.len() - 1]))
    });
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak memory")?;
    println!(
        "{calls} calls in {} MB\n  first screen {}\n  indexed after {:.1} s",
        size / 1_000_000,
        ms(first_screen),
        indexed.as_secs_f64()
    );
    println!("  {} frames by the clock: {clock}; on the processor: {processor}", viewer.frames.len());
    let (wait, place, key) = longest_wait;
    println!("  longest wait for details {}, at key {place} of the tour ({key})", ms(wait));
    println!("  peak memory {}", peak.trim());
    Ok(())
}

fn main() -> Result<()> {
    for argument in std::env::args().skip(1) {
        let Ok(millions) = argument.parse::<u64>() else { return measure(Path::new(&argument)) };
        let trace = tempfile::NamedTempFile::new()?;
        generated::write(trace.path(), millions * 1_000_000);
        // In a process of its own, so that the peak memory is the viewer's.
        ensure!(Command::new(std::env::current_exe()?).arg(trace.path()).status()?.success(), "the viewer failed");
    }
    Ok(())
}
