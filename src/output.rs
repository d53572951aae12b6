//! How a verb writes a file: privately, never over its input, over another only with `--force`, and whole or not at all.

use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tempfile::TempPath;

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
        let mut path = path.to_owned();
        if let Ok(old) = path.metadata() {
            let is_input = input.metadata().is_ok_and(|input| (input.dev(), input.ino()) == (old.dev(), old.ino()));
            ensure!(!is_input, "it is the trace itself");
            ensure!(!old.is_dir(), "it is a directory");
            if !old.is_file() {
                return Ok(Self { file: File::options().write(true).open(&path)?, path, partial: None, force });
            }
            // A link stays, and what it leads to is replaced.
            path = path.canonicalize()?;
        }
        ensure!(force || path.symlink_metadata().is_err(), EXISTS);
        let folder = std::path::absolute(&path)?.parent().context("it is a directory")?.to_owned();
        ensure!(folder.is_dir(), "there is no directory {}", folder.display());
        let (file, partial) = tempfile::Builder::new().prefix("hiptape-partial-").tempfile_in(folder)?.into_parts();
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

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
