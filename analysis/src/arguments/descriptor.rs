//! Shows a descriptor by what it held.

use super::{Decoder, Shown};
use hiptape_formats::api::{Model, Tensor, Type};
use hiptape_formats::bytes::{float, word};
use hiptape_formats::ids::HandleTypeId;

impl Decoder<'_> {
    /// `handle` is how it shows without its contents.
    pub(super) fn with_contents(&self, handle: Shown, ty: HandleTypeId, value: u64) -> Shown {
        let (model, memory) = (self.seen.model(), self.seen.call.memory());
        let mut members = vec![("handle".into(), handle)];
        let description = model.description(ty, value, &memory).filter(|found| self.spend(found.bytes.len()));
        for (member, bytes) in
            description.iter().flat_map(|found| found.members()).filter(|(member, _)| member.name != "rank")
        {
            let shown = match member.count {
                Some(_) => Shown::List(
                    bytes.chunks(member.size.max(1)).map(|bytes| number(model, &member.ty, bytes)).collect(),
                ),
                None => number(model, &member.ty, bytes),
            };
            members.push((member.name.clone(), shown));
        }
        members.extend(memory.outputs.engine(value).map(|id| ("engine".into(), Shown::Signed(id as i64))));
        match members.len() {
            1 => members.remove(0).1,
            _ => {
                Shown::Descriptor { shape: description.and_then(Tensor::of).map(|tensor| tensor.to_string()), members }
            }
        }
    }
}

fn number(model: &Model, ty: &Type, bytes: &[u8]) -> Shown {
    match ty {
        Type::Bool => Shown::Bool(word(bytes) != 0),
        Type::Float { .. } => Shown::Float(float(bytes)),
        Type::Enum(id) if let Some(name) = model[*id].name_of(word(bytes)) => Shown::Constant(name.into()),
        Type::Int { size: 4, signed: true } => Shown::Signed((word(bytes) as i32).into()),
        _ => Shown::Unsigned(word(bytes)),
    }
}
