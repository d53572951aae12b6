//! The `SOFTGPU_*` environment variables.

use hiptape_emulator::Target;
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

pub const MAX_DEVICES: usize = 8;

pub struct Settings {
    pub target: Target,
    /// That run one kernel.
    pub threads: usize,
    pub devices: usize,
    pub compute_units: u32,
    pub memory_bytes: u64,
    pub execute: bool,
    pub address_hints: bool,
    pub virtual_memory: bool,
    pub large_bar: bool,
    pub move_registered: bool,
    pub abort_on_fault: bool,
    /// Counted in the order of creation.
    pub delayed_queue: Option<u64>,
    pub delay: Duration,
    /// How long a thread stands still after it has rung a doorbell.
    pub ringer_pause: Option<Duration>,
    pub log: bool,
    pub check_decoder: bool,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
    target: text("TARGET").map_or(Target::default(), |name| target(&name)),
    threads: number("THREADS", 1..=256).unwrap_or(1) as usize,
    devices: number("DEVICES", 0..=MAX_DEVICES as u64).unwrap_or(1) as usize,
    compute_units: number("COMPUTE_UNITS", 2..=512).unwrap_or(96) as u32,
    memory_bytes: number("MEMORY_MB", 16..=1 << 20).unwrap_or(24 << 10) << 20,
    execute: switch("EXECUTE", true),
    address_hints: switch("ADDRESS_HINTS", true),
    virtual_memory: switch("VIRTUAL_MEMORY", true),
    large_bar: switch("LARGE_BAR", false),
    move_registered: switch("MOVE_REGISTERED", false),
    abort_on_fault: switch("ABORT_ON_FAULT", false),
    delayed_queue: number("DELAY_QUEUE", 0..=u64::MAX),
    delay: Duration::from_millis(number("DELAY_MS", 0..=3_600_000).unwrap_or(100)),
    ringer_pause: number("PAUSE_MS", 0..=3_600_000).map(Duration::from_millis),
    log: switch("LOG", false),
    check_decoder: switch("CHECK_DECODER", false),
});

fn text(name: &str) -> Option<String> {
    std::env::var(format!("SOFTGPU_{name}")).ok().filter(|text| !text.is_empty())
}

fn target(name: &str) -> Target {
    let found = Target::ALL.into_iter().find(|target| target.name() == name);
    found.unwrap_or_else(|| {
        crate::stop(format!("SOFTGPU_TARGET is {name:?}, not one of {:?}", Target::ALL.map(Target::name)))
    })
}

fn number(name: &str, range: RangeInclusive<u64>) -> Option<u64> {
    let text = text(name)?;
    match text.parse() {
        Ok(value) if range.contains(&value) => Some(value),
        _ => crate::stop(format!("SOFTGPU_{name} is {text:?}, not a number from {} to {}", range.start(), range.end())),
    }
}

fn switch(name: &str, default: bool) -> bool {
    number(name, 0..=1).map_or(default, |value| value == 1)
}
