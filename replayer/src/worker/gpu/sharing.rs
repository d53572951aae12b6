//! Brings what one worker exports to the worker that imports it: handles of opaque bytes, and file descriptors.

use crate::worker::reporter::Reporter;
use anyhow::{Context, Result};
use hiptape_formats::bytes::{from_words, word};
use sendfd::{RecvWithFd, SendWithFd};
use std::io::{Read, Write};
use std::os::fd::RawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

pub struct Sharing {
    reporter: &'static Reporter,
    /// Only the user can enter it. Each worker that has exported a descriptor has a socket there.
    folder: Option<PathBuf>,
    is_serving: bool,
}

impl Sharing {
    pub fn new(reporter: &'static Reporter, folder: Option<PathBuf>) -> Self {
        Self { reporter, folder, is_serving: false }
    }

    pub fn export_token(&self, recorded: &[u8], live: &[u8]) {
        self.reporter.board.publish_token(recorded, live);
    }

    pub fn import_token(&self, recorded: &[u8]) -> Option<Vec<u8>> {
        self.reporter.board.token(recorded)
    }

    /// `file` is how the recording knew the file behind the descriptor.
    pub fn export_descriptor(&mut self, file: &[u8], live: RawFd) -> Result<()> {
        if let Some(folder) = self.folder.as_ref().filter(|_| !std::mem::replace(&mut self.is_serving, true)) {
            let listener = UnixListener::bind(folder.join(self.reporter.worker.to_string()))?;
            std::thread::spawn(move || listener.incoming().flatten().for_each(|importer| _ = serve(importer)));
        }
        self.export_token(&file_token(file), &from_words(&[self.reporter.worker as u64, live as u64]));
        Ok(())
    }

    /// It is never closed, since some of HIP's imports take it over.
    pub fn import_descriptor(&self, file: &[u8]) -> Result<RawFd> {
        let export = self.import_token(&file_token(file)).context("the process that exported it was not recorded")?;
        let (worker, number) = export.split_at(8);
        // SAFETY: it takes a number.
        let Some(folder) = &self.folder else { return Ok(unsafe { libc::dup(word(number) as RawFd) }) };
        let mut exporter = UnixStream::connect(folder.join(word(worker).to_string()))?;
        exporter.write_all(&word(number).to_le_bytes())?;
        let mut received = [-1];
        let (_, count) = exporter.recv_with_fd(&mut [0], &mut received)?;
        (count == 1).then_some(received[0]).context("its exporter no longer has it")
    }
}

/// As long as the worker and the number that stand for it.
fn file_token(file: &[u8]) -> [u8; 16] {
    xxhash_rust::xxh3::xxh3_128(file).to_le_bytes()
}

fn serve(mut importer: UnixStream) -> std::io::Result<usize> {
    let mut number = [0; 8];
    importer.read_exact(&mut number)?;
    importer.send_with_fd(&[0], &[word(&number) as RawFd])
}
