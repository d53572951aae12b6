//! The viewer in a real terminal.

use hiptape_test_support::{tmux::Tmux, traces};
use hiptape_viewer::ui::{self, App};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

const HIPTAPE: &str = env!("CARGO_BIN_EXE_hiptape");

#[test]
#[ignore = "needs tmux"]
fn the_binary_is_driven_through_its_screens_and_a_resize() {
    let tmux = Tmux::start(&format!("{HIPTAPE} view run.hiptape"));
    tmux.shows("1 error").press(&["Enter"]).shows("#28 hipMalloc = hipErrorOutOfMemory");
    tmux.press(&["3"]).shows("critical path").press(&["Down"]).shows("kernel gemm layer 2/3");
    tmux.run(&["resize-window", "-x", "9", "-y", "3"]);
    tmux.shows(" 1 Overv…").run(&["resize-window", "-x", "140", "-y", "40"]);
    // A click on the fourth tab.
    tmux.shows("set by").press(&["-l", "\x1b[<0;40;1M"]).shows("hipEventDestroy(event=event1)");
    tmux.press(&["q"]).is_restored(0);
}

#[test]
#[ignore = "needs tmux and ROCm"]
fn it_follows_a_real_recording_and_shows_where_a_thread_is_stuck() {
    let (folder, checkout) = (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")));
    let (program, trace) = (folder.path().join("ranges"), folder.path().join("live.hiptape"));
    let with_rocm = || Command::new(checkout.join("tests/with-rocm"));
    let mut compiler = with_rocm();
    compiler
        .args(["gcc", "-D__HIP_PLATFORM_AMD__", "-o"])
        .args([&program, &checkout.join("tests/programs/operations/ranges.c")]);
    assert!(compiler.args(["-lroctx64", "-lamdhip64"]).status().unwrap().success());
    // The program's stream stays blocked until its input ends, which it also does if this test fails.
    let mut recorder = with_rocm();
    recorder.args([HIPTAPE, "record", "-o"]).arg(&trace).arg("--").arg(&program).arg("block");
    let mut recorder = recorder.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();

    let tmux = Tmux::start(&format!(
        "until {HIPTAPE} info '{0}' >/dev/null 2>&1; do sleep 0.3; done; {HIPTAPE} view '{0}'",
        trace.display()
    ));
    tmux.shows("running for").shows("thread 1 has been").shows("in hipStreamSynchronize(stream=stream1)");
    tmux.shows("in hostFunction").press(&["2", "0"]).shows("never popped (not ended)").shows("(unfinished)");
    drop(recorder.stdin.take());
    assert!(recorder.wait().unwrap().success());
    tmux.press(&["1"]).shows("exited with status 0").shows("No call failed").press(&["q"]).is_restored(0);
}

#[test]
#[ignore = "needs tmux"]
fn a_panic_restores_the_terminal() {
    const IS_VIEWER: &str = "HIPTAPE_TEST_IS_VIEWER";
    if std::env::var_os(IS_VIEWER).is_some() {
        std::thread::spawn(|| {
            while !Path::new("now").exists() {
                std::thread::sleep(Duration::from_millis(10));
            }
            panic!("on purpose");
        });
        return ui::run(App::new(vec![traces::open(traces::small).1], Default::default(), Default::default())).unwrap();
    }
    let test = std::env::current_exe().unwrap();
    let tmux =
        Tmux::start(&format!("{IS_VIEWER}=1 RUST_BACKTRACE=0 '{}' --ignored --nocapture a_panic", test.display()));
    tmux.shows("1 Overview");
    std::fs::write(tmux.0.path().join("now"), "").unwrap();
    tmux.shows("on purpose").is_restored(101);
}
