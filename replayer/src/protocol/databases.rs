//! MIOpen stores what it finds, tunes and compiles. A replay gets copies, so it starts from what the user has and
//! leaves that as it is.

use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// The variables that name MIOpen's folders, and where those lie in the home folder by default.
const FOLDERS: [(&str, &str); 2] =
    [("MIOPEN_USER_DB_PATH", ".config/miopen"), ("MIOPEN_CUSTOM_CACHE_DIR", ".cache/miopen")];

pub struct Databases {
    home: TempDir,
}

impl Databases {
    pub fn copy() -> Result<Self> {
        let (home, own_home) = (tempfile::tempdir()?, std::env::home_dir().unwrap_or_default());
        for (variable, default) in FOLDERS {
            let chosen = std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
            // MIOpen expands a tilde itself.
            let from = chosen.map_or(own_home.join(default), |path| {
                path.strip_prefix("~").map_or(path.clone(), |rest| own_home.join(rest))
            });
            copy_folder(&from, &home.path().join(default), 1)
                .with_context(|| format!("cannot copy MIOpen's files in {}", from.display()))?;
        }
        Ok(Self { home })
    }

    pub fn is_variable(name: &str) -> bool {
        FOLDERS.iter().any(|(variable, _)| *variable == name)
    }

    /// A default folder has a level for MIOpen's version, and a chosen one has none, so each stays what it was.
    pub fn lend(&self, worker: &mut Command) {
        // HIP's compiler keeps its own cache, without which HIP takes seconds to start.
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or(std::env::home_dir().map(|home| home.join(".cache")));
        worker.env("HOME", self.home.path()).envs(cache.map(|cache| ("XDG_CACHE_HOME", cache)));
        for (variable, default) in FOLDERS.iter().filter(|(variable, _)| std::env::var_os(variable).is_some()) {
            worker.env(variable, self.home.path().join(default));
        }
    }
}

/// Copies only MIOpen's own files: a chosen folder may be one like /tmp.
fn copy_folder(from: &Path, to: &Path, levels: u32) -> std::io::Result<()> {
    std::fs::create_dir_all(to)?;
    for entry in std::fs::read_dir(from).into_iter().flatten() {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        let text = name.to_string_lossy();
        if path.is_dir() && levels > 0 && text.starts_with(|first: char| first.is_ascii_digit()) {
            copy_folder(&path, &to.join(&name), levels - 1)?;
        } else if path.is_file() && [".udb", ".ufdb", ".ukdb"].iter().any(|kind| text.contains(kind)) {
            std::fs::copy(&path, to.join(&name))?;
        }
    }
    Ok(())
}
