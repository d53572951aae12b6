//! Holds what a call wrote through its pointers against what it wrote in the recording, and binds the handles among it.

use super::handles::{Handles, Live};
use super::sharing::Sharing;
use hiptape_formats::api::{Direction, Memory, Role, Type, Value, Variation};
use hiptape_formats::bytes::until_nul;
use hiptape_formats::trace::Blocks;
use std::ffi::CStr;

/// This process's memory, for pointers that the replayer made or that the runtime returned.
pub struct OwnMemory;

impl Memory for OwnMemory {
    fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
        // SAFETY: the arguments of a call that succeeded point at what their meanings say.
        (address != 0).then(|| unsafe { std::slice::from_raw_parts(address as *const u8, len) })
    }
}

/// Whether a call's outputs hold a value here that must be the recorded one.
pub fn is_compared(pointer: Value, outputs: Blocks) -> bool {
    let Role::Points { direction, element, .. } = pointer.role() else { return false };
    let is_number = matches!(element.role, Role::Plain | Role::Flags(_))
        && !matches!(pointer.ty, Type::Pointer { to, .. } if matches!(**to, Type::Handle(_) | Type::Pointer { .. }));
    let is_exact = pointer.variation.max(element.variation) == Variation::Exact;
    direction.is_written() && is_number && is_exact && outputs.pointee(pointer.word()).is_some()
}

pub struct Mismatch {
    pub what: String,
    pub recorded: String,
    pub replayed: String,
    pub variation: Variation,
}

pub struct Checker<'a> {
    pub outputs: Blocks<'a>,
    pub handles: &'a mut Handles,
    /// The objects that the call was given.
    pub given: &'a [Live],
    pub sharing: &'a Sharing,
    pub mismatches: Vec<Mismatch>,
    /// The descriptors that it has handed out, each with how the recording knew its file.
    pub descriptors: Vec<(&'a [u8], i32)>,
}

impl Checker<'_> {
    /// `path` leads to the value, from the parameter down.
    pub fn argument(&mut self, path: &dyn Fn() -> String, recorded: Value, live: Value) {
        let Role::Points { direction, .. } = recorded.role() else { return };
        let Some(block) = self.outputs.pointee(recorded.word()).filter(|_| *direction != Direction::In) else { return };
        let Some(live_block) = live.pointee_size(&OwnMemory).and_then(|size| OwnMemory.read(live.word(), size)) else {
            return;
        };
        if matches!(recorded.ty, Type::Pointer { to, .. } if **to == Type::Char) {
            let variation = recorded.pointees(&[0]).next().map_or(Variation::Exact, |element| element.variation);
            return self.text(path, block, live_block, variation);
        }
        recorded
            .pointees(block)
            .zip(live.pointees(live_block))
            .for_each(|(recorded, live)| self.value(path, recorded, live));
    }

    pub fn value(&mut self, path: &dyn Fn() -> String, recorded: Value, live: Value) {
        match (recorded.ty, recorded.role()) {
            (_, Role::Token) => self.sharing.export_token(recorded.bytes, live.bytes),
            (_, Role::Descriptor) => {
                self.descriptors.extend(self.outputs.pointee(recorded.word()).map(|file| (file, live.word() as i32)))
            }
            (_, Role::Ignored | Role::Extent) => {}
            (&Type::Handle(ty), _) if live.word() != 0 => {
                self.handles.bind(ty, recorded.word(), live.word(), self.given)
            }
            (_, Role::Points { .. }) => self.argument(path, recorded, live),
            (_, Role::Text) if live.word() != 0 => {
                // SAFETY: the runtime has returned a string.
                let replayed = unsafe { CStr::from_ptr(live.word() as *const _) }.to_bytes();
                self.text(
                    path,
                    self.outputs.pointee(recorded.word()).unwrap_or_default(),
                    replayed,
                    recorded.variation,
                );
            }
            (Type::Handle(_) | Type::Pointer { .. } | Type::Callback, _) => {}
            (ty, _) if recorded.bytes == live.bytes && recorded.model.is_plain(ty) => {}
            (Type::Struct(_), _) => {
                for ((field, recorded), (live_field, live)) in recorded.members().zip(live.members()) {
                    // Where a tag differs, that is reported, and the members in use are not the same.
                    if std::ptr::eq(field, live_field) {
                        self.value(&|| format!("{}.{}", path(), field.name).replace("..", "."), recorded, live);
                    }
                }
            }
            (Type::Array { of, .. }, _) if **of == Type::Char => {
                self.text(path, recorded.bytes, live.bytes, recorded.variation)
            }
            (Type::Array { .. }, _) => {
                recorded.elements().zip(live.elements()).for_each(|(recorded, live)| self.value(path, recorded, live))
            }
            _ => self.mismatch(path, scalar(recorded), scalar(live), recorded.variation),
        }
    }

    fn text(&mut self, path: &dyn Fn() -> String, recorded: &[u8], live: &[u8], variation: Variation) {
        let [recorded, live] = [recorded, live].map(|bytes| until_nul(bytes).escape_ascii().to_string());
        self.mismatch(path, recorded, live, variation);
    }

    fn mismatch(&mut self, path: &dyn Fn() -> String, recorded: String, replayed: String, variation: Variation) {
        if recorded != replayed && variation != Variation::Free {
            self.mismatches.push(Mismatch { what: path(), recorded, replayed, variation });
        }
    }
}

fn scalar(value: Value) -> String {
    match value.ty {
        Type::Enum(id) => value.model[*id].name_of(value.word()).map_or_else(|| value.word().to_string(), String::from),
        Type::Int { signed: true, .. } => value.signed().to_string(),
        Type::Float { size: 4 } => f32::from_bits(value.word() as u32).to_string(),
        Type::Float { .. } => f64::from_bits(value.word()).to_string(),
        _ => value.word().to_string(),
    }
}
