//! Gets the injected library into the command and all its children. It lies in memory, so no disk needs to allow
//! execution, and nothing is left behind.

use crate::processes;
use hiptape_channel::{ASAN_OPTION, LIBRARY_NAME, Notice, SESSION_VARIABLE, Session};
use hiptape_formats::trace::Fact;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Error, Result, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

const LIBRARY: &[u8] = include_bytes!(env!("INJECTED_LIBRARY"));
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A process shows neither its library nor its variables while the kernel replaces its program.
const EXEC_TIME: Duration = Duration::from_millis(10);

pub struct InjectedLibrary(File);

impl InjectedLibrary {
    pub fn new() -> Result<Self> {
        let (mut file, _) = Session::anonymous_file(LIBRARY_NAME)?;
        // Going past the limit would be a signal, and not an error.
        if hiptape_channel::file_size_limit() < LIBRARY.len() as u64 {
            return Err(Error::other("the limit on the size of files (ulimit -f) is too low"));
        }
        file.write_all(LIBRARY)?;
        Ok(Self(file))
    }

    pub fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// `keeper` is a process that has inherited the descriptor.
    fn path(&self, keeper: u32) -> String {
        format!("/proc/{keeper}/fd/{}", self.descriptor())
    }

    pub fn command(&self, words: &[OsString], keeper: u32, session: &Session) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env(SESSION_VARIABLE, session.path());
        let extended = |variable, ours: &str, is_kept: fn(&[u8]) -> bool| {
            let theirs = std::env::var_os(variable).unwrap_or_default();
            let kept = theirs.as_bytes().split(|&byte| byte == b':').filter(|part| !theirs.is_empty() && is_kept(part));
            (variable, OsStr::from_bytes(&kept.chain([ours.as_bytes()]).collect::<Vec<_>>().join(&b':')).to_owned())
        };
        command.envs([
            extended("LD_PRELOAD", &self.path(keeper), |path| !is_a_recorders_library(path)),
            extended("ASAN_OPTIONS", ASAN_OPTION, |_| true),
        ]);
        command
    }

    /// Returns once no process is left that could start a program with this library in LD_PRELOAD. The loader would
    /// complain on that program's stderr if it had gone.
    pub fn outlive_its_users(&self) {
        let own = std::process::id();
        let (path, inode) = (self.path(own), self.0.metadata().map_or(0, |metadata| metadata.ino()));
        let holds = |pid, file, text: &str| {
            std::fs::read(format!("/proc/{pid}/{file}")).is_ok_and(|all| String::from_utf8_lossy(&all).contains(text))
        };
        // One that is starting has not loaded it yet, and a daemon may write its title over its variables.
        let is_user = |&pid: &u32| holds(pid, "maps", &format!(" {inode} ")) || holds(pid, "environ", &path);
        let find = || processes::newer_than(own).find(is_user);
        let find_again = || {
            std::thread::sleep(EXEC_TIME);
            find()
        };
        while let Some(user) = find().or_else(find_again) {
            while is_user(&user) {
                std::thread::sleep(LOOK_INTERVAL);
            }
        }
    }
}

fn is_a_recorders_library(path: &[u8]) -> bool {
    let name = [b"/memfd:", LIBRARY_NAME.to_bytes()].concat();
    std::fs::read_link(OsStr::from_bytes(path)).is_ok_and(|target| target.as_os_str().as_bytes().starts_with(&name))
}

/// Under another `hiptape record`, the command's calls come to this one. The other's trace has to say so.
pub fn tell_the_outer_recording() -> Option<()> {
    let outer = Box::leak(Box::new(Session::open(std::env::var_os(SESSION_VARIABLE)?.into()).ok()?));
    let mut sender = outer.claim()?;
    let reason = "the command ran hiptape record itself, and those calls are in that trace instead".into();
    sender.notice(&Notice::Fact(Fact::Gap { reason }));
    sender.close();
    Some(())
}
