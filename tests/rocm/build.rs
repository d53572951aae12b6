//! Compiles test programs, once for each version of their source.

use crate::harness::{Ran, checkout};
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The target of this machine's first GPU.
pub static NATIVE_TARGET: LazyLock<String> = LazyLock::new(|| {
    let listed = Ran::of(&mut Command::new("rocm_agent_enumerator")).succeeded().stdout;
    listed.lines().find(|target| *target != "gfx000").expect("there is a GPU").into()
});

/// Names a folder whose HIP takes the place of the installed one.
const OTHER_HIP: &str = "HIPTAPE_TEST_HIP";

static COMPILER_VERSION: LazyLock<String> =
    LazyLock::new(|| Ran::of(Command::new("hipconfig").arg("--version")).succeeded().stdout);

/// `source` is a path in the checkout. The flags come after it, where libraries must.
pub fn compile(compiler: &str, source: &str, flags: &[&str]) -> PathBuf {
    let source = checkout().join(source);
    let mut hasher = DefaultHasher::new();
    let folders = [source.parent().unwrap(), &checkout().join("tests/programs")].map(std::fs::read_dir);
    let beside = folders.into_iter().flat_map(Result::unwrap).map(|entry| entry.unwrap().path());
    let mut files: BTreeSet<_> =
        beside.filter(|path| path.extension().is_some_and(|extension| extension == "h")).collect();
    files.insert(source.clone());
    let texts: Vec<_> = files.iter().map(|path| std::fs::read(path).unwrap()).collect();
    (compiler, flags, texts, &*COMPILER_VERSION, std::env::var_os(OTHER_HIP)).hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("programs/{:016x}", hasher.finish()));
    let output = folder.join(source.file_stem().unwrap());
    std::fs::create_dir_all(&folder).unwrap();
    let lock = std::fs::File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !output.exists() {
        let partial = folder.join("partial");
        Ran::of(
            Command::new(compiler)
                .args(["-O2", "-Wno-deprecated-declarations", "-o"])
                .args([&partial, &source])
                .args(flags),
        )
        .succeeded();
        std::fs::rename(partial, &output).unwrap();
    }
    output
}

/// The installed library of this name, such as `libamdhip64.so`.
pub fn rocm_library(name: &str) -> PathBuf {
    let root = Ran::of(Command::new("hipconfig").arg("--rocmpath")).succeeded().stdout;
    let candidates = ["lib", "lib/x86_64-linux-gnu"].map(|folder| Path::new(root.trim()).join(folder).join(name));
    let other = std::env::var_os(OTHER_HIP).map(|folder| Path::new(&folder).join("lib").join(name));
    let found = other.iter().chain(&candidates).find_map(|path| path.canonicalize().ok());
    found.unwrap_or_else(|| panic!("{name} is not installed"))
}
