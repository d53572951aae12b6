//! Which functions have a shortcut, and where it finds their arguments. This is worked out once, from the model.

use super::frame::FrameWord;
use hiptape_formats::api::abi::Convention;
use hiptape_formats::api::{Action, Direction, Expr, Function, Library, Model, Role, Type};
use hiptape_formats::trace::MAX_BLOCK_OVERHEAD;

pub struct Shortcut {
    pub places: Vec<FrameWord>,
    pub route: Route,
}

pub enum Route {
    Outputs(OutputLayout),
    Launch(LaunchLayout),
}

impl Shortcut {
    pub fn of(model: &Model, function: &Function, convention: &Convention) -> Option<Self> {
        let is_ordinary = function.library == Library::Hip && function.declared && !function.traits.registers;
        let places = FrameWord::all(convention).filter(|_| is_ordinary && function.returns_status)?;
        let route = match function.acts {
            true => Route::Launch(LaunchLayout::of(model, function, &places)?),
            false => Route::Outputs(OutputLayout::of(model, function, &places)?),
        };
        Some(Self { places, route })
    }
}

pub struct LaunchLayout {
    pub kernel: FrameWord,
    pub stream: FrameWord,
    pub params: FrameWord,
    pub extra: Option<FrameWord>,
    /// Events to record, which must be null.
    pub events: Vec<FrameWord>,
}

impl LaunchLayout {
    pub fn of(model: &Model, function: &Function, places: &[FrameWord]) -> Option<Self> {
        let Some(Expr::Place { offset: stream, then, .. }) = &function.stream else { return None };
        let (mut kernel, mut params, mut extra, mut events) = (None, None, None, Vec::new());
        for param in function.params.iter().filter(|param| param.offset != *stream && !model.is_plain(&param.ty)) {
            let place = places[param.offset / 8];
            match (&param.ty, &param.meaning.role) {
                (_, Role::Kernel) => kernel = Some(place),
                (_, Role::KernelParams { .. }) => params = Some(place),
                (_, Role::KernelExtra { .. }) => extra = Some(place),
                (Type::Handle(_), Role::Plain) => events.push(place),
                _ => return None,
            }
        }
        let (mut actions, all_null) = (Vec::new(), vec![0; function.args_size]);
        model.for_each_action(function, &all_null, &(), &|_| 1, &mut |_, action| actions.push(action));
        actions.retain(|action| *action != Action::RecordsEvent { event: 0 });
        let only_launches = actions == [Action::Launches { kernel: 0 }] && then.is_empty();
        only_launches.then_some(Self { kernel: kernel?, stream: places[stream / 8], params: params?, extra, events })
    }
}

pub struct OutputLayout {
    /// Each pointer, and the size of its value.
    pub pointers: Vec<(FrameWord, usize)>,
    /// For the blocks of all of them.
    pub room: usize,
    /// The arguments that can name something that another thread made.
    pub references: Vec<FrameWord>,
}

impl OutputLayout {
    pub fn of(model: &Model, function: &Function, places: &[FrameWord]) -> Option<Self> {
        let (mut pointers, mut references) = (Vec::new(), Vec::new());
        for param in function.params.iter().filter(|param| !model.is_plain(&param.ty)) {
            let place = places[param.offset / 8];
            match (&param.ty, &param.meaning.role) {
                (ty, role) if is_opaque(ty, role) => references.push(place),
                (
                    Type::Pointer { to, .. },
                    Role::Points { direction: Direction::Out, count: Expr::Number(1), element },
                ) if is_opaque(to, &element.role) || is_plain_value(model, to, &element.role) => {
                    pointers.push((place, model.size_of(to)));
                }
                _ => return None,
            }
        }
        Some(Self { room: pointers.iter().map(|(_, size)| MAX_BLOCK_OVERHEAD + size).sum(), pointers, references })
    }
}

/// Whether it is a reference whose own bytes are all that there is to record.
fn is_opaque(ty: &Type, role: &Role) -> bool {
    matches!((ty, role), (Type::Handle(_), Role::Plain) | (Type::Pointer { .. }, Role::Address))
}

/// Text has no fixed size, and a file descriptor is recorded with the file that it stands for.
fn is_plain_value(model: &Model, ty: &Type, role: &Role) -> bool {
    model.is_plain(ty) && !matches!(ty, Type::Char | Type::Void) && !matches!(role, Role::Descriptor)
}
