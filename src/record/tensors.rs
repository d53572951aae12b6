//! `--tensors`: gets the Python module into the command. It lies in memory, as a zip archive on `PYTHONPATH`.

use anyhow::{Context, Result};
use hiptape_formats::api::Library;
use hiptape_formats::trace::Trace;
use rustix::fs::{MemfdFlags, memfd_create};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;

/// A frame under a folder of this name is never taken for the program's own line.
const FOLDER: &str = "site-packages";

macro_rules! sources {
    ($($name:literal,)*) => { [$(($name, include_str!(concat!("python/", $name)))),*] };
}

const SOURCES: &[(&str, &str)] = &sources![
    "sitecustomize.py",
    "hiptape_tensors/__init__.py",
    "hiptape_tensors/held.py",
    "hiptape_tensors/in_cupy.py",
    "hiptape_tensors/in_torch.py",
    "hiptape_tensors/recorder.py",
];

pub struct PythonModule {
    _archive: File,
}

impl PythonModule {
    /// Commands that are started from now on find it, for as long as it is kept. This process must have one thread.
    pub fn offer() -> Result<Self> {
        let archive =
            File::from(memfd_create("hiptape-python", MemfdFlags::CLOEXEC).context("cannot create shared memory")?);
        (&archive).write_all(&zip())?;
        let mut paths = OsString::from(format!("/proc/{}/fd/{}/{FOLDER}", std::process::id(), archive.as_raw_fd()));
        // An empty entry would stand for the current folder.
        if let Some(theirs) = std::env::var_os("PYTHONPATH").filter(|theirs| !theirs.is_empty()) {
            paths.extend([":".into(), theirs]);
        }
        // SAFETY: there is no other thread.
        unsafe { std::env::set_var("PYTHONPATH", paths) };
        Ok(Self { _archive: archive })
    }

    /// What to tell the user if it found nothing.
    pub fn complaint(self, trace: &Path) -> Option<&'static str> {
        let trace = trace.is_file().then(|| Trace::open(trace).ok())??;
        let mut libraries = trace.facts.processes.iter().flat_map(|process| &process.libraries);
        (!libraries.any(|(library, _)| *library == Library::Tensors)).then_some(
            "no tensor was recorded. That takes PyTorch, or CuPy with a memory pool, and a Python that reads hiptape's \
             PYTHONPATH: not one with -I, -E or -S, or under a script that replaces the variable",
        )
    }
}

/// Nothing is compressed. Python's importer reads no checksum, so there are none.
fn zip() -> Vec<u8> {
    let (mut files, mut directory) = (Vec::new(), Vec::new());
    for (name, text) in SOURCES {
        let name = format!("{FOLDER}/{name}");
        let (size, name_size) = ((text.len() as u32).to_le_bytes(), (name.len() as u16).to_le_bytes());
        let entry = [&[10, 0][..], &[0; 12], &size, &size, &name_size, &[0; 2]].concat();
        let offset = (files.len() as u32).to_le_bytes();
        directory.extend([&b"PK\x01\x02\x0a\0"[..], &entry, &[0; 10], &offset, name.as_bytes()].concat());
        files.extend([&b"PK\x03\x04"[..], &entry, name.as_bytes(), text.as_bytes()].concat());
    }
    let count = (SOURCES.len() as u16).to_le_bytes();
    let [size, offset] = [directory.len(), files.len()].map(|number| (number as u32).to_le_bytes());
    [&files[..], &directory, b"PK\x05\x06\0\0\0\0", &count, &count, &size, &offset, &[0; 2]].concat()
}
