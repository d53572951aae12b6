//! How `hiptape control` reaches a recording: through an anonymous file, which the kernel lets only its owner open.

use crate::processes::{Stat, is_running};
use anyhow::{Context, Result, anyhow, bail};
use hiptape_channel::{Session, now};
use std::ffi::{CStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const NAME: &CStr = c"hiptape-control";
/// Where each kind of letter lies: its number, its kind, and a text that ends with NUL.
const REQUEST: u64 = 0;
const ANSWER: u64 = LETTER_SIZE as u64;
const LETTER_SIZE: usize = 8192;
/// The number of the answer to all requests, once the recording is over.
const LAST_WORD: u64 = u64::MAX;
/// A recording that has only just been started gets this long to open its file.
const START_UP: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

pub enum Request {
    Start,
    Stop,
    /// The answer is the output's path.
    Name,
    /// Into this file, which exists. The answer is the number of calls.
    Save(PathBuf),
}

fn write_letter(file: &File, place: u64, number: u64, kind: u8, text: &[u8]) -> std::io::Result<()> {
    file.write_all_at(&[&[kind], &text[..text.len().min(LETTER_SIZE - 10)], &[0]].concat(), place + 8)?;
    file.write_all_at(&number.to_le_bytes(), place)
}

fn number_at(file: &File, place: u64) -> u64 {
    let mut number = [0; 8];
    _ = file.read_at(&mut number, place);
    u64::from_le_bytes(number)
}

fn read_letter(file: &File, place: u64) -> (u8, OsString) {
    let mut letter = [0; LETTER_SIZE - 8];
    _ = file.read_at(&mut letter, place + 8);
    (letter[0], OsString::from_vec(hiptape_formats::bytes::until_nul(&letter[1..]).into()))
}

/// The recording's end.
pub struct Mailbox(File);

/// For one request.
pub struct Reply {
    file: File,
    number: u64,
}

impl Reply {
    pub fn send(self, answer: Result<OsString, String>) {
        let text = answer.as_ref().map_or_else(|error| error.as_bytes(), |text| text.as_bytes());
        if number_at(&self.file, ANSWER) != LAST_WORD {
            _ = write_letter(&self.file, ANSWER, self.number, answer.is_ok().into(), text);
        }
    }
}

impl Mailbox {
    pub fn new() -> std::io::Result<Self> {
        Session::anonymous_file(NAME).map(|(file, _)| Self(file))
    }

    /// A request that is newer than `last`, which it then becomes.
    pub fn take(&self, last: &mut u64) -> Option<(Request, Reply)> {
        let number = Some(number_at(&self.0, REQUEST)).filter(|&number| number != std::mem::replace(last, number))?;
        let request = match read_letter(&self.0, REQUEST) {
            (0, _) => Request::Start,
            (1, _) => Request::Stop,
            (2, _) => Request::Name,
            (_, path) => Request::Save(path.into()),
        };
        Some((request, Reply { file: self.0.try_clone().ok()?, number }))
    }

    /// Refuses all later requests. One that has been answered gets the time to see that.
    pub fn close(&self, reason: &str) {
        if number_at(&self.0, REQUEST) != 0 {
            let deadline = Instant::now() + 20 * LOOK_INTERVAL;
            while self.0.try_lock().is_err() && Instant::now() < deadline {
                std::thread::sleep(LOOK_INTERVAL);
            }
            _ = self.0.unlock();
        }
        _ = write_letter(&self.0, ANSWER, LAST_WORD, false.into(), reason.as_bytes());
    }
}

/// The other end. It has the recording to itself.
pub struct Control {
    file: File,
    pid: u32,
}

fn mailbox_of(pid: u32) -> std::io::Result<Option<PathBuf>> {
    let name = [b"/memfd:", NAME.to_bytes()].concat();
    let is_it = |path: &PathBuf| path.read_link().is_ok_and(|to| to.as_os_str().as_bytes().starts_with(&name));
    Ok(Path::new(&format!("/proc/{pid}/fd")).read_dir()?.flatten().map(|entry| entry.path()).find(is_it))
}

impl Control {
    pub fn of(pid: u32) -> Result<Self> {
        let began = Instant::now();
        let path = loop {
            match mailbox_of(pid) {
                Ok(Some(path)) => break path,
                Ok(None) if began.elapsed() < START_UP => std::thread::sleep(LOOK_INTERVAL),
                Ok(None) => {
                    let ancestors = std::iter::successors(Some(pid), |&pid| Some(Stat::of(pid)?.parent));
                    let recorder = ancestors.skip(1).find(|&pid| matches!(mailbox_of(pid), Ok(Some(_))));
                    let hint = recorder.map(|pid| format!("; the one that records it is {pid}")).unwrap_or_default();
                    bail!("process {pid} is no `hiptape record`{hint}")
                }
                Err(error) if error.kind() == ErrorKind::NotFound => bail!("there is no process {pid}"),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    bail!("process {pid} is another user's, and only its own user can steer a recording")
                }
                Err(error) => return Err(error).with_context(|| format!("cannot look at process {pid}")),
            }
        };
        let open = || File::options().read(true).write(true).open(path).and_then(|file| file.lock().map(|()| file));
        Ok(Self { file: open().with_context(|| format!("cannot reach the recording of process {pid}"))?, pid })
    }

    pub fn ask(&self, request: &Request) -> Result<OsString> {
        let (kind, text) = match request {
            Request::Start => (0, &[][..]),
            Request::Stop => (1, &[][..]),
            Request::Name => (2, &[][..]),
            Request::Save(path) => (3, path.as_os_str().as_bytes()),
        };
        let number = now();
        write_letter(&self.file, REQUEST, number, kind, text)?;
        loop {
            let (was_running, is_stopped) = (is_running(self.pid), crate::processes::is_stopped(self.pid));
            if [number, LAST_WORD].contains(&number_at(&self.file, ANSWER)) {
                let (is_done, text) = read_letter(&self.file, ANSWER);
                return if is_done == 1 { Ok(text) } else { Err(anyhow!("{}", text.display())) };
            }
            if !was_running || is_stopped {
                bail!("the recording {} before it answered", if is_stopped { "was suspended" } else { "ended" });
            }
            std::thread::sleep(LOOK_INTERVAL);
        }
    }
}
