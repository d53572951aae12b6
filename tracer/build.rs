//! Builds the injected library, so that it travels inside the one binary.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    for input in [
        "inject",
        "channel",
        "../formats/src",
        "../formats/api",
        "../formats/Cargo.toml",
        "../formats/build.rs",
        "../state",
    ] {
        println!("cargo::rerun-if-changed={input}");
    }
    println!("cargo::rerun-if-env-changed=HIPTAPE_MORE_LIBRARIES");
    // The outer build holds the lock on its own folder. This one lies beside it, and serves every profile.
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let target_dir = out.ancestors().nth(4).expect("OUT_DIR lies in a target folder").join("nested");
    let status = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"))
        .args(["build", "--quiet", "--package", "hiptape-inject", "--profile", "injected", "--target-dir"])
        .arg(&target_dir)
        // Under clippy, this would lint instead of building.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_BUILD_TARGET")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "the injected library did not build");
    println!("cargo::rustc-env=INJECTED_LIBRARY={}", target_dir.join("injected/libhiptape_inject.so").display());
}
