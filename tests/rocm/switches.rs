//! Stops a test that needs one of the software GPU's switches on a machine that has none. `tests/on-gpu` lists those.

use crate::build::NATIVE_TARGET;
use std::process::Command;

/// How many GPUs the machine has, if the tests must take them as they are.
pub fn real_gpus() -> Option<u32> {
    std::env::var("HIPTAPE_TEST_GPUS").ok().map(|count| count.parse().unwrap())
}

/// Whether real GPUs do what the variable asks for, with no switch.
fn holds(name: &str, value: &str, gpus: u32, target: impl Fn() -> &'static str) -> bool {
    match name.strip_prefix("SOFTGPU_") {
        None => true,
        Some("DEVICES") => (1..=gpus).contains(&value.parse().unwrap()),
        Some("TARGET") => value == target(),
        Some(_) => false,
    }
}

pub fn require(name: &str, value: &str) {
    if let Some(gpus) = real_gpus() {
        assert!(holds(name, value, gpus, || &NATIVE_TARGET), "needs the switch {name}={value}");
    }
}

pub fn require_those_of(command: &Command) {
    for (name, value) in command.get_envs() {
        require(&name.to_string_lossy(), &value.unwrap_or_default().to_string_lossy());
    }
}

#[test]
fn a_real_machine_meets_only_its_own_target_and_count() {
    let met = |name, value| holds(name, value, 2, || "gfx942");
    assert!(met("HIP_LAUNCH_BLOCKING", "1") && met("SOFTGPU_DEVICES", "2") && met("SOFTGPU_TARGET", "gfx942"));
    assert!(!met("SOFTGPU_DEVICES", "3") && !met("SOFTGPU_DEVICES", "0") && !met("SOFTGPU_TARGET", "gfx90a"));
    assert!(!met("SOFTGPU_EXECUTE", "0"));
}
