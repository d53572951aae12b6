//! Tensors inside pools: announced through the header, and found in a framework by `record --tensors`.

mod doctor;
mod experiments;
mod pytorch;
mod recording;

use crate::build::{NATIVE_TARGET, compile};
use crate::frameworks::VARIABLES;
use crate::harness::{Recording, checkout};

fn record_pool(habit: &str) -> Recording {
    let target = format!("--offload-arch={}", *NATIVE_TARGET);
    let program = compile("hipcc", "tests/programs/tensors/pool.hip", &[&target, "-Xarch_host", "-g"]);
    Recording::of(&[program.to_str().unwrap(), habit], &[])
}

fn python(script: &str, habit: &str) -> Vec<String> {
    let path = checkout().join("tests/programs").join(script);
    ["python3", "-B", path.to_str().unwrap(), habit].map(String::from).into()
}

fn record_cupy(habit: &str) -> Recording {
    Recording::with_options(&["--tensors"], &python("tensors/in_cupy.py", habit), &VARIABLES)
}
