//! What has come of one worker.

use crate::protocol::board::Counts;
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;

#[derive(Default)]
pub struct Outcome {
    pub events: Vec<Event>,
    pub counts: Counts,
    /// The recorded process ended in a GPU fault.
    pub expected_fault: bool,
    /// Its client has ended it.
    pub was_ended: bool,
    /// Which of the clients of all attempts that was.
    pub client: usize,
}

impl Outcome {
    pub fn difference(&self) -> Option<&Difference> {
        self.events.iter().find_map(|event| if let Event::Differs(found) = event { Some(found) } else { None })
    }
}

pub fn first_difference(outcomes: &[Outcome]) -> Option<&Difference> {
    outcomes.iter().filter_map(Outcome::difference).min_by_key(|difference| difference.seq)
}

pub fn any(outcomes: &[Outcome], is_it: impl Fn(&Event) -> bool) -> bool {
    outcomes.iter().flat_map(|outcome| &outcome.events).any(is_it)
}
