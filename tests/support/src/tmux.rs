//! A real terminal to run the viewer in.

use crate::traces;
use std::process::Command;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// A server of its own, in the folder of a trace.
pub struct Tmux(pub TempDir);

impl Tmux {
    /// Runs a command, and then says how it ended and whether it left the terminal's settings as they were.
    pub fn start(command: &str) -> Self {
        let tmux = Self(traces::open(traces::training).0);
        let line =
            format!("s=$(stty -g); {command}; r=$?; [ $s = $(stty -g) ] && echo restored after $r; exec sleep 600");
        tmux.run(&["-u", "-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &line]);
        tmux
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.current_dir(self.0.path()).env("LC_ALL", "C.UTF-8").env_remove("TMUX").args(["-S", "socket"]);
        command
    }

    pub fn run(&self, args: &[&str]) -> String {
        let output = self.command().args(args).output().expect("tmux is installed");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn press(&self, keys: &[&str]) -> &Self {
        self.run(&[&["send-keys"], keys].concat());
        self
    }

    pub fn shows(&self, text: &str) -> &Self {
        let (start, screen) = (Instant::now(), || self.run(&["capture-pane", "-p"]));
        while !screen().contains(text) {
            assert!(start.elapsed() < Duration::from_secs(120), "`{text}` is not in\n{}", screen());
            std::thread::sleep(Duration::from_millis(20));
        }
        self
    }

    pub fn is_restored(&self, status: i32) {
        self.shows(&format!("restored after {status}"));
        assert_eq!(self.run(&["display", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}"]), "001\n");
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        _ = self.command().arg("kill-server").output();
    }
}
