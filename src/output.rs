//! How a verb writes a file: privately, never over its input, over another only with `--force`, and whole or not at all.

use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::{TempDir, TempPath};

const PARTIAL: &str = "hiptape-partial-";
const MAX_STEM: usize = 200;
const EXISTS: &str = "it exists; --force overwrites it";

/// Dropped without [`Self::keep`], it leaves nothing behind.
pub struct Output {
    file: File,
    path: PathBuf,
    /// `None` for a device or a pipe, which is written directly.
    partial: Option<TempPath>,
    force: bool,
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
                return Ok(Self { file: File::options().write(true).open(&path)?, path, partial: None, force });
            }
            // A link stays, and what it leads to is replaced.
            path = path.canonicalize()?;
        }
        ensure!(force || path.symlink_metadata().is_err(), EXISTS);
        let (file, partial) = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(parent_of(&path)?)?.into_parts();
        Ok(Self { file, path, partial: Some(partial), force })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives the file its name.
    pub fn keep(self) -> Result<()> {
        let Some(partial) = self.partial else { return Ok(()) };
        let rename = || {
            // A full disk or quota may show only now, while the old file is still there.
            self.file.sync_data()?;
            match if self.force { partial.persist(&self.path) } else { partial.persist_noclobber(&self.path) } {
                Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => bail!(EXISTS),
                renamed => Ok(renamed.map_err(|failed| failed.error)?),
            }
        };
        rename().with_context(|| cannot_write(&self.path))
    }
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
    partial: TempDir,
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
            let partial = tempfile::Builder::new()
                .prefix(PARTIAL)
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent)?;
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
        move_in().with_context(|| cannot_write(&self.path))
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
