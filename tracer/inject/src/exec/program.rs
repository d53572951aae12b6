//! What a program's loader would make of this library in `LD_PRELOAD`. The C library's own functions for files would
//! act on a pending cancellation, so this makes system calls.

use crate::live::Live;
use hiptape_channel::LIBRARY_NAME;
use hiptape_formats::bytes::{until_nul, word};
use std::ffi::{CStr, c_char, c_int};
use std::io::Write;

const LOADER: &[u8] = b"ld-linux-x86-64.so.2";
/// In the name of the one other loader that is in use.
const MUSL: &[u8] = b"ld-musl";
/// The start of a 64-bit little-endian ELF file.
const NATIVE: &[u8] = b"\x7fELF\x02\x01";
/// The kernel follows no more scripts, and reads no more of each.
const MAX_SCRIPTS: usize = 4;
const HEAD_SIZE: usize = 256;

pub enum Loader {
    Loads,
    /// On the program's stderr, or by refusing to start it.
    Complains,
}

pub struct Program {
    folder: c_int,
    /// Empty if `folder` is the program itself.
    path: *const c_char,
}

impl Program {
    pub fn at(folder: c_int, path: *const c_char) -> Self {
        Self { folder, path }
    }

    /// `None` if it has no loader, if that ignores the variable, or if there is no telling.
    pub fn loader(&self, library: &CStr) -> Option<Loader> {
        let live = Live::new(0..0);
        let (path, mut head) = (live.text(self.path as u64)?, [0; HEAD_SIZE + 1]);
        if path.ends_with(LOADER) {
            return Some(if is_reachable(library) { Loader::Loads } else { Loader::Complains });
        }
        write!(&mut head[..], "/proc/self/fd/{}", self.folder).ok()?;
        let mut file = File::open(self.folder, if path.is_empty() { head.as_ptr().cast() } else { self.path })?;
        for _ in 0..MAX_SCRIPTS {
            let Some(line) = file.read(0, &mut head[..HEAD_SIZE])?.strip_prefix(b"#!") else { break };
            let start = 2 + line.iter().position(|byte| !b" \t".contains(byte))?;
            let len = head[start..].iter().position(|byte| b" \t\n\0".contains(byte))?;
            head[start + len] = 0;
            file = File::open(libc::AT_FDCWD, head[start..].as_ptr().cast())?;
        }
        Some(if file.has_our_loader()? && is_reachable(library) { Loader::Loads } else { Loader::Complains })
    }
}

/// It is not, once a process has changed its user, its root or its namespaces.
fn is_reachable(library: &CStr) -> bool {
    let mut target = [0; 64];
    // SAFETY: the buffer has that size.
    unsafe { libc::syscall(libc::SYS_readlink, library.as_ptr(), target.as_mut_ptr(), target.len()) };
    // A process that has changed its user can keep its capabilities until the new program starts. This asks without them.
    // SAFETY: the kernel checks the path.
    let is_permitted = || unsafe { libc::syscall(libc::SYS_access, library.as_ptr(), libc::R_OK) } == 0;
    target.strip_prefix(b"/memfd:").is_some_and(|name| name.starts_with(LIBRARY_NAME.to_bytes())) && is_permitted()
}

struct File {
    descriptor: i64,
    changes_user: bool,
}

impl File {
    /// Only a regular file: opening anything else can have effects.
    fn open(folder: c_int, path: *const c_char) -> Option<Self> {
        // SAFETY: the struct is plain numbers, and the kernel checks the path.
        unsafe {
            let mut about: libc::stat = std::mem::zeroed();
            libc::syscall(libc::SYS_newfstatat, folder, path, &mut about, 0);
            (about.st_mode & libc::S_IFMT == libc::S_IFREG).then_some(())?;
            let changes_user = about.st_mode & libc::S_ISUID != 0 && about.st_uid != libc::getuid()
                || about.st_mode & libc::S_ISGID != 0 && about.st_gid != libc::getgid();
            let descriptor = libc::syscall(libc::SYS_openat, folder, path, libc::O_RDONLY | libc::O_CLOEXEC);
            (descriptor >= 0).then(|| Self { descriptor, changes_user })
        }
    }

    fn read<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        buffer.fill(0);
        // SAFETY: the buffer has that size.
        let len =
            unsafe { libc::syscall(libc::SYS_pread64, self.descriptor, buffer.as_mut_ptr(), buffer.len(), offset) };
        (len > 0).then_some(buffer)
    }

    /// `None` if it is no ELF file, is linked statically, or runs as another user.
    fn has_our_loader(&self) -> Option<bool> {
        let mut buffer = [0; HEAD_SIZE];
        let head = self.read(0, &mut buffer).filter(|head| head.starts_with(&NATIVE[..4]) && !self.changes_user)?;
        if !head.starts_with(NATIVE) || word(&head[18..20]) != u64::from(libc::EM_X86_64) {
            return Some(false);
        }
        let (table, size, count) = (word(&head[32..40]), word(&head[54..56]), word(&head[56..58]));
        let loader = (0..count).find_map(|index| {
            let segment = self.read(table.checked_add(index * size)?, &mut buffer[..16])?;
            (word(&segment[..4]) == u64::from(libc::PT_INTERP)).then(|| word(&segment[8..]))
        })?;
        Some(!until_nul(self.read(loader, &mut buffer)?).windows(MUSL.len()).any(|part| part == MUSL))
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { libc::syscall(libc::SYS_close, self.descriptor) };
    }
}
