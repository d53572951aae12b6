//! Waits for the GPU's work until a deadline. It only polls: a wait that we had to leave behind would hold on to the
//! program's streams.

use super::hip::Hip;
use crate::gate::nap;
use crate::process::shared;
use hiptape_channel::now;
use std::time::Duration;

const SHORTEST_NAP_NS: u64 = 20_000;
/// HIP answers the query of an idle stream with a marker of its own, which gets this long whatever the deadline.
const MARKER_NS: u64 = 3_000_000;

/// Returns whether `has_happened` came true by then.
pub fn poll_until(deadline: u64, mut has_happened: impl FnMut() -> bool) -> bool {
    let began = now();
    let deadline = deadline.max(began + MARKER_NS);
    while !has_happened() {
        if now() >= deadline {
            return false;
        }
        nap(Duration::from_nanos(SHORTEST_NAP_NS + (now() - began) / 16));
    }
    true
}

/// No call may be open. Returns whether all work has finished.
pub fn drain(hip: Hip, deadline: u64) -> bool {
    let (streams, markers) = {
        let inventory = &shared().inventory;
        (inventory.streams.clone(), inventory.markers.clone())
    };
    let is_idle = |(&stream, &(device, _))| hip.choose(device) && poll_until(deadline, || hip.is_idle(stream));
    let has_passed = |&(device, event): &(u32, u64)| {
        hip.choose(device) && poll_until(deadline, || hip.has_passed(event)) && {
            shared().inventory.markers.retain(|(_, other)| *other != event);
            hip.destroy(event);
            true
        }
    };
    // The null streams come last. A marker there would make each blocking stream wait for the others' unfinished work.
    markers.iter().all(has_passed) && streams.iter().all(is_idle) && drain_null_streams(hip, deadline)
}

/// While HIP times work, a query of the null stream finds it busy each time.
pub fn drain_null_streams(hip: Hip, deadline: u64) -> bool {
    let devices = shared().inventory.devices.clone();
    devices.into_iter().all(|device| {
        let Some(event) = hip.choose(device).then(|| hip.mark_null_stream()).flatten() else { return false };
        let has_passed = poll_until(deadline, || hip.has_passed(event));
        hip.destroy(event);
        has_passed
    })
}
