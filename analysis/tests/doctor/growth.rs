//! The doctor's memory does not grow with the trace.

use crate::*;
use hiptape_analysis::doctor::Doctor;
use hiptape_analysis::follow::each_call;
use hiptape_test_support::script::*;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

struct Counting;

thread_local!(static HELD: Cell<isize> = const { Cell::new(0) });

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        // SAFETY: as the caller promised.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: as the caller promised.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Nothing is ever waited for or timed, no address or handle comes twice, and each round has its mistakes.
#[test]
fn full_memory_stays_flat_in_a_run_that_reuses_nothing() {
    const ROUNDS: u64 = 100_000;
    let file = trace(Outcome::Exited(0), |script| {
        let (kernel, streams) =
            (script.kernel("_Z5scalePffi"), [0x1000, 0x2000].map(|handle| script.stream(handle, 1)));
        for round in 1..=ROUNDS {
            let pooled = script.create("hipMallocAsync", &[OUT, 64, streams[0]], DEVICE + (round << 12));
            let event = script.create("hipEventCreate", &[OUT], round << 20);
            let exec = script.graph(kernel, pooled, round << 20 | 8);
            script.call("hipMemsetAsync", &[pooled, 0, 64, streams[1]], 10);
            script.call("hipEventRecord", &[event, streams[0]], 10);
            script.call("hipFreeAsync", &[pooled, streams[0]], 10);
            script.call("hipGraphLaunch", &[exec, streams[0]], 10);
            script.call("hipGraphExecDestroy", &[exec], 10);
            script.call("hipEventDestroy", &[event], 10);
        }
    });
    let source = Source::open(file.path()).unwrap();
    let (mut doctor, mut held, mut most) = (Doctor::default(), 0, [0; 2]);
    each_call(&source, |seen| {
        let before = HELD.get();
        doctor.add(seen);
        held += HELD.get() - before;
        let half = &mut most[(2 * seen.call.seq.0 / source.trace.call_count()) as usize];
        *half = held.max(*half);
        Ok(())
    })
    .unwrap();
    assert!(most[1] <= most[0] + most[0] / 8 && most[1] < 48 << 20, "{most:?}");
    assert_eq!(doctor.findings(&source)[0].count, ROUNDS);
}
