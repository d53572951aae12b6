//! What each of the six screens does.

use super::canvas::Canvas;
use super::keys::{self, Action, Binding};
use super::session::{ScreenId, Session};
use crate::index::Direction;
use crate::values::launches::Sought;
use ratatui::layout::Position;

pub const SCREENS: [ScreenId; 6] =
    [ScreenId::Overview, ScreenId::Timeline, ScreenId::Graphs, ScreenId::Calls, ScreenId::Memory, ScreenId::Statistics];

pub trait Screen {
    fn bindings(&self) -> &'static [Binding];

    fn draw(&mut self, session: &mut Session, canvas: &mut Canvas);

    fn act(&mut self, session: &mut Session, action: Action);

    fn click(&mut self, session: &mut Session, point: Position);

    fn drag(&mut self, _: &mut Session, _from: Position, _to: Position) {}

    /// `Forward` is the wheel turned away from the user.
    fn wheel(&mut self, session: &mut Session, _: Position, direction: Direction) {
        self.act(session, Action::Rows(-3 * keys::sign(direction)));
    }

    /// Searches the screen's own names, and says whether any matched. `None` leaves the search to the calls.
    fn find(&mut self, _: &mut Session, _lowercase: &str, _: Direction) -> Option<bool> {
        None
    }

    /// The launch whose data the user would mean.
    fn launch(&self, session: &Session) -> Option<Sought> {
        session.selection.map(|selection| Sought::At { seq: selection.seq, work: selection.work })
    }

    /// Returns whether it had somewhere of its own to go back to.
    fn back(&mut self) -> bool {
        false
    }
}

/// The next index after `from`, round and round, whose name contains the text.
pub fn next_named(
    len: usize,
    from: usize,
    direction: Direction,
    lowercase: &str,
    name: impl Fn(usize) -> String,
) -> Option<usize> {
    let indices = std::iter::successors(Some(from), |index| Some(keys::cycle(*index, len, direction)));
    indices.skip(1).take(len).find(|index| name(*index).to_lowercase().contains(lowercase))
}
