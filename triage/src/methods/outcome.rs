//! What came of one method.

use crate::lead::Lead;
use hiptape_replayer::{OUT_OF_TIME, Report};

pub struct Outcome {
    pub leads: Vec<Lead>,
    pub reach: Reach,
}

pub enum Reach {
    /// It looked at all that it is for. This is what it rules out if it has found nothing.
    Whole(String),
    /// Why it could not.
    Part(String),
}

impl Outcome {
    pub fn unknown(why: impl Into<String>) -> Self {
        Self { leads: Vec::new(), reach: Reach::Part(why.into()) }
    }

    pub fn whole(leads: impl IntoIterator<Item = Lead>, ruled_out: impl Into<String>) -> Self {
        Self { leads: leads.into_iter().collect(), reach: Reach::Whole(ruled_out.into()) }
    }

    /// It rules that out only if the replay went all the way.
    pub fn of_replay(report: &Report, leads: impl IntoIterator<Item = Lead>, ruled_out: &str) -> Self {
        let reach = obstacle(report).map_or_else(|| Reach::Whole(ruled_out.into()), Reach::Part);
        Self { leads: leads.into_iter().collect(), reach }
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.reach, Reach::Whole(_))
    }
}

pub fn is_out_of_time(report: &Report) -> bool {
    report.causes.iter().any(|cause| cause == OUT_OF_TIME)
}

/// Why a replay was no faithful one, or did not get to the end.
pub fn obstacle(report: &Report) -> Option<String> {
    let stopped_at = report.first_difference.as_ref().filter(|it| it.bytes.is_none() && it.message.is_none());
    match stopped_at {
        _ if is_out_of_time(report) => Some(format!("{OUT_OF_TIME}; --budget gives more")),
        Some(it) => Some(format!("call {} ({}) has {} here, and had {}", it.seq, it.call, it.replayed, it.recorded)),
        None => report.doubt.clone(),
    }
}
