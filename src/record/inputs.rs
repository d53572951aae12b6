//! Keeps `--force` from replacing a file that the command needs.

use anyhow::{Result, ensure};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// What parts a file's name from the rest of a word, as in `--input=FILE`, `@FILE` or a shell's script.
const SEPARATORS: &[u8] = b" \t\n=,:@;&|<>()'\"`";

pub fn refuse_to_replace(output: &Path, command: &[OsString]) -> Result<()> {
    // An empty one has nothing to lose.
    let Some(file) = output.metadata().ok().filter(|file| file.is_file() && file.len() > 0) else { return Ok(()) };
    let is_output =
        |path: &Path| path.metadata().is_ok_and(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()));
    let folders: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let names_output = |name: &[u8]| {
        let path = Path::new(OsStr::from_bytes(name));
        is_output(path) || !name.contains(&b'/') && folders.iter().any(|folder| is_output(&folder.join(path)))
    };
    let is_named = command.iter().any(|word| names_in(word.as_bytes()).any(names_output));
    ensure!(!is_named, "the command names that file; choose another name");
    ensure!(!is_output("/proc/self/fd/0".as_ref()), "it is the command's input; choose another name");
    // The command can reach one in too many ways: from a script, a makefile or its list of libraries.
    let mut start = [0; 4];
    let is_program = File::open(output).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && (start == *b"\x7fELF" || start.starts_with(b"#!"));
    let is_script = output.extension().is_some_and(|extension| extension == "py" || extension == "sh");
    ensure!(!is_program && !is_script, "it is a program or a library; choose another name");
    Ok(())
}

/// A name can hold separators itself, so the whole word counts too, and an option's value, and what is in quotes.
fn names_in(word: &[u8]) -> impl Iterator<Item = &[u8]> {
    let after_option =
        [word.splitn(2, |&byte| byte == b'=').nth(1), word.strip_prefix(b"-").and_then(|rest| rest.get(1..))];
    let parts = [SEPARATORS, b" \t\n", b"'", b"\""].into_iter().flat_map(|ends| word.split(|byte| ends.contains(byte)));
    parts.chain([word]).chain(after_option.into_iter().flatten())
}
