//! Runs one kernel to its end on the emulator.

use crate::device::{Device, code_around};
use crate::hsa::signals;
use crate::settings::SETTINGS;
use hiptape_emulator::{Cause, Failure, Launch, Machine, Progress, clock};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// A kernel that waits for the host should leave it the processor.
const PAUSE: Duration = Duration::from_micros(200);

/// It also ends once `is_cancelled`.
pub fn run(
    machine: &mut Machine,
    launch: &Launch,
    (device, queue): (usize, u64),
    is_cancelled: &AtomicBool,
) -> Result<(), Cause> {
    let (device, started) = (Device(device), SETTINGS.log.then(clock::thread_cpu_time));
    let mut running = machine.start(launch, None, &device).map_err(explain)?;
    while !is_cancelled.load(Relaxed) {
        match machine.advance(&mut running, &device).map_err(explain)? {
            Progress::Done => break,
            Progress::Busy => {}
            Progress::Interrupted => signals::interrupt(),
            Progress::Stuck(_) => std::thread::sleep(PAUSE),
        }
    }
    if let Some((started, (code, _))) = started.zip(code_around(launch.packet.kernel)) {
        let mut kernels = code.symbols.iter().filter(|(_, it)| it.is_kernel && it.address == launch.packet.kernel);
        let name = kernels.next().map_or("?", |(name, _)| name.trim_end_matches(".kd"));
        let (count, nanoseconds) = (running.instructions(), (clock::thread_cpu_time() - started).as_nanos());
        eprintln!("softgpu: queue {queue} ran {count} instructions in {nanoseconds} ns: {name}");
    }
    Ok(())
}

/// Ends the process over an instruction that is not modelled.
fn explain(Failure { cause, place }: Failure) -> Cause {
    if let (Cause::Unmodelled, Some(pc)) = (cause, place.map(|place| place.pc))
        && let Some((code, _)) = code_around(pc)
    {
        let (function, offset) = code.symbol_before(pc);
        crate::stop(format!("an instruction is not modelled: {} at {function}+{offset:#x}", code.describe(pc)));
    }
    cause
}
