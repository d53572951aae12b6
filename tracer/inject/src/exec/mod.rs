//! Keeps this library in each program that a process starts, whatever environment it is given.
//!
//! Every way of starting one, `system` and `posix_spawn` too, ends in one of three functions of the C library, which
//! only make a system call. They are replaced, and so is `_exit`. What runs here may share its parent's memory, after
//! `vfork`, or be in a signal handler: it allocates nothing, takes no lock and changes no variable.

mod ending;
mod environment;
mod program;

pub use ending::report_ending_to;

use crate::dynamic::LinkMap;
use crate::patch::replace;
use environment::{Environment, Injection, List};
use hiptape_channel::{Exit, SESSION_VARIABLE};
use program::{Loader, Program};
use std::ffi::{CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

static INJECTION: OnceLock<Injection> = OnceLock::new();

/// # Safety
/// `variables` must be the list that the process was started with, and it must have one thread.
pub unsafe fn start(variables: List) -> Option<()> {
    // SAFETY: the caller vouches for the list.
    let session = unsafe { environment::take_session(variables) }?.into();
    INJECTION.set(Injection { library: CString::new(LinkMap::own()?.path()).ok()?, session }).ok()?;
    let ours = [
        ("execve", execve as *const ()),
        ("execveat", execveat as _),
        ("fexecve", fexecve as _),
        ("_exit", ending::exit as _),
    ];
    for (name, ours) in ours {
        for function in LinkMap::of_libc().flat_map(|libc| libc.dynamic().definitions(name.as_bytes())) {
            // Without it, a child that drops the library is still noticed if it uses the GPU.
            _ = replace(&function.code, ours as u64);
        }
    }
    Some(())
}

/// As the process was given it: a program may clear its variables before it loads HIP. An old C library's init code
/// comes before [`start`].
pub fn session_path() -> Option<PathBuf> {
    let given = INJECTION.get().map(|injection| OsStr::from_bytes(&injection.session).into());
    given.or_else(|| std::env::var_os(SESSION_VARIABLE).map(Into::into))
}

extern "C" fn execve(path: *const c_char, words: List, variables: List) -> c_int {
    // SAFETY: the kernel checks the arguments.
    run(Program::at(libc::AT_FDCWD, path), variables, |list| unsafe {
        libc::syscall(libc::SYS_execve, path, words, list)
    })
}

extern "C" fn execveat(folder: c_int, path: *const c_char, words: List, variables: List, flags: c_int) -> c_int {
    // SAFETY: the kernel checks the arguments.
    let exec = |list: List| unsafe { libc::syscall(libc::SYS_execveat, folder, path, words, list, flags) };
    run(Program::at(folder, path), variables, exec)
}

extern "C" fn fexecve(file: c_int, words: List, variables: List) -> c_int {
    if file < 0 || words.is_null() || variables.is_null() {
        // SAFETY: errno's place is valid.
        unsafe { *libc::__errno_location() = libc::EINVAL };
        return -1;
    }
    execveat(file, c"".as_ptr(), words, variables, libc::AT_EMPTY_PATH)
}

fn run(program: Program, variables: List, exec: impl Fn(List) -> i64) -> c_int {
    ending::note(Exit::Replaced);
    let changed = || {
        let injection = INJECTION.get()?;
        let environment = Environment::read(variables, injection)?;
        match program.loader(&injection.library)? {
            Loader::Loads => environment.with_recording(&exec),
            Loader::Complains => environment.without_library(&exec),
        }
    };
    // With our variables, the list may be just too long.
    let is_final = |_: &i64| std::io::Error::last_os_error().raw_os_error() != Some(libc::E2BIG);
    changed().filter(is_final).unwrap_or_else(|| exec(variables)) as c_int
}
