//! What a command has not finished writing, and how that goes away however the command ends.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use std::fs::DirBuilder;
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Once, PoisonError};

const PREFIX: &str = "hiptape-partial-";

static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// A file or folder under a temporary name, which is removed unless it has been renamed.
pub struct Partial {
    path: PathBuf,
    sweeper: Option<Child>,
}

impl Partial {
    /// `make` creates it under the name that it is given.
    pub fn new<T>(parent: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(Self, T)> {
        static WATCHING: Once = Once::new();
        WATCHING.call_once(|| _ = watch_signals());
        let mut paths = lock();
        let (made, path) = tempfile::Builder::new().prefix(PREFIX).make_in(parent, make)?.into_parts();
        let path = path.keep()?;
        paths.push(path.clone());
        Ok((Self { path, sweeper: None }, made))
    }

    pub fn folder(parent: &Path) -> io::Result<Self> {
        Ok(Self::new(parent, |path| DirBuilder::new().mode(0o700).create(path))?.0)
    }

    /// Nothing of ours runs after SIGKILL, so a shell waits for this process's end, and then removes it.
    pub fn swept(mut self) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"read -r _; command -p rm -rf -- "$1""#, "hiptape-sweeper"]).arg(&self.path);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        self.sweeper = self.sweeper.take().or_else(|| shell.spawn().ok());
        self
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let mut paths = lock();
        remove(&self.path);
        paths.retain(|path| *path != self.path);
        if let Some(sweeper) = &mut self.sweeper {
            _ = sweeper.kill();
            _ = sweeper.wait();
        }
    }
}

/// A signal ends the command before `work` or after it.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let _held = lock();
    work()
}

/// Never returns after a signal. Ctrl-C ends a replay's workers too, and what they left must not pass as a result.
fn lock() -> MutexGuard<'static, Vec<PathBuf>> {
    while IS_INTERRUPTED.load(SeqCst) {
        std::thread::park();
    }
    PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove(path: &Path) {
    // After a signal, other threads may still be adding files.
    const TRIES: usize = 100;
    let is_refilled = || std::fs::remove_dir_all(path).is_err_and(|it| it.kind() == ErrorKind::DirectoryNotEmpty);
    (0..TRIES).all(|_| is_refilled());
    _ = std::fs::remove_file(path);
}

/// `nohup` has one ignored, and the viewer handles some itself.
fn would_kill(signal: &i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and the call only writes that one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(*signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL
    }
}

fn watch_signals() -> io::Result<()> {
    let fatal: Vec<_> = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(would_kill).collect();
    let mut signals = Signals::new(&[] as &[i32])?;
    let handle = signals.handle();
    std::thread::Builder::new().spawn(move || {
        let Some(signal) = signals.forever().next() else { return };
        let paths = PATHS.lock().unwrap_or_else(PoisonError::into_inner);
        paths.iter().for_each(|path| remove(path));
        // A shell gives up its loop only if the command dies of the signal.
        _ = signal_hook::low_level::emulate_default_handler(signal);
    })?;
    for signal in fatal {
        handle.add_signal(signal)?;
        signal_hook::flag::register(signal, IS_INTERRUPTED.clone())?;
    }
    Ok(())
}
