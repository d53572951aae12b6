//! Builds the programs in tests/programs with hipcc, and runs them on the GPU that tests/with-rocm provides.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{}\n{}{}", self.status, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn aborted(self, message: &str) -> Self {
        assert_eq!(self.status.signal(), Some(libc::SIGABRT), "{}", self.stderr);
        assert!(self.stderr.contains(message), "{}", self.stderr);
        self
    }

    /// HIP 7 returns the error, which the program has checked. HIP 6 lets the process abort.
    #[track_caller]
    pub fn survived_or_aborted(self, message: &str) -> Self {
        if rocm_version() == "6" { self.aborted(message) } else { self.success() }
    }
}

fn rocm_version() -> String {
    std::env::var("HIPTAPE_TEST_ROCM").expect("run this under tests/with-rocm")
}

/// A folder that lasts from run to run, one for each ROCm version.
pub fn cache() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("softgpu-rocm{}", rocm_version()));
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// `settings` are `NAME=value` pairs. All code that the command loads is also held against LLVM's disassembler.
pub fn run(program: impl AsRef<Path>, arguments: &str, settings: &str) -> Outcome {
    let output = Command::new("timeout")
        .args(["--kill-after=5", if std::env::var_os("HIPTAPE_TEST_FULL").is_some() { "1800" } else { "120" }])
        .arg(program.as_ref())
        .args(arguments.split_whitespace())
        .env("SOFTGPU_CHECK_DECODER", "1")
        .envs(settings.split_whitespace().map(|pair| pair.split_once('=').unwrap()))
        .current_dir(cache())
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Outcome { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Compiles a program, unless it has been with these sources and flags.
pub fn build(name: &str, flags: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs");
    let source = folder.join(format!("{name}.hip"));
    let files = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let mut inputs: Vec<_> =
        files.filter(|path| *path == source || path.extension().is_some_and(|end| end == "h")).collect();
    inputs.sort();
    let mut hasher = DefaultHasher::new();
    let texts: Vec<_> = inputs.iter().map(|path| std::fs::read(path).unwrap()).collect();
    (flags, texts, std::env::var_os("HIPTAPE_TEST_HIP")).hash(&mut hasher);
    let program = cache().join(format!("{name}-{:x}", hasher.finish()));
    let lock = std::fs::File::create(program.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !program.exists() {
        let partial = program.with_extension("partial");
        let mut hipcc = Command::new("hipcc");
        let output =
            hipcc.arg("-std=c++20").arg(source).args(flags.split(' ')).arg("-o").arg(&partial).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        std::fs::rename(partial, &program).unwrap();
    }
    program
}

/// One test for each case of a program that passes by exiting with 0.
macro_rules! cases {
    ($program:expr => $($case:ident $($settings:literal)?),* $(,)?) => {$(
        #[test]
        #[ignore = "needs ROCm"]
        fn $case() {
            crate::harness::run($program, stringify!($case), concat!("" $(, $settings)?)).success();
        }
    )*};
}
pub(crate) use cases;
