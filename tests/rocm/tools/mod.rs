//! `diff`, `trim`, `strip` and `export --format hip`, on real recordings.

mod diff;

use crate::build::{NATIVE_TARGET, compile};
use std::path::PathBuf;

fn build(name: &str, flags: &[&str]) -> PathBuf {
    let target = format!("--offload-arch={}", *NATIVE_TARGET);
    compile("hipcc", &format!("tests/programs/tools/{name}.hip"), &[&[target.as_str()], flags].concat())
}
