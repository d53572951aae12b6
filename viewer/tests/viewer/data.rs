//! The data screen, with a replayer whose bytes the test makes up. `tests/host_data.rs` has the real one.

use crate::driver::Driver;
use hiptape_formats::api::Library;
use hiptape_formats::capture::{Capture, Captured, Request};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::{Content, Fact, Outcome};
use hiptape_test_support::script::{DEVICE, Script, bytes};
use hiptape_test_support::traces;
use hiptape_viewer::ui::{App, Look};
use hiptape_viewer::values::{Machine, NpyFile, Replay, Replayer};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

const FILL: u8 = 0xa5;

/// Keeps a log of what it is asked.
#[derive(Clone, Default)]
struct MadeUp(Arc<Mutex<Vec<String>>>);

impl MadeUp {
    fn note(&self, text: String) {
        self.0.lock().unwrap().push(text);
    }

    fn log(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Replayer for MadeUp {
    fn open(&self, _: &Path, machine: Machine) -> Arc<dyn Replay> {
        self.note(format!("open {machine:?}"));
        Arc::new(self.clone())
    }

    fn save(&self, file: &NpyFile, bytes: &mut dyn Read) -> anyhow::Result<()> {
        self.note(format!("save {} {:?} {}", file.element.name, file.sides, file.overwrites));
        Ok(std::io::copy(bytes, &mut std::fs::File::create(file.path)?).map(drop)?)
    }
}

/// Floats that count up, of which the last 32 are unwritten. The launch negates 64 to 127, and makes 70 a NaN.
impl Replay for MadeUp {
    fn capture(&self, request: Request, _: &dyn Fn(Seq) -> bool) -> Option<Capture> {
        let Request { launch, buffers } = request;
        self.note(format!("{} {:?} {}", launch.seq, launch.node.map(|(index, _)| index), buffers[0].len));
        let file = |len: u64, has_run: bool| {
            let number = |at: u64| match at {
                70 if has_run => f32::NAN,
                64..128 if has_run => -(at as f32),
                224..256 => f32::from_le_bytes([FILL; 4]),
                _ => at as f32,
            };
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&Vec::from_iter((0..len / 4).flat_map(|at| number(at).to_le_bytes()))).unwrap();
            file
        };
        let captured = |len| {
            let (before, after) = (file(len, false), Some(file(len, true)));
            Some(Captured { before, after, len, likely_len: None, told: None, guessed: None })
        };
        Some(Capture { buffers: buffers.iter().map(|it| captured(it.len)).collect(), fill: FILL, ..Capture::default() })
    }
}

/// Launches on a tensor, on a part of it, on the rest of its pool, and on freed memory.
fn launches(path: &Path) {
    let mut script = Script::new(path, &["train"], traces::STARTED_UNIX_NS);
    script.writer.fact(Fact::Library { process: ProcessId(0), library: Library::Tensors, path: "hiptape".into() });
    let (kernel, pool) = (script.kernel("_Z5scalePffi"), script.malloc(DEVICE, 4096));
    script.inputs.push(0x1000, Content::Pointee(b"f32"));
    script.inputs.push(0x2000, Content::Pointee(&bytes(&[8, 32])));
    let seq = script.enter("hiptapeTensorAllocated", &[pool, 1024, 0x1000, 0x2000, 2, 0]);
    script.returns(seq, "hiptapeTensorAllocated", 0);
    [0, 512, 2048].into_iter().for_each(|offset| _ = script.launch(kernel, pool + offset, 0));
    script.free(pool);
    script.launch(kernel, pool, 0);
    script.launch(kernel, 0, 0);
    script.end(Outcome::Exited(0));
}

fn viewer(write: fn(&Path), look: Look) -> (Driver, MadeUp) {
    let (replayer, source) = (MadeUp::default(), traces::open(write).1);
    let app = App::new(vec![source], Default::default(), look).with_replayer(Arc::new(replayer.clone()));
    let mut driver = Driver { app, buffer: Default::default() };
    driver.resize(80, 24);
    (driver, replayer)
}

/// A slow replay is not waited for like other reading.
fn press<'a>(viewer: &'a mut Driver, keys: &str) -> &'a mut Driver {
    for key in keys.chars() {
        viewer.keys(&key.to_string()).until(|it| !it.app.is_waiting() && !it.screen().contains("Replaying"));
    }
    viewer
}

/// Without the tabs and the keys, which are other screens' too.
fn body(viewer: &Driver) -> String {
    viewer.screen().lines().skip(1).take(20).map(|line| format!("{line}\n")).collect()
}

#[test]
fn nothing_runs_until_the_user_has_chosen_a_machine() {
    let (mut viewer, replayer) = viewer(launches, Look::default());
    insta::assert_snapshot!(body(press(&mut viewer, "4D")));
    press(&mut viewer, "]\ns\x1b").lacks("Where shall");
    assert!(replayer.log().is_empty());
    press(&mut viewer, "Dg]\x1bD").shows(" GPU ").lacks("Where shall");
    assert_eq!(replayer.log(), ["open Gpu", "3 None 512", "4 None 2048", "4 None 2048"]);
    press(&mut viewer, "mc").shows(" CPU ");
    assert_eq!(replayer.log(), ["open Cpu", "4 None 2048"]);
}

#[test]
fn the_picture_and_the_numbers_need_no_colour() {
    let (mut viewer, _) = viewer(launches, Look { ascii: true, no_color: true });
    insta::assert_snapshot!("data_picture", body(press(&mut viewer, "4Dc")));
    insta::assert_snapshot!("data_numbers", body(press(&mut viewer, "x")));
    press(&mut viewer, "u").shows("[2,7]  before 71.0 (0x428e0000)  after -71.0").keys("b").shows(" 70* ");
    press(&mut viewer, "i7,1\n").shows("[7,1]  before unwritten").keys("i8,0\n").shows("give an index up to [7,31]");
}

#[test]
fn a_type_comes_from_the_tensor_the_signature_or_the_user() {
    let (mut viewer, replayer) = viewer(launches, Look::default());
    press(&mut viewer, "4Dc]").shows("f32[128] · 512 B · from the recorded tensor");
    press(&mut viewer, "]").shows("f32[512] · 2 KiB · size guessed");
    press(&mut viewer, "tf33\n").shows("f33 is not one of");
    press(&mut viewer, "\x7f600\n").shows("take 2400 bytes, and it has 2048");
    press(&mut viewer, "\x7fi16 4x-1\n").shows("i16[4,256] · 2 KiB");
    press(&mut viewer, "[").shows("i16[4,64] · 512 B · as you set it");
    replayer.log();
    // More than was read takes another replay.
    press(&mut viewer, "t16x16\n").shows("f32[16,16] · 1 KiB").shows("64 of 256 changed");
    assert_eq!(replayer.log(), ["3 None 1024"]);
    press(&mut viewer, "t\n]]").shows("had been freed before the launch");
    press(&mut viewer, "]").shows("No argument points into").keys("]").shows("there is no later launch");
    viewer.keys("\x1b").shows("#7 hipLaunchKernel");
}

#[test]
fn a_file_is_overwritten_only_after_a_yes() {
    let (folder, (mut viewer, replayer)) = (tempfile::tempdir().unwrap(), viewer(launches, Look::default()));
    let file = folder.path().join("my values.npy");
    let save = format!("s\x7f{}\n", file.with_extension("").display());
    std::fs::write(&file, "mine").unwrap();
    press(&mut viewer, "4Dcs").shows("2-arg0-after.npy").keys("\x1b");
    press(&mut viewer, &save).shows("Overwrite it?").keys("\nn").lacks("Overwrite it?");
    assert_eq!(std::fs::read(&file).unwrap(), b"mine");
    for (keys, number) in [("", -65f32), ("\nb", 65.0)] {
        press(&mut viewer, &format!("{keys}{save}y")).shows("wrote ");
        assert_eq!(std::fs::read(&file).unwrap()[4 * 65..][..4], number.to_le_bytes());
    }
    assert_eq!(replayer.log()[2..], ["save f32 [8, 32] true"; 2]);
}

#[test]
fn a_graphs_kernels_are_visited_in_an_order_that_they_can_run_in() {
    let graph = |path: &Path| {
        let mut script = Script::new(path, &["app"], 0);
        let (kernel, pointer) = (script.kernel("_Z5scalePffi"), script.malloc(DEVICE, 64));
        let graph = script.create("hipGraphCreate", &[hiptape_test_support::script::OUT, 0], 0xc000);
        let first = script.kernel_node(graph, &[], kernel, pointer);
        script.kernel_node(graph, &[first], kernel, pointer + 32);
        script.launch_graph(graph, 0);
        script.end(Outcome::Exited(0));
    };
    let (mut viewer, replayer) = viewer(graph, Look::default());
    press(&mut viewer, "3jDc").shows("#5 scale · node of #3");
    press(&mut viewer, "[").shows("node of #2").keys("[").shows("there is no earlier launch");
    // The call that describes a node leads to its run.
    press(&mut viewer, "4gjjjD").shows("node of #3");
    assert_eq!(replayer.log(), ["open Cpu", "5 Some(1) 32", "5 Some(0) 64", "5 Some(1) 32"]);
}

#[test]
fn every_view_fits_any_terminal() {
    let (mut viewer, _) = viewer(launches, Look::default());
    press(&mut viewer, "4Dc");
    for keys in ["", "\nG", "t", "\x1bm"] {
        press(&mut viewer, keys);
        for (width, height) in [(0, 0), (1, 1), (7, 5), (3, 40), (20, 14), (300, 9), (400, 150)] {
            viewer.resize(width, height);
        }
        viewer.resize(80, 24).shows("#2 scale");
    }
}
