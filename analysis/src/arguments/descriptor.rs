//! Shows a descriptor by what it held.

use super::{Decoder, Shown};
use hiptape_formats::api::{Model, Tensor, Type};
use hiptape_formats::bytes::{float, signed, word};
use hiptape_formats::ids::HandleTypeId;

impl Decoder<'_> {
    /// `handle` is how it shows without its contents.
    pub(super) fn with_contents(&self, handle: Shown, ty: HandleTypeId, value: u64) -> Shown {
        let (model, memory) = (self.seen.model(), self.seen.call.memory());
        let mut members = vec![("handle".into(), handle)];
        let description = model.description(ty, value, &memory).filter(|found| self.spend(found.bytes.len()));
        let all = description.iter().flat_map(|found| found.members());
        for (member, bytes) in all.filter(|(member, bytes)| member.name != "rank" && !member.is_unset(bytes)) {
            let shown = match member.count {
                Some(_) => Shown::List(
                    bytes.chunks(member.size.max(1)).map(|bytes| number(model, &member.ty, bytes)).collect(),
                ),
                None if matches!(member.ty, Type::Pointer { .. }) => self.pointer(word(bytes), false),
                None => number(model, &member.ty, bytes),
            };
            members.push((member.name.as_str().into(), shown));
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
        Type::Int { size, signed: true } => Shown::Signed(signed(word(bytes), 8 * usize::from(*size))),
        _ => Shown::Unsigned(word(bytes)),
    }
}
