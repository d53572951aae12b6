//! A run's steps, as `stats` and the viewer put them.

use crate::pace::{Activity, Shares, Step, Steps};
use crate::phrase::{Phrase, Tone};
use crate::units;
use serde_json::{Value as Json, json};

/// `30 steps: typically 41.2 ms, the slowest 55.0 ms (step 17), the first 2.10 s`
pub fn headline(steps: &Steps) -> Phrase {
    let [typical, slowest] = [steps.typical, steps.slowest].map(|index| &steps.listed[index]);
    let time = |step: &Step| units::duration(step.duration_ns());
    let mut line = Phrase::of(Tone::Strong, units::counted(steps.count, "step"));
    line = line.and(Tone::Plain, ": typically ").and(Tone::Number, time(typical));
    line = line.and(Tone::Plain, ", slowest ").and(Tone::Number, time(slowest));
    line.push(Tone::Faint, format!(" (step {})", units::count(slowest.number)));
    match steps.listed.first().filter(|first| first.number == 1) {
        Some(first) => line.and(Tone::Plain, ", first ").and(Tone::Number, time(first)),
        None => line,
    }
}

/// `91% computing, 1% copying, 8% idle`
pub fn shares(shares: &Shares) -> String {
    shares.parts().map(|(_, text)| text).collect::<Vec<_>>().join(", ")
}

pub(super) fn json_of(steps: &Steps, pid: u32) -> Json {
    let step = |index: usize| {
        let Step { number, name, time, first, .. } = &steps.listed[index];
        let (name, duration_ns) = (name.as_deref(), time.end - time.start);
        json!({"number": number, "name": name, "seq": first.0, "start_ns": time.start, "duration_ns": duration_ns})
    };
    let (typical, slowest) = (step(steps.typical), step(steps.slowest));
    let mut object = json!({"pid": pid, "count": steps.count, "typical": typical, "slowest": slowest});
    Activity::ALL.into_iter().for_each(|it| object[format!("{}_ns", it.name())] = json!(steps.steady.of(it)));
    object
}
