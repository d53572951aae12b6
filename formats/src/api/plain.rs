//! Which functions are so plain that a call of one needs no walk of its arguments. Most calls of most programs are of
//! these, so the recorder, the replayer and the analyses each have a shortcut for them.

use super::action::Action;
use super::expr::Expr;
use super::library::Library;
use super::meaning::{Direction, Meaning, Role};
use super::model::{Field, Function, Model};
use super::types::Type;

pub enum Plain<'a> {
    Launch(PlainLaunch),
    /// It has no effects, and only writes values of fixed sizes through its pointers.
    Outputs {
        /// The handles and addresses that it is given.
        references: Vec<&'a Field>,
        outputs: Vec<FixedOutput<'a>>,
    },
}

/// A function that launches one kernel and does nothing else, by the offsets of its parameters.
pub struct PlainLaunch {
    pub kernel: usize,
    pub stream: usize,
    pub params: usize,
    pub extra: Option<usize>,
    /// Events to record. A call is plain only if each is null.
    pub events: Vec<usize>,
}

/// A parameter that points at one value, whose own bytes are all that there is to it.
pub struct FixedOutput<'a> {
    pub param: &'a Field,
    pub ty: &'a Type,
    pub meaning: &'a Meaning,
}

impl<'a> Plain<'a> {
    pub fn of(model: &Model, function: &'a Function) -> Option<Self> {
        // Another library's function can call HIP, whatever its own notes say.
        let is_hips = function.library == Library::Hip && function.is_entry_point() && function.declared;
        let is_special = function.traits.registers || function.traits.as_configured;
        let has_cases = function.params.iter().any(|param| !param.meaning.cases.is_empty());
        (is_hips && function.returns_status && !is_special && !has_cases).then_some(())?;
        if function.acts {
            return PlainLaunch::of(model, function).map(Self::Launch);
        }
        let (mut references, mut outputs) = (Vec::new(), Vec::new());
        for param in function.params.iter().filter(|param| !is_value(model, &param.ty, &param.meaning)) {
            match (&param.ty, &param.meaning.role) {
                (ty, _) if is_opaque(ty, &param.meaning) => references.push(param),
                (
                    Type::Pointer { to, .. },
                    Role::Points { direction: Direction::Out, count: Expr::Number(1), element },
                ) if is_opaque(to, element) || is_value(model, to, element) && !is_unsized(to) => {
                    outputs.push(FixedOutput { param, ty: to, meaning: element })
                }
                _ => return None,
            }
        }
        Some(Self::Outputs { references, outputs })
    }
}

impl PlainLaunch {
    fn of(model: &Model, function: &Function) -> Option<Self> {
        let Some(Expr::Place { offset: stream, size: 8, then, .. }) = &function.stream else { return None };
        let (mut kernel, mut params, mut extra, mut events) = (None, None, None, Vec::new());
        let is_reference = |param: &&Field| param.offset != *stream && !is_value(model, &param.ty, &param.meaning);
        for Field { ty, meaning, offset, size, .. } in function.params.iter().filter(is_reference) {
            match (ty, &meaning.role) {
                _ if *size != 8 => return None,
                (_, Role::Kernel) => kernel = Some(*offset),
                (_, Role::KernelParams { .. }) => params = Some(*offset),
                (_, Role::KernelExtra { .. }) => extra = Some(*offset),
                (Type::Handle(_), Role::Plain) => events.push(*offset),
                _ => return None,
            }
        }
        let launch = Self { kernel: kernel?, stream: *stream, params: params?, extra, events };
        (then.is_empty() && launch.is_all_of(model, function)).then_some(launch)
    }

    /// Asks the model what a call does whose every argument is its own offset.
    fn is_all_of(&self, model: &Model, function: &Function) -> bool {
        let args: Vec<u8> = (0..function.args_size as u64).step_by(8).flat_map(u64::to_le_bytes).collect();
        let mut actions = Vec::new();
        model.for_each_action(function, &args, &(), &|_| 1, &mut |stream, action| match action {
            Action::RecordsEvent { event } if self.events.contains(&(event as usize)) => {}
            _ => actions.push((stream, action)),
        });
        actions == [(self.stream as u64, Action::Launches { kernel: self.kernel as u64 })]
    }
}

/// Whether it is a reference that leads to nothing on the host.
fn is_opaque(ty: &Type, meaning: &Meaning) -> bool {
    matches!((ty, &meaning.role), (Type::Handle(_), Role::Plain) | (Type::Pointer { .. }, Role::Address))
}

/// A file descriptor is none: it goes with the file that it stands for.
fn is_value(model: &Model, ty: &Type, meaning: &Meaning) -> bool {
    model.is_plain(ty) && !matches!(meaning.role, Role::Descriptor)
}

/// What a pointer to it leads to can have any length.
fn is_unsized(ty: &Type) -> bool {
    matches!(ty, Type::Char | Type::Void)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(name: &str) -> Option<Plain<'static>> {
        let model = Model::builtin();
        Plain::of(model, &model[model.function_named(name).unwrap()])
    }

    #[test]
    fn a_launch_is_plain_if_only_its_events_can_add_to_it() {
        let events =
            |name| if let Some(Plain::Launch(launch)) = plain(name) { Some(launch.events.len()) } else { None };
        let simple = ["hipLaunchKernel", "hipLaunchKernel_spt", "hipModuleLaunchKernel", "hipLaunchCooperativeKernel"];
        assert_eq!(simple.map(events), [Some(0); 4]);
        assert_eq!(events("hipExtModuleLaunchKernel"), Some(2));
        assert_eq!(["hipLaunchKernelExC", "hipLaunchByPtr", "hipGraphAddKernelNode"].map(events), [None; 3]);
    }

    #[test]
    fn outputs_are_plain_if_their_bytes_say_it_all() {
        let counts = |name| match plain(name)? {
            Plain::Outputs { references, outputs } => Some([references.len(), outputs.len()]),
            Plain::Launch(_) => None,
        };
        let fixed = ["hipGetDevice", "__hipPushCallConfiguration", "__hipPopCallConfiguration"];
        assert_eq!(fixed.map(counts), [Some([0, 1]), Some([1, 0]), Some([0, 4])]);
        let others = ["hipDeviceGetName", "hipMemExportToShareableHandle", "hipSetDevice", "miopenGetVersion"];
        assert_eq!(others.map(counts), [None; 4]);
    }
}
