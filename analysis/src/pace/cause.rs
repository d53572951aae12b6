//! What the CPU was doing for most of an idle gap.

use super::places::{PlaceId, Places};
use crate::source::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cause {
    /// It had waited for the GPU, and so had nothing queued.
    Waited(PlaceId),
    Calling(PlaceId),
    /// It queued work as fast as it could.
    Queueing(PlaceId),
    /// It made no call that took time, between the last one that has a line and this one.
    Elsewhere(Option<PlaceId>, PlaceId),
    /// The work had been queued, and waited for an event, a host function or the GPU's dispatcher.
    Held(PlaceId),
}

impl Cause {
    /// Safe to print. It begins with the line, if there is one, since a narrow place cuts its end off.
    pub fn text(self, places: &Places, source: &Source) -> String {
        let function = |id: PlaceId| &source.trace.model[places[id].function].name;
        let (place, what) = match self {
            Self::Waited(place) => (place, format!("after waiting in {}", function(place))),
            Self::Calling(place) => (place, format!("in {}", function(place))),
            Self::Queueing(place) => (place, "queueing work".into()),
            Self::Held(place) => (place, "queued work had yet to start".into()),
            Self::Elsewhere(None, next) => (next, format!("CPU code before {}", function(next))),
            Self::Elsewhere(Some(last), next) => {
                let [from, to] = [last, next].map(|id| places[id].line(source).unwrap_or(function(id).clone()));
                let what = match from.rsplit_once(':').zip(to.rsplit_once(':')) {
                    _ if from == to => "CPU code on or around this line".into(),
                    Some(((own, _), (file, line))) if own == file => format!("CPU code from here to line {line}"),
                    _ => format!("CPU code from here to {to}"),
                };
                (last, what)
            }
        };
        match places[place].line(source) {
            Some(line) => format!("{line}: {what}"),
            None => format!("{what}, {}", places[place].whereabouts(source)),
        }
    }
}
