//! The linked model: types and functions, each with its meaning.

use super::action::Action;
use super::descriptor::{Description, Descriptor, Setting};
use super::detail::DetailNote;
use super::effect::Effect;
use super::exchange::Exchange;
use super::expr::{Expr, Memory};
use super::library::Library;
use super::meaning::{Meaning, Role};
use super::need::{Need, QueryOperand};
use super::operand::Computation;
use super::purpose::{Pass, Purpose};
use super::types::{Enum, Type};
use crate::bytes::word;
use crate::ids::{EnumId, FunctionId, HandleTypeId, StructId};
use crate::status::NOT_READY;
use rustc_hash::FxHashMap;
use std::ops::Index;

/// Ends the name of a function whose default stream is the thread's own.
pub(super) const PER_THREAD: &str = "_spt";

#[derive(Clone, Debug)]
pub struct Struct {
    pub name: String,
    pub size: usize,
    pub union: bool,
    pub fields: Vec<Field>,
    /// Holds no pointer or handle at any depth, so its bytes mean the same in any process.
    pub plain: bool,
    /// The work that it describes, when a call is given one.
    pub effects: Vec<Effect>,
    pub details: Vec<DetailNote>,
}

/// A member of a struct, or a parameter: a call's arguments lie side by side, each on a multiple of 8 bytes.
#[derive(Clone, Debug)]
pub struct Field {
    /// Empty for an anonymous member.
    pub name: String,
    pub ty: Type,
    pub offset: usize,
    pub size: usize,
    /// A bit-field's first bit and width.
    pub bits: Option<(u8, u8)>,
    pub meaning: Meaning,
}

/// What holds for every call of a function, whatever its arguments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// It asks whether work has finished, and `hipErrorNotReady` is an answer, not a failure.
    pub polls: bool,
    /// It returns the status of an earlier call.
    pub reports_last_error: bool,
    /// Its status describes the machine, so it may differ on another.
    pub describes_machine: bool,
    /// It registers code or symbols. A replay registers each on its first use instead.
    pub registers: bool,
    /// HIP goes on reading what its pointers lead to after it has returned.
    pub lends_arguments: bool,
    /// Its stream is the one that the thread's last `hipConfigureCall` chose.
    pub as_configured: bool,
    /// Its copy can leave a part of the destination as it was.
    pub may_copy_less: bool,
    /// It is not replayed, and no result depends on it.
    pub dispensable: bool,
    /// What it sets replaces what an earlier call of it set on the same object.
    pub overwrites: bool,
    /// What it does to its first object lasts, and adds to what other calls did. Only the same call again replaces it.
    pub lasts: bool,
    /// It does not stand for the calls inside it: a replay makes those, even where it calls its library.
    pub transparent: bool,
    /// The `hipMemcpyKind` of a copy whose name fixes it.
    pub copy_kind: Option<u64>,
    pub purpose: Purpose,
    pub pass: Option<Pass>,
    pub collective: Option<Exchange>,
    /// A status which says that the call goes on in the background, and counts as success.
    pub goes_on_with: u64,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    /// The exported name, which differs for the C++ launches.
    pub symbol: String,
    /// Where releases give its symbol to different functions: an export, and whether those that have this one have that.
    pub(super) release_mark: Option<(String, bool)>,
    pub library: Library,
    pub params: Vec<Field>,
    pub args_size: usize,
    pub result: Field,
    /// The result is the library's status.
    pub returns_status: bool,
    /// False for an export of a newer library, of which only the name is known.
    pub declared: bool,
    /// More arguments follow its parameters.
    pub(super) is_variadic: bool,
    pub(super) noted: bool,
    pub effects: Vec<Effect>,
    pub details: Vec<DetailNote>,
    /// It, or a struct that it is given, has effects.
    pub acts: bool,
    /// The stream that its effects apply to. Without one, they apply to the default stream.
    pub stream: Option<Expr>,
    pub traits: Traits,
    pub needs: Vec<Need>,
    /// The pointer to a workspace and its size, by their indices, where no query tells how large it must be.
    pub workspace: Option<[usize; 2]>,
    pub(super) computation: Option<Box<Computation>>,
    /// The family of BLAS whose notes it has.
    pub family: Option<&'static str>,
    /// What it sets in the descriptor that it creates or changes.
    pub(super) settings: Vec<Setting>,
    /// The search that must have come first, with the same descriptors.
    pub search: Option<FunctionId>,
    /// An `_spt` function, whose default stream is the thread's own.
    pub per_thread: bool,
    /// Why it does not replay.
    pub no_replay: Option<String>,
}

impl Function {
    /// False for `hostFunction` and its like, which stand for runs of the program's own callbacks.
    pub fn is_entry_point(&self) -> bool {
        !self.symbol.is_empty()
    }

    /// Whether its symbol stands for it in a library with these exports.
    pub fn is_in(&self, has_export: impl Fn(&str) -> bool) -> bool {
        self.release_mark.as_ref().is_none_or(|(export, is_there)| has_export(export) == *is_there)
    }

    pub fn param(&self, name: &str) -> Option<&Field> {
        self.params.iter().find(|param| param.name == name)
    }

    /// Whether a parameter leads to the program's source code, or to a compiler's log, which quotes it.
    pub fn holds_source(&self, param: &Field) -> bool {
        param.meaning.is_source
    }

    #[inline]
    pub fn is(&self, purpose: Purpose) -> bool {
        self.traits.purpose == purpose
    }

    /// Its notes give it matrices or vectors, or scalars to compute with.
    pub fn computes(&self) -> bool {
        self.computation.is_some() || self.params.iter().any(|param| matches!(param.meaning.role, Role::Scalar(_)))
    }

    /// Whether one of its own effects is of such a kind. Each operand is 0 here.
    pub fn does(&self, is_wanted: impl Fn(&Action) -> bool) -> bool {
        self.effects.iter().filter_map(Effect::sample).any(|action| is_wanted(&action))
    }

    /// A parameter that is a number, a handle or a pointer.
    pub fn word(&self, name: &str, args: &[u8]) -> Option<u64> {
        self.param(name).map(|param| word(&args[param.offset..][..param.size]))
    }

    /// The arguments of a need's query for a call of this. `places` take the answer, and any other size.
    pub fn query_args(&self, need: &Need, args: &[u8], places: &mut [u64; 2]) -> Vec<u64> {
        let arg = |operand: &QueryOperand| match *operand {
            QueryOperand::Argument(index) => word(&args[self.params[index].offset..]),
            QueryOperand::Number(number) => number,
            QueryOperand::Answer => (&raw mut places[0]) as u64,
            QueryOperand::Unused => (&raw mut places[1]) as u64,
        };
        need.operands.iter().map(arg).collect()
    }

    /// Whether a status that is not 0 answers a question, and is no failure.
    pub fn is_answer(&self, status: u64) -> bool {
        self.traits.polls && status == NOT_READY || self.library.manifest().answers.contains(&status)
    }

    /// What a followed descriptor holds once a call of this has created or changed it.
    pub fn changed(&self, descriptor: &Descriptor, before: &[u8], args: &[u8], memory: &dyn Memory) -> Vec<u8> {
        descriptor.follow(before, &self.settings, args, memory)
    }

    /// The status in `result`, where 0 is success. A function that returns no status always succeeds.
    #[inline]
    pub fn status(&self, result: &[u8]) -> u64 {
        if self.returns_status && word(result) != self.traits.goes_on_with { word(result) } else { 0 }
    }
}

/// How the objects behind handles depend on each other, as pairs of types.
#[derive(Clone, Debug, Default)]
pub struct Lifetimes {
    /// One of the first that a call hands out lies inside the second that it was given, and ends with that.
    pub parts: Vec<[HandleTypeId; 2]>,
    /// The first keeps a pointer to any second that was given to a call which changed it or handed it out.
    pub holders: Vec<[HandleTypeId; 2]>,
}

/// How to reach the functions that are linked only when they are asked for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Catalogue {
    pub find: fn(&str) -> Option<FunctionId>,
    pub function: fn(FunctionId) -> &'static Function,
    /// Without their meanings. This works while the model is still being made.
    pub params: fn(&Model, FunctionId) -> Vec<Field>,
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// Without those of the catalogue. None at all after [`Self::link_on_demand`].
    pub functions: Vec<Function>,
    pub enums: Vec<Enum>,
    pub structs: Vec<Struct>,
    pub handle_types: Vec<String>,
    pub descriptors: FxHashMap<HandleTypeId, Descriptor>,
    pub lifetimes: Lifetimes,
    /// Macros and enum values.
    pub constants: FxHashMap<String, u64>,
    pub(super) types: FxHashMap<String, Type>,
    pub(super) function_ids: FxHashMap<String, FunctionId>,
    /// Only where its types are this release's, so that the catalogue's functions fit it.
    pub(super) catalogue: Option<Catalogue>,
    /// How much has been linked, which has a limit.
    pub(super) weight: usize,
}

impl Model {
    /// A function of which only the name is known.
    pub fn undeclared(&self, name: &str, library: Library) -> Function {
        let status = self.types.get(library.status_type()).cloned().unwrap_or(Type::Void);
        let mut function = self.function(name, library, status, Vec::new());
        function.declared = false;
        function.no_replay = Some(format!("it is newer than this hiptape's model of {}", library.name()));
        function
    }

    pub(super) fn function(&self, name: &str, library: Library, returns: Type, params: Vec<Field>) -> Function {
        Function {
            name: name.into(),
            symbol: name.into(),
            library,
            args_size: params.last().map_or(0, |last| (last.offset + last.size).next_multiple_of(8)),
            params,
            returns_status: self.types.get(library.status_type()) == Some(&returns),
            result: self.field("result", returns, 0),
            release_mark: None,
            declared: true,
            is_variadic: false,
            noted: false,
            effects: Vec::new(),
            details: Vec::new(),
            acts: false,
            stream: None,
            traits: Traits::default(),
            needs: Vec::new(),
            workspace: None,
            computation: None,
            family: None,
            settings: Vec::new(),
            search: None,
            per_thread: name.ends_with(PER_THREAD),
            no_replay: Some("what its arguments mean is not described".into()),
        }
    }

    pub(super) fn field(&self, name: &str, ty: Type, offset: usize) -> Field {
        let is_text = matches!(&ty, Type::Pointer { to, constant: true } if **to == Type::Char);
        let meaning = Meaning { role: if is_text { Role::Text } else { Role::Plain }, ..Meaning::default() };
        Field { name: name.into(), size: self.size_of(&ty), ty, offset, bits: None, meaning }
    }

    pub(super) fn push_function(&mut self, function: Function) -> FunctionId {
        let id = FunctionId(self.functions.len() as u32);
        self.function_ids.insert(function.name.clone(), id);
        self.functions.push(function);
        id
    }

    pub fn function_named(&self, name: &str) -> Option<FunctionId> {
        self.function_ids.get(name).copied().or_else(|| (self.catalogue?.find)(name))
    }

    pub(super) fn declared_params(&self, id: FunctionId) -> Vec<Field> {
        self.catalogue.map_or_else(|| self[id].params.clone(), |catalogue| (catalogue.params)(self, id))
    }

    pub fn type_named(&self, name: &str) -> Option<&Type> {
        self.types.get(name)
    }

    pub fn handle_type(&self, name: &str) -> Option<HandleTypeId> {
        if let Type::Handle(ty) = self.type_named(name)? { Some(*ty) } else { None }
    }

    #[inline]
    pub fn size_of(&self, ty: &Type) -> usize {
        match ty {
            Type::Void => 0,
            Type::Bool | Type::Char => 1,
            Type::Int { size, .. } | Type::Float { size } => usize::from(*size),
            Type::Callback | Type::Pointer { .. } | Type::Handle(_) => 8,
            Type::Array { of, len } => self.size_of(of).saturating_mul(*len),
            Type::Enum(id) => self[*id].size,
            Type::Struct(id) => self[*id].size,
        }
    }

    /// Whether a type holds no pointer or handle.
    #[inline]
    pub fn is_plain(&self, ty: &Type) -> bool {
        match ty {
            Type::Callback | Type::Pointer { .. } | Type::Handle(_) => false,
            Type::Array { of, .. } => self.is_plain(of),
            Type::Struct(id) => self[*id].plain,
            _ => true,
        }
    }

    /// What a descriptor held when a call was given it.
    pub fn description<'a>(&'a self, ty: HandleTypeId, handle: u64, memory: &'a dyn Memory) -> Option<Description<'a>> {
        Some(Description { descriptor: self.descriptors.get(&ty)?, bytes: memory.description(handle)? })
    }

    /// The name of one of a library's statuses, or its number where the model has no name.
    pub fn status_name(&self, library: Library, status: u64) -> String {
        match self.type_named(library.status_type()) {
            Some(Type::Enum(id)) => self[*id].name_of(status).map(String::from),
            _ => None,
        }
        .unwrap_or_else(|| status.to_string())
    }
}

impl Index<FunctionId> for Model {
    type Output = Function;

    #[inline]
    fn index(&self, id: FunctionId) -> &Function {
        self.functions.get(id.index()).unwrap_or_else(|| (self.catalogue.expect("the id is this model's").function)(id))
    }
}

macro_rules! index_by {
    ($($id:ty => $table:ident: $item:ty,)*) => {$(
        impl Index<$id> for Model {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }
    )*};
}

index_by! {
    EnumId => enums: Enum,
    StructId => structs: Struct,
    HandleTypeId => handle_types: String,
}
