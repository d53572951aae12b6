//! Names and opens the file of a recording. Unlike other outputs it is written in place, to be read while it grows.

use crate::output::{cannot_write, refuse_stdout};
use anyhow::{Context, Result, bail, ensure};
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A launcher inherits the variables of the one that started it, so the innermost come first: Open MPI, MVAPICH, PMIx,
/// MPICH, Cray's PALS, torchrun, and then the schedulers.
const RANK_VARIABLES: [&str; 8] = [
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "PALS_RANKID",
    "RANK",
    "FLUX_TASK_RANK",
    "SLURM_PROCID",
];

pub struct Destination {
    pub path: PathBuf,
    pub file: File,
    pub is_new: bool,
}

impl Destination {
    pub fn named(pattern: &Path, force: bool, command: &[OsString]) -> Result<Self> {
        let path = expand(pattern);
        let advice =
            if rank().is_some() && path == pattern { ", or put %r in the name for each rank's own" } else { "" };
        let open = || {
            refuse_stdout(&path)?;
            if force {
                super::inputs::refuse_to_replace(&path, command)?;
            }
            let (file, is_new) = match create(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    (File::options().write(true).open(&path)?, false)
                }
                created => (created?, true),
            };
            if file.metadata()?.is_file() {
                // Some of a cluster's file systems have no locks.
                if let Err(TryLockError::WouldBlock) = file.try_lock() {
                    bail!("another recording is writing it; choose another name{advice}");
                }
                // An empty one, as from mktemp, has nothing to lose.
                ensure!(force || file.metadata()?.len() == 0, "it exists; pass --force to replace it{advice}");
                if !is_new {
                    file.set_permissions(Permissions::from_mode(0o600))?;
                }
            }
            Ok(Self { path: path.clone(), file, is_new })
        };
        open().with_context(|| cannot_write(&path))
    }

    /// A new file that is named after the program. Processes on other hosts and in other containers can have our pid.
    pub fn after(program: &OsStr) -> Result<Self> {
        let stem = format!("{}-{}", Path::new(program).file_stem().unwrap_or_default().display(), std::process::id());
        let stems = [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        let mut tries = stems.map(|stem| PathBuf::from(stem + ".hiptape")).map(|path| (create(&path), path));
        let is_taken = |error: &std::io::Error| error.kind() == ErrorKind::AlreadyExists;
        let (file, path) =
            tries.find(|(file, _)| !file.as_ref().is_err_and(is_taken)).expect("the names never run out");
        Ok(Self { file: file.with_context(|| cannot_write(&path))?, path, is_new: true })
    }
}

fn create(path: &Path) -> std::io::Result<File> {
    File::options().write(true).mode(0o600).create_new(true).open(path)
}

fn rank() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

/// Any other % stands for itself.
fn expand(pattern: &Path) -> PathBuf {
    let (mut name, mut rest) = (Vec::new(), pattern.as_os_str().as_bytes());
    while !rest.is_empty() {
        let (len, text) = match rest {
            [b'%', b'r', ..] => (2, rank().unwrap_or(0).to_string().into_bytes()),
            [b'%', b'h', ..] => (2, hiptape_formats::machine::host_name().into_bytes()),
            [b'%', b'p', ..] => (2, std::process::id().to_string().into_bytes()),
            [b'%', b'%', ..] => (2, b"%".into()),
            _ => (1, rest[..1].into()),
        };
        name.extend(text);
        rest = &rest[len..];
    }
    OsString::from_vec(name).into()
}
