//! One call of a library, with its recorded arguments and those that it gets here.

use crate::worker::gpu::arguments::Arguments;
use crate::worker::gpu::handles::Handles;
use crate::worker::gpu::outputs::OwnMemory;
use crate::worker::gpu::runtime::Runtime;
use crate::worker::memory::addresses::Addresses;
use hiptape_formats::api::{Description, Function, Memory, Model, Purpose, Type};
use hiptape_formats::bytes::put_word;
use hiptape_formats::ids::{FunctionId, HandleTypeId};
use hiptape_formats::trace::Call;

pub struct Pending<'a> {
    pub function: &'static Function,
    pub recorded: Call<'a>,
    pub arguments: &'a mut Arguments,
    pub handles: &'a mut Handles,
    pub addresses: &'a Addresses,
    pub runtime: &'static Runtime,
    /// The calling thread's.
    pub device: u32,
}

impl Pending<'_> {
    pub fn purpose(&self) -> Purpose {
        self.function.traits.purpose
    }

    pub fn has_failed(&self) -> bool {
        self.recorded.status(self.function).is_some_and(|status| status != 0)
    }

    /// An argument as it was. 0 if there is none of that name, as for [`Self::get`].
    pub fn was(&self, name: &str) -> u64 {
        self.function.word(name, self.recorded.args).unwrap_or(0)
    }

    pub fn get(&self, name: &str) -> u64 {
        self.function.word(name, &self.arguments.bytes).unwrap_or(0)
    }

    pub fn set(&mut self, name: &str, value: u64) {
        self.function.param(name).inspect(|param| put_word(&mut self.arguments.bytes, param.offset, value));
    }

    /// Points an argument at new zeroed memory.
    pub fn make_room(&mut self, name: &str, size: usize) {
        let room = self.arguments.keep(&vec![0; size]);
        self.set(name, room);
    }

    /// What an argument points at here, which must be that long.
    pub fn read(&self, name: &str, len: usize) -> &[u8] {
        OwnMemory.read(self.get(name), len).unwrap_or_default()
    }

    /// What the call wrote through an argument in the recording.
    pub fn wrote(&self, name: &str) -> &[u8] {
        self.recorded.outputs().pointee(self.was(name)).unwrap_or_default()
    }

    /// Makes a call of the replayer's own, on this thread, and says whether it succeeded.
    pub fn caller(&self) -> impl Fn(FunctionId, &[u64]) -> bool + use<> {
        let runtime = self.runtime;
        // SAFETY: its users pass live handles, and places of their own for all that the function writes.
        move |id, args| unsafe { runtime.call(&Model::builtin()[id].name, args) == Some(0) }
    }

    /// Calls another function with this call's arguments of the same names, and these others.
    pub fn ask(&self, name: &str, others: &[(&str, u64)]) -> Option<()> {
        let id = Model::builtin().function_named(name)?;
        let arg = |name: &str| others.iter().find(|other| other.0 == name).map_or(self.get(name), |other| other.1);
        let args: Vec<u64> = Model::builtin()[id].params.iter().map(|param| arg(&param.name)).collect();
        self.caller()(id, &args).then_some(())
    }

    /// As [`Self::ask`], for the number that the function writes through `answer`.
    pub fn ask_for(&self, name: &str, answer: &str, others: &[(&str, u64)]) -> Option<u64> {
        let mut number = 0u64;
        self.ask(name, &[others, &[(answer, (&raw mut number) as u64)]].concat())?;
        Some(number)
    }

    /// What a live descriptor holds.
    pub fn describe(&self, ty: HandleTypeId, handle: u64) -> Option<Vec<u8>> {
        Model::builtin().descriptors.get(&ty).filter(|_| handle != 0)?.read(handle, &self.caller())
    }

    /// What the descriptor that an argument names holds here.
    pub fn contents(&self, name: &str) -> Option<Vec<u8>> {
        let Type::Handle(ty) = self.function.param(name)?.ty else { return None };
        self.describe(ty, self.get(name))
    }
}

/// A member of a description of this type of handle.
pub fn member(type_name: &str, bytes: &[u8], name: &str) -> Option<u64> {
    let model = Model::builtin();
    Description { descriptor: model.descriptors.get(&model.handle_type(type_name)?)?, bytes }.number(name)
}
