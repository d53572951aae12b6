//! The kinds of finding that triage gives itself, or must tell apart.

use hiptape_analysis::doctor::Kind;

pub const NAN: Kind = Kind("nan");
pub const VARIES: Kind = Kind("varies");
pub const FAILED_CALL: Kind = Kind("failed-call");

pub const CRASH: Kind = Kind("crash");
pub const GPU_FAULT: Kind = Kind("gpu-fault");
pub const HANG: Kind = Kind("hang");
pub const HOST_RACE: Kind = Kind("host-race");
pub const OUT_OF_BOUNDS: Kind = Kind("out-of-bounds");
pub const STREAM_RACE: Kind = Kind("stream-race");
pub const UNWRITTEN_READ: Kind = Kind("unwritten-read");
pub const USE_AFTER_FREE: Kind = Kind("use-after-free");

/// What other mistakes lead to, the gravest first.
pub const EFFECTS: [Kind; 6] = [GPU_FAULT, CRASH, HANG, NAN, FAILED_CALL, VARIES];
/// These change nothing on the GPU, so they explain no fault and no result.
pub const HARMLESS: [Kind; 2] = [Kind("double-free"), Kind("stale-error")];

pub fn is_race(kind: Kind) -> bool {
    [STREAM_RACE, HOST_RACE].contains(&kind)
}
