//! Splits a time into computing, collectives, copying and idle.

use crate::follow::Subject;
use std::ops::Range;

/// Where work overlaps, the time goes to the first of these. So a collective counts only where no kernel hides it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Computing,
    Collectives,
    Copying,
    Idle,
}

impl Activity {
    pub const ALL: [Self; 4] = [Self::Computing, Self::Collectives, Self::Copying, Self::Idle];

    pub(super) fn of(subject: Subject) -> Self {
        match subject {
            Subject::Kernel(_) | Subject::Function(_) => Self::Computing,
            Subject::Collective(_) => Self::Collectives,
            Subject::Copy { .. } | Subject::UnknownCopy | Subject::Fill => Self::Copying,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Computing => "computing",
            Self::Collectives => "collectives",
            Self::Copying => "copying",
            Self::Idle => "idle",
        }
    }
}

/// In nanoseconds, for each activity.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shares([u64; 4]);

impl Shares {
    pub fn of(&self, activity: Activity) -> u64 {
        self.0[activity as usize]
    }

    pub fn total_ns(&self) -> u64 {
        self.0.into_iter().fold(0, u64::saturating_add)
    }

    /// Such as `91% computing`, for each activity that took any time.
    pub fn parts(&self) -> impl Iterator<Item = (Activity, String)> {
        let part = |it: Activity| (it, format!("{} {}", percent(self.of(it), self.total_ns()), it.name()));
        Activity::ALL.into_iter().filter(|it| self.of(*it) > 0).map(part)
    }

    pub fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].saturating_add(other.0[index])))
    }

    pub(super) fn since(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].saturating_sub(earlier.0[index])))
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        ..0.5 => "<1%".into(),
        share => format!("{:.0}%", share.min(100.0)),
    }
}

/// Takes work in the order of its starts. Each entry is about one activity together with those before it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Busy {
    until_ns: [u64; 3],
    total_ns: [u64; 3],
}

impl Busy {
    #[inline]
    pub fn add(&mut self, activity: Activity, time: &Range<u64>) {
        for (until_ns, total_ns) in self.until_ns.iter_mut().zip(&mut self.total_ns).skip(activity as usize) {
            *total_ns += time.end.saturating_sub(time.start.max(*until_ns));
            *until_ns = time.end.max(*until_ns);
        }
    }

    /// When the work so far ends.
    pub fn until_ns(&self) -> u64 {
        self.until_ns[2]
    }

    /// From time 0 to one at which all the work so far has started.
    #[inline]
    pub fn shares_at(&self, time_ns: u64) -> Shares {
        let [computing, kernels, all] = std::array::from_fn(|index| {
            self.total_ns[index].saturating_sub(self.until_ns[index].saturating_sub(time_ns))
        });
        Shares([computing, kernels.saturating_sub(computing), all.saturating_sub(kernels), time_ns.saturating_sub(all)])
    }
}
