//! How a verb writes a file: privately, never over its input, over another only with `--force`, and whole or not at all.

mod partial;

use anyhow::{Context, Result, bail, ensure};
use partial::Partial;
pub use partial::uninterrupted;
use rustix::fs::{AtFlags, CWD, OFlags, linkat};
use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use tempfile::TempPath;

const MAX_STEM: usize = 200;
const EXISTS: &str = "it exists; --force overwrites it";

/// Dropped or interrupted before [`Self::keep`], it leaves nothing behind.
pub struct Output {
    file: File,
    path: PathBuf,
    draft: Draft,
    force: bool,
}

/// Where the bytes are until they are kept.
enum Draft {
    /// A device or a pipe is written directly.
    InPlace,
    /// The kernel frees it when the process ends.
    Nameless,
    /// For a file system that has no nameless files, such as NFS.
    Named(Partial),
}

fn private() -> OpenOptions {
    File::options().read(true).write(true).mode(0o600).clone()
}

/// Only by this path can a nameless file be given a name.
fn in_proc(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn draft_in(folder: &Path) -> io::Result<(File, Draft)> {
    match private().custom_flags(OFlags::TMPFILE.bits() as i32).open(folder) {
        Ok(file) if in_proc(&file).exists() => Ok((file, Draft::Nameless)),
        _ => {
            let (partial, file) = Partial::new(folder, |name| private().create_new(true).open(name))?;
            Ok((file, Draft::Named(partial.swept())))
        }
    }
}

impl Output {
    pub fn create(path: &Path, force: bool, input: &Path) -> Result<Self> {
        Self::open(path, force, input).with_context(|| cannot_write(path))
    }

    fn open(path: &Path, force: bool, input: &Path) -> Result<Self> {
        refuse_stdout(path)?;
        let mut path = path.to_owned();
        if let Ok(old) = path.metadata() {
            ensure!(!is_same_file(&path, input), "it is the trace itself");
            ensure!(!old.is_dir(), "it is a directory");
            if !old.is_file() {
                return Ok(Self { file: File::options().write(true).open(&path)?, path, draft: Draft::InPlace, force });
            }
            // A link stays, and what it leads to is replaced.
            path = path.canonicalize()?;
        }
        ensure!(force || path.symlink_metadata().is_err(), EXISTS);
        let (file, draft) = draft_in(&parent_of(&path)?)?;
        change_scratch(|scratch| scratch.has_output = true);
        Ok(Self { file, path, draft, force })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives the file its name.
    pub fn keep(self) -> Result<()> {
        let Self { file, path, draft, force } = self;
        let link = |name: &Path| Ok(linkat(CWD, in_proc(&file), CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let rename = |from: &Partial| match force {
            true => std::fs::rename(from.path(), &path),
            false => Ok(TempPath::try_from_path(from.path())?.persist_noclobber(&path)?),
        };
        let name = || {
            if let Draft::InPlace = draft {
                return Ok(());
            }
            // A full disk or quota may show only now, while the old file is still there.
            file.sync_data()?;
            let named = match &draft {
                Draft::Named(partial) => uninterrupted(|| rename(partial)),
                // A link replaces nothing.
                _ if force => {
                    let (partial, ()) = Partial::new(&parent_of(&path)?, link)?;
                    uninterrupted(|| rename(&partial))
                }
                _ => uninterrupted(|| link(&path)),
            };
            match named {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(EXISTS),
                named => Ok(named?),
            }
        };
        name().with_context(|| cannot_write(&path))
    }
}

/// Where this process's temporary files lie.
struct Scratch {
    folder: Option<Partial>,
    /// Only a command that writes an output puts buffers there, which are worth a sweeper.
    has_output: bool,
}

fn change_scratch(change: impl FnOnce(&mut Scratch)) {
    static SCRATCH: Mutex<Scratch> = Mutex::new(Scratch { folder: None, has_output: false });
    let mut scratch = SCRATCH.lock().unwrap_or_else(PoisonError::into_inner);
    change(&mut scratch);
    if scratch.has_output {
        scratch.folder = scratch.folder.take().map(Partial::swept);
    }
}

/// From now on this process's temporary files lie in one folder, which goes as a partial output does.
pub fn gather_temporary_files() {
    change_scratch(|scratch| {
        // Without a temporary folder, only what needs one is to fail.
        scratch.folder = scratch.folder.take().or_else(|| Partial::folder(&std::env::temp_dir()).ok());
        scratch.folder.iter().for_each(|folder| _ = tempfile::env::override_temp_dir(folder.path()));
    })
}

/// For the end of the process.
pub fn remove_temporary_files() {
    change_scratch(|scratch| scratch.folder = None)
}

/// Whoever gives this name does not want a file called so.
pub fn refuse_stdout(path: &Path) -> Result<()> {
    ensure!(path.as_os_str() != "-", "this cannot go to stdout; give a file's name");
    Ok(())
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// A name in the current directory that is not taken: `run.hiptape` gives `run-trimmed.hiptape`, then `run-trimmed-2.hiptape`.
pub fn name_after(input: &Path, suffix: &str) -> PathBuf {
    let stem = input.file_stem().unwrap_or_default().as_bytes();
    // The suffix must fit in a name's 255 bytes, and a name that starts with a dash would be taken for an option.
    let ends_character = |len: &usize| stem.get(*len).is_none_or(|next| next & 0xc0 != 0x80);
    let len = (0..=stem.len().min(MAX_STEM)).rfind(ends_character).unwrap_or(0);
    let folder: &[u8] = if stem.starts_with(b"-") { b"./" } else { b"" };
    let name = |number| {
        let ending = if number == 1 { format!("-{suffix}.hiptape") } else { format!("-{suffix}-{number}.hiptape") };
        PathBuf::from(OsString::from_vec([folder, &stem[..len], ending.as_bytes()].concat()))
    };
    (1u64..).map(name).find(|name| name.symlink_metadata().is_err()).expect("the names never run out")
}

/// A directory of files, under the same rules. With `--force`, files of other names in it stay.
pub struct OutputFolder {
    partial: Partial,
    path: PathBuf,
    input: PathBuf,
    force: bool,
}

impl OutputFolder {
    pub fn create(path: &Path, force: bool, input: &Path) -> Result<Self> {
        let open = || {
            let parent = if path.symlink_metadata().is_ok() {
                ensure!(path.is_dir(), "it is not a directory");
                ensure!(force || path.read_dir()?.next().is_none(), "it is not empty; --force writes into it");
                path.to_owned()
            } else {
                parent_of(path)?
            };
            let partial = Partial::folder(&parent)?.swept();
            change_scratch(|scratch| scratch.has_output = true);
            Ok(Self { partial, path: path.into(), input: input.into(), force })
        };
        open().with_context(|| cannot_write(path))
    }

    /// Where the files go until they are kept.
    pub fn partial(&self) -> &Path {
        self.partial.path()
    }

    pub fn keep(self) -> Result<()> {
        let move_in = || {
            if !self.path.exists() {
                return Ok(std::fs::rename(self.partial(), &self.path)?);
            }
            let names = self.partial().read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
            for old in names.iter().map(|name| self.path.join(name)).filter(|old| old.symlink_metadata().is_ok()) {
                ensure!(self.force && !is_same_file(&old, &self.input), "{} is in the way", old.display());
            }
            names.iter().try_for_each(|name| Ok(std::fs::rename(self.partial().join(name), self.path.join(name))?))
        };
        uninterrupted(move_in).with_context(|| cannot_write(&self.path))
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some() && identity(a) == identity(b)
}

fn parent_of(path: &Path) -> Result<PathBuf> {
    let folder = std::path::absolute(path)?.parent().context("it is a directory")?.to_owned();
    ensure!(folder.is_dir(), "there is no directory {}", folder.display());
    Ok(folder)
}
