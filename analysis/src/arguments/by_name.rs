//! Reads a call's arguments by the names of their parameters.

use hiptape_formats::api::{Description, Function, Model, Tensor, Type, Value};
use hiptape_formats::trace::Call;

#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub model: &'a Model,
    pub function: &'a Function,
    pub call: &'a Call<'a>,
}

impl<'a> Arguments<'a> {
    pub fn succeeded(self) -> bool {
        self.call.status(self.function) == Some(0)
    }

    pub fn word(self, param: &str) -> Option<u64> {
        self.function.word(param, self.call.args)
    }

    pub fn value(self, param: &str) -> Option<Value<'a>> {
        let mut all = self.model.arguments(self.function, self.call.args);
        all.find(|(field, _)| field.name == param).map(|(_, value)| value)
    }

    pub fn read(self, param: &str) -> Option<&'a [u8]> {
        self.call.inputs.pointee(self.word(param)?)
    }

    pub fn written(self, param: &str) -> Option<&'a [u8]> {
        self.call.outputs().pointee(self.word(param)?)
    }

    pub fn new_handle(self, param: &str) -> Option<u64> {
        self.written(param).filter(|_| self.succeeded()).map(hiptape_formats::bytes::word)
    }

    /// The argument itself, or the first element that it points at.
    pub fn first(self, param: &str) -> Option<Value<'a>> {
        let value = self.value(param)?;
        match value.ty {
            Type::Pointer { .. } => value.pointees(self.read(param).or(self.written(param))?).next(),
            _ => Some(value),
        }
    }

    /// What a descriptor held when the call began.
    pub fn description(self, param: &str) -> Option<Description<'a>> {
        let handle = self.first(param)?;
        let &Type::Handle(ty) = handle.ty else { return None };
        self.model.description(ty, handle.word(), &self.call.entry.inputs)
    }

    pub fn tensor(self, param: &str) -> Option<Tensor> {
        Tensor::of(self.description(param)?)
    }
}
