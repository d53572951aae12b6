//! A file beside the output that can take its place.

use std::fs::File;
use std::io::Result;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Where the file system allows, it has no name until then, so that nothing is left if hiptape is killed.
pub struct Successor {
    name: PathBuf,
    is_named: bool,
}

/// A path by which an open file can be opened again, whatever its name is by now.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl Successor {
    pub fn create(output: &Path, number: u64) -> Result<(Self, File)> {
        let name = output.with_added_extension(format!("{}-{number}.next", std::process::id()));
        let mut options = File::options();
        options.write(true).mode(0o600);
        let unnamed = options.clone().custom_flags(libc::O_TMPFILE).open(output.parent().unwrap_or(".".as_ref()));
        let is_named = unnamed.is_err();
        let file = unnamed.or_else(|_| options.create_new(true).open(&name))?;
        // As the output is, against another recording. Some of a cluster's file systems have no locks.
        _ = file.try_lock();
        Ok((Self { name, is_named }, file))
    }

    pub fn replace(&mut self, file: &File, output: &Path) -> Result<()> {
        if !self.is_named {
            let (here, follow) = (nix::fcntl::AT_FDCWD, nix::fcntl::AtFlags::AT_SYMLINK_FOLLOW);
            nix::unistd::linkat(here, &path_of(file), here, &self.name, follow)?;
            self.is_named = true;
        }
        std::fs::rename(&self.name, output)?;
        self.is_named = false;
        Ok(())
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        if self.is_named {
            _ = std::fs::remove_file(&self.name);
        }
    }
}
