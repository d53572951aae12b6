//! Where the shortcut of a plain function finds its arguments. This is worked out once, from the model.

use super::frame::FrameWord;
use hiptape_formats::api::abi::Convention;
use hiptape_formats::api::{Function, Model, Plain, PlainLaunch, Purpose};
use hiptape_formats::trace::MAX_BLOCK_OVERHEAD;

pub struct Shortcut {
    pub places: Vec<FrameWord>,
    pub route: Route,
}

pub enum Route {
    Outputs(OutputLayout),
    Launch(LaunchLayout),
}

pub struct LaunchLayout {
    pub kernel: FrameWord,
    pub stream: FrameWord,
    pub params: FrameWord,
    pub extra: Option<FrameWord>,
    /// Events to record, which must be null.
    pub events: Vec<FrameWord>,
}

pub struct OutputLayout {
    /// Each pointer, and the size of its value.
    pub pointers: Vec<(FrameWord, usize)>,
    /// For the blocks of all of them.
    pub room: usize,
    /// The arguments that can name something that another thread made.
    pub references: Vec<FrameWord>,
    /// It takes less time than reading the clock again would.
    pub is_instant: bool,
}

impl Shortcut {
    pub fn of(model: &Model, function: &Function, convention: &Convention) -> Option<Self> {
        let (plain, places) = (Plain::of(model, function)?, FrameWord::all(convention)?);
        let place = |offset: usize| places[offset / 8];
        let route = match plain {
            Plain::Launch(PlainLaunch { kernel, stream, params, extra, events }) => {
                let [kernel, stream, params] = [kernel, stream, params].map(place);
                let (extra, events) = (extra.map(place), events.into_iter().map(place).collect());
                Route::Launch(LaunchLayout { kernel, stream, params, extra, events })
            }
            Plain::Outputs { references, outputs } => {
                let pointers: Vec<_> =
                    outputs.iter().map(|it| (place(it.param.offset), model.size_of(it.ty))).collect();
                let room = pointers.iter().map(|(_, size)| MAX_BLOCK_OVERHEAD + size).sum();
                let references = references.iter().map(|param| place(param.offset)).collect();
                let is_instant = function.is(Purpose::PushesConfiguration) || function.is(Purpose::PopsConfiguration);
                Route::Outputs(OutputLayout { pointers, room, references, is_instant })
            }
        };
        Some(Self { places, route })
    }
}
