//! The viewer's data screen in a real terminal, with real replays: on ROCm, and on the CPU.

use hiptape_test_support::tmux::Tmux;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

const HIPTAPE: &str = env!("CARGO_BIN_EXE_hiptape");
const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

fn in_rocm(folder: &Path, script: &str) -> String {
    let mut shell = Command::new(format!("{CHECKOUT}/tests/with-rocm"));
    let output = shell.args(["--frameworks", "sh", "-c", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Holds a trace for each of the program's modes.
static TRACES: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("data");
    fs::create_dir_all(&folder).unwrap();
    let build = format!("hipcc -O2 '{CHECKOUT}/tests/programs/experiments/data.hip' -o data");
    let record = format!("'{HIPTAPE}' record --force -o $mode -- ./data $mode; test -s $mode");
    in_rocm(&folder, &format!("{build} && for mode in plain fault hang huge; do {record}; done"));
    folder
});

struct Viewer(Tmux);

impl Viewer {
    /// With the question open, for the first launch that passes a filter, or the first call that `name:` names.
    fn at(trace: &Path, options: &str, sought: &str) -> Self {
        let view = format!("echo \\$\\$ >pid; exec '{HIPTAPE}' view '{}' {options}", trace.display());
        let tmux = Tmux::start(&format!("'{CHECKOUT}/tests/with-rocm' --frameworks sh -c \"{view}\""));
        tmux.shows("1 Overview").press(&["4"]).shows("D data").press(&["f"]).press(&["-l", sought]).press(&["Enter"]);
        let function = sought.strip_prefix("name:").unwrap_or("hipLaunchKernel");
        tmux.shows(&format!(" {function} = ")).press(&["D"]).shows("Where shall it run?");
        Self(tmux)
    }

    fn pid(&self) -> String {
        fs::read_to_string(self.0.0.path().join("pid")).unwrap().trim().into()
    }

    fn workers(&self) -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        let children = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
        children.collect::<String>().split_whitespace().map(String::from).collect()
    }

    fn types(&self, key: &str, text: &str) -> &Tmux {
        self.0.press(&[key, "C-u"]).press(&["-l", text]).press(&["Enter"])
    }
}

fn await_end(pids: &[String]) {
    let runs = |pid: &String| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|command| !command.is_empty());
    let start = Instant::now();
    while pids.iter().any(runs) {
        assert!(start.elapsed() < Duration::from_secs(60), "{pids:?} lives on");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
#[ignore = "needs tmux and ROCm"]
fn it_steps_through_launches_and_nodes_on_either_machine_and_saves_for_numpy() {
    for machine in ["g", "c"] {
        let viewer = Viewer::at(&TRACES.join("plain"), "", "hipLaunchKernel,hipGraphLaunch");
        let tmux = &viewer.0;
        assert!(viewer.workers().is_empty());
        tmux.press(&[machine]).shows("after       0       255  127.5").shows("from the kernel's signature");
        let first = viewer.workers();
        tmux.press(&["]"]).shows("f32[256]      256    16      0     15.46").press(&["Down"]).shows("all 256 changed");
        assert_eq!((first.len(), &first), (1, &viewer.workers()));
        assert!(!tmux.run(&["capture-pane", "-p"]).contains("a kernel prints"));

        viewer.types("t", "16x16").shows("f32[16,16]").shows("16 rows of 16");
        viewer.types("s", "roots").shows("wrote roots.npy");
        let check = "import numpy as n; print(n.allclose(n.load('roots.npy'), n.sqrt(n.arange(-16, 240)).reshape(16, 16), equal_nan=True))";
        assert_eq!(in_rocm(tmux.0.path(), &format!("python3 -c \"{check}\"")), "True\n");

        tmux.press(&["]"]).shows("after    1000      1255");
        let stepping = viewer.workers();
        for after in ["3000      3255", "4000      4255", "6000      6255", "6001      6256"] {
            tmux.press(&["]"]).shows(&format!("after    {after}"));
        }
        assert_eq!(stepping, viewer.workers());
        tmux.press(&["["]).shows("before   4000      4255").shows("node of #");
        let last = viewer.workers();
        tmux.press(&["q"]).is_restored(0);
        await_end(&[first, stepping, last].concat());
    }
}

#[test]
#[ignore = "needs tmux and ROCm"]
fn a_fault_and_a_hang_are_shown_with_the_values_before_them() {
    for (mode, kernel, machine, why) in [
        ("fault", "stray", "g", "faulted again"),
        ("fault", "stray", "c", "faulted again"),
        ("hang", "spin", "g", "had not"),
        ("hang", "spin", "c", "the replay on the CPU stopped"),
    ] {
        let viewer = Viewer::at(&TRACES.join(mode), "--timeout 1s", &format!("kernel:{kernel}"));
        viewer.0.press(&[machine]).shows("The launch did not finish").shows(why).shows("before   6000      6255");
        viewer.0.press(&["q"]).is_restored(0);
    }
}

#[test]
#[ignore = "needs tmux and ROCm"]
fn a_replay_that_hangs_is_cancelled_and_does_not_outlive_a_killed_viewer() {
    let viewer = Viewer::at(&TRACES.join("hang"), "--timeout 1h", "kernel:spin");
    viewer.0.press(&["g"]).shows("Replaying for 2 s").press(&["?"]).shows("any key closes").press(&["?"]);
    let cancelled = viewer.workers();
    viewer.0.shows("esc cancels").press(&["Escape"]).shows("D data");
    await_end(&cancelled);
    viewer.0.press(&["D"]).shows("Replaying for 2 s");
    let orphans = viewer.workers();
    assert_eq!([cancelled.len(), orphans.len()], [1, 1]);
    assert!(Command::new("sh").args(["-c", &format!("kill -9 {}", viewer.pid())]).status().unwrap().success());
    await_end(&orphans);
}

#[test]
#[ignore = "needs tmux and ROCm"]
fn full_a_huge_buffer_is_read_in_part_or_whole_in_little_memory() {
    let viewer = Viewer::at(&TRACES.join("huge"), "", "kernel:count_up");
    viewer.0.press(&["c"]).shows("only the first 67,108,864 of 83,886,080");
    viewer.0.press(&["s"]).shows("only a part of it was read").press(&["w", "?"]).shows("any key closes");
    viewer.0.press(&["?"]).shows("Adding up");
    viewer.types("s", "all").shows("wrote all.npy");
    assert_eq!(viewer.0.0.path().join("all.npy").metadata().unwrap().len(), (320 << 20) + 128);
    let status = fs::read_to_string(format!("/proc/{}/status", viewer.pid())).unwrap();
    let peak_kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
    assert!(peak_kib.is_some_and(|kib: u64| kib < 128 << 10), "{status}");
}

#[test]
#[ignore = "needs tmux and ROCm"]
fn full_cupys_tensors_and_a_products_operands_give_the_shapes() {
    let folder = tempfile::tempdir().unwrap();
    let script = "import cupy as cp; a = cp.arange(6, dtype='f').reshape(2, 3); print(-(a @ cp.ones((3, 4), 'f')))";
    in_rocm(folder.path(), &format!("'{HIPTAPE}' record --tensors -o cupy -- python3 -c \"{script}\""));
    let viewer = Viewer::at(&folder.path().join("cupy"), "", "name:hipblasSgemm");
    let tmux = viewer.0.press(&["g"]).shows("f32[3,4]").shows("f32[2,3]").shows("from the library's call");
    tmux.shows("f32[2,4]        8     0      3        12");
    viewer.types("f", "kernel:negative").press(&["]"]).shows("cupy_negative").shows("from the recorded tensor");
    tmux.shows("f32[2,4]        8     0    -12        -3");
}
