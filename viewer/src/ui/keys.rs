//! Keys and what they do. The key bar and the help are drawn from the same tables that dispatch.

use crate::index::Direction::{self, Backward, Forward};
use ratatui::crossterm::event::KeyCode::{self, Char};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Quit,
    Help,
    Screen(usize),
    NextScreen(Direction),
    NextFile(Direction),
    Search,
    NextMatch(Direction),
    Filter,
    NextError(Direction),
    Back,
    /// Down is positive.
    Rows(i64),
    Sideways(Direction),
    Open,
    Zoom(Direction),
    Pan(i64, i64),
    FitSelection,
    FitAll,
    Mark,
    NextGap(Direction),
    FollowLink,
    ShowAwaited,
    ShowGraph,
    NextRank(Direction),
    NextGroup(Direction),
    NextObject,
    Created,
    NextUse(Direction),
    Destroyed,
    ScrollDetails(i64),
    CriticalPath,
    NextChange,
    Compact,
    Reverse,
    Peak,
    TypicalStep,
    SlowestStep,
    Unfold,
    ShowData,
    Data(DataKey),
}

/// What only the data screen does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DataKey {
    Machine,
    OnGpu,
    OnCpu,
    Form,
    Whole,
    Save,
    Overwrite,
    Side,
    Index,
    NextChange,
    NextNan,
}

pub struct Binding {
    /// Its keys as the bar shows them, and a word for it. With no word, only the help lists it.
    pub bar: (&'static str, &'static str),
    pub help: (&'static str, &'static str),
    pub keys: &'static [(KeyCode, Action)],
}

const PAGE: i64 = 15;
pub const FAR: i64 = i64::MAX / 2;

pub const fn rows(word: &'static str, help: &'static str) -> Binding {
    use Action::Rows;
    Binding {
        bar: ("↑↓", word),
        help: ("↑ ↓ k j", help),
        keys: &[(KeyCode::Up, Rows(-1)), (Char('k'), Rows(-1)), (KeyCode::Down, Rows(1)), (Char('j'), Rows(1))],
    }
}

pub const fn sideways(word: &'static str, help: &'static str) -> Binding {
    const LEFT: Action = Action::Sideways(Backward);
    const RIGHT: Action = Action::Sideways(Forward);
    Binding {
        bar: ("←→", word),
        help: ("← → h l", help),
        keys: &[(KeyCode::Left, LEFT), (Char('h'), LEFT), (KeyCode::Right, RIGHT), (Char('l'), RIGHT)],
    }
}

pub const fn open(word: &'static str, help: &'static str) -> Binding {
    Binding { bar: ("enter", word), help: ("enter", help), keys: &[(KeyCode::Enter, Action::Open)] }
}

pub const fn groups(word: &'static str, help: &'static str) -> Binding {
    let keys = &[(Char('['), Action::NextGroup(Backward)), (Char(']'), Action::NextGroup(Forward))];
    Binding { bar: ("[]", word), help: ("[ ]", help), keys }
}

/// A binding of one key, or of a key and its capital for the way back.
macro_rules! key {
    ($key:literal, $word:literal, $help:literal, $action:expr) => {
        $crate::ui::keys::Binding {
            bar: (concat!($key), $word),
            help: (concat!($key), $help),
            keys: &[(ratatui::crossterm::event::KeyCode::Char($key), $action)],
        }
    };
    ($key:literal $back:literal, $word:literal, $help:literal, $action:path) => {
        $crate::ui::keys::Binding {
            bar: (concat!($key), $word),
            help: (concat!($key, " ", $back), $help),
            keys: &[
                (ratatui::crossterm::event::KeyCode::Char($key), $action($crate::index::Direction::Forward)),
                (ratatui::crossterm::event::KeyCode::Char($back), $action($crate::index::Direction::Backward)),
            ],
        }
    };
}
pub(super) use key;

pub const ZOOM: Binding = Binding {
    bar: ("ws", "zoom"),
    help: ("w s + -", "zoom in, out; or the wheel"),
    keys: &[
        (Char('w'), Action::Zoom(Forward)),
        (Char('+'), Action::Zoom(Forward)),
        (Char('='), Action::Zoom(Forward)),
        (Char('s'), Action::Zoom(Backward)),
        (Char('-'), Action::Zoom(Backward)),
    ],
};

pub const PAN: Binding = Binding {
    bar: ("ad", "pan"),
    help: ("a d", "pan left, right"),
    keys: &[(Char('a'), Action::Pan(-1, 0)), (Char('d'), Action::Pan(1, 0))],
};

pub const SCROLL_DETAILS: Binding = Binding {
    bar: ("JK", ""),
    help: ("J K", "scroll the details"),
    keys: &[(Char('J'), Action::ScrollDetails(3)), (Char('K'), Action::ScrollDetails(-3))],
};

pub const STEPS: Binding = Binding {
    bar: ("S", "slowest"),
    help: ("S t", "the slowest, a typical step"),
    keys: &[(Char('S'), Action::SlowestStep), (Char('t'), Action::TypicalStep)],
};

pub const UNFOLD: Binding = key!('.', "unfold", "show or fold what is healthy", Action::Unfold);

pub const RANKS: Binding = key!('r' 'R', "", "a collective on the next rank", Action::NextRank);

pub const DATA: Binding = key!('D', "data", "the launch's data, by a replay", Action::ShowData);

pub const EVERYWHERE: &[Binding] = &[
    key!('e' 'E', "error", "next, previous finding or failed call", Action::NextError),
    key!('/', "search", "search, with a name or any filter", Action::Search),
    key!('n' 'N', "", "next, previous match", Action::NextMatch),
    key!('f', "filter", "filter, as in: gemm stream:2 duration>1ms", Action::Filter),
    Binding {
        bar: ("1-6", ""),
        help: ("1-6 tab", "choose a screen"),
        keys: &[
            (Char('1'), Action::Screen(0)),
            (Char('2'), Action::Screen(1)),
            (Char('3'), Action::Screen(2)),
            (Char('4'), Action::Screen(3)),
            (Char('5'), Action::Screen(4)),
            (Char('6'), Action::Screen(5)),
            (KeyCode::Tab, Action::NextScreen(Forward)),
            (KeyCode::BackTab, Action::NextScreen(Backward)),
        ],
    },
    key!('>' '<', "", "next, previous file", Action::NextFile),
    Binding {
        bar: ("", ""),
        help: ("pgup pgdn g G", "a page up, down; the first, the last"),
        keys: &[
            (KeyCode::PageUp, Action::Rows(-PAGE)),
            (KeyCode::PageDown, Action::Rows(PAGE)),
            (KeyCode::Home, Action::Rows(-FAR)),
            (Char('g'), Action::Rows(-FAR)),
            (KeyCode::End, Action::Rows(FAR)),
            (Char('G'), Action::Rows(FAR)),
        ],
    },
    Binding {
        bar: ("", ""),
        help: ("esc", "stop a search; go back"),
        keys: &[(KeyCode::Esc, Action::Back), (KeyCode::Backspace, Action::Back)],
    },
    key!('?', "", "this help", Action::Help),
    key!('q', "", "quit", Action::Quit),
];

pub fn action(bindings: &[Binding], key: KeyCode) -> Option<Action> {
    let mut keys = bindings.iter().chain(EVERYWHERE).flat_map(|binding| binding.keys);
    keys.find(|(known, _)| *known == key).map(|(_, action)| *action)
}

pub fn sign(direction: Direction) -> i64 {
    if direction == Forward { 1 } else { -1 }
}

/// The next of `len` places, round and round.
pub fn cycle(index: usize, len: usize, direction: Direction) -> usize {
    (index as i64 + sign(direction)).rem_euclid(len.max(1) as i64) as usize
}
