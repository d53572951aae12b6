//! A kernel's arguments: laid out by its metadata, and typed by its demangled name.

use super::{Decoder, Shown, hex};
use compact_str::format_compact;
use hiptape_formats::bytes::{float, signed, word};
use hiptape_formats::ids::SymbolId;
use hiptape_formats::operations::Element;

impl Decoder<'_> {
    pub(super) fn kernel_args(&self, symbol: Option<SymbolId>, bytes: &[u8]) -> Shown {
        let source = self.seen.source;
        let Some((symbol, layout)) = symbol.zip(symbol.and_then(|id| source.layout(id))) else {
            return self.untyped(bytes);
        };
        let signature = source.signature(symbol);
        // The compiler drops or splits some parameters, and the types then belong to other arguments.
        let types = if signature.params.len() == layout.len() { signature.params.as_slice() } else { &[] };
        let args = layout.iter().enumerate().map(|(index, arg)| {
            let ty = types.get(index).map_or("", String::as_str);
            let value = match bytes.get(arg.range()).filter(|bytes| self.spend(1 + bytes.len() / 8)) {
                Some(bytes) if arg.is_pointer() || ty.ends_with('*') => self.pointer(word(bytes), false),
                Some(bytes) => scalar(ty, bytes).unwrap_or_else(|| self.untyped(bytes)),
                None => Shown::Raw("?".into()),
            };
            let label = arg.name.as_deref().unwrap_or(ty);
            (if label.is_empty() { format_compact!("[{index}]") } else { label.into() }, value)
        });
        Shown::KernelArgs(args.collect())
    }

    /// Bytes of no known type, as words, among which pointers show by their allocation.
    pub(super) fn untyped(&self, bytes: &[u8]) -> Shown {
        let one = |bytes: &[u8]| match self.pointer(word(bytes), false) {
            object @ Shown::Object { .. } if bytes.len() == 8 => object,
            _ if word(bytes) < 1 << 24 => Shown::Unsigned(word(bytes)),
            _ => Shown::Raw(format!("{:#x}", word(bytes))),
        };
        match bytes.len() {
            1..=8 => one(bytes),
            ..=4096 => Shown::List(bytes.chunks(8).map(one).collect()),
            _ => hex(bytes),
        }
    }
}

fn scalar(ty: &str, bytes: &[u8]) -> Option<Shown> {
    let width = 8 * Some(bytes.len()).filter(|len| (1..=8).contains(len))?;
    let value = word(bytes);
    Some(match ty {
        "bool" => Shown::Bool(value != 0),
        "float" | "double" => Shown::Float(float(bytes)),
        "__half" | "_Float16" | "half" | "c10::Half" => Shown::Float(Element::HALF.value(bytes)),
        "__hip_bfloat16" | "hip_bfloat16" | "c10::BFloat16" => Shown::Float(Element::BFLOAT.value(bytes)),
        "char" | "signed char" | "short" | "int" | "long" | "long long" => Shown::Signed(signed(value, width)),
        _ if ty.starts_with("unsigned ") => Shown::Unsigned(value),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_follow_their_type() {
        assert_eq!(scalar("int", &[0xff; 4]), Some(Shown::Signed(-1)));
        assert_eq!(scalar("unsigned short", &[0xff; 2]), Some(Shown::Unsigned(65535)));
        assert_eq!(scalar("float", &0.1f32.to_le_bytes()), Some(Shown::Float(0.1)));
        assert_eq!(scalar("__half", &0xbe00u16.to_le_bytes()), Some(Shown::Float(-1.5)));
        assert_eq!(scalar("Params", &[0; 8]), None);
    }
}
