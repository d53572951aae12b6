//! The quickest way past for a launch outside the window, and for the two calls that hand it its shape.

use crate::gate::{self, Pass};
use crate::static_local::static_local;
use crate::window::{Phase, Steered, is_outside};
use hiptape_formats::api::{Function, Purpose};
use hiptape_state::STREAM_PER_THREAD;
use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

const REMEMBERED: usize = 32;

/// Counts the calls outside the window that may have changed whether a launch can pass by.
static CHANGES: AtomicU64 = AtomicU64::new(1);

struct Bypass {
    /// The kernel, the stream and [`CHANGES`] of launches that have passed by.
    launches: [Cell<[u64; 3]>; REMEMBERED],
    /// The shapes that were pushed unseen, and must be popped unseen even if the window has begun since.
    shapes: Cell<u32>,
}

static_local!(unsafe fn bypass() -> &Bypass);

#[inline(always)]
fn is_quiet(steered: &Steered) -> bool {
    match steered.phase() {
        Phase::Before => !steered.counts_calls && !steered.steering.has_started(),
        phase => phase == Phase::After,
    }
}

/// Whether the call only hands a launch its shape, and goes unseen.
#[inline(always)]
pub fn passes_shape(steered: &Steered, function: &Function) -> bool {
    let shapes = &bypass().shapes;
    let now = match function.traits.purpose {
        _ if gate::is_inside() => return false,
        Purpose::PushesConfiguration if is_quiet(steered) => shapes.get() + 1,
        Purpose::PopsConfiguration if shapes.get() > 0 => shapes.get() - 1,
        _ => return false,
    };
    shapes.set(now);
    true
}

/// A launch, and the changes so far.
pub struct Launch([u64; 3]);

impl Launch {
    /// `None` on a per-thread stream, each of whose launches is noted.
    #[inline(always)]
    pub fn of(function: &Function, kernel: u64, stream: u64) -> Option<Self> {
        (!function.per_thread && stream != STREAM_PER_THREAD).then(|| Self([kernel, stream, CHANGES.load(Acquire)]))
    }

    #[inline(always)]
    fn slot(&self) -> &'static Cell<[u64; 3]> {
        &bypass().launches[((self.0[0] ^ self.0[1]).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % REMEMBERED]
    }

    /// Lets it by if one like it has passed, and nothing has changed since.
    #[inline(always)]
    pub fn pass(&self, steered: &Steered) -> Option<Pass> {
        (self.slot().get() == self.0 && is_quiet(steered)).then(|| Pass::new(steered)).filter(|_| is_outside())
    }

    pub fn remember(&self) {
        self.slot().set(self.0);
    }
}

/// A call outside the window has been followed.
pub fn forget_launches() {
    CHANGES.fetch_add(1, Release);
}
