//! Decodes a call's arguments and result. A new kind of value is one more arm in [`Decoder::value`].

pub(crate) mod by_name;
mod descriptor;
mod kernel;
mod product;
pub(crate) mod shown;

pub use by_name::Arguments;
pub use shown::{Members, Name, Shown};

use crate::follow::{Ending, Made, Process, Seen, handles};
use crate::operations::{Use, text};
use crate::phrase::{Pen, Phrase, Tone};
use crate::units;
use hiptape_formats::api::{Direction, Expr, Purpose, Role, Type, Value};
use hiptape_formats::bytes::{float, until_nul, word};
use hiptape_formats::ids::{HandleTypeId, Seq};
use hiptape_formats::trace::Blocks;
use std::cell::Cell;

/// Pointers may share a block, so a small call could otherwise decode to any size.
const MAX_VALUES: usize = 1 << 18;

#[derive(Clone, Debug)]
pub struct Decoded {
    pub name: String,
    pub args: Vec<(Name, Shown)>,
    /// What stands for them on one line, if the call is a general product that the library took.
    pub product: Option<Phrase>,
    /// `None` if it returned nothing.
    pub result: Option<Shown>,
    pub ending: Ending,
}

/// What the trace knows of a call beyond its arguments: the graph that it defines, or the log of its compilation.
fn beside_arguments(seen: &Seen) -> Option<(Name, Shown)> {
    if seen.function.is(Purpose::Compiles) {
        let log = seen.call.outputs().pointee(seen.function.word("prog", seen.call.args)?)?;
        return Some(("log".into(), Shown::Text(String::from_utf8_lossy(log).into())));
    }
    match seen.process.operations.used_by(seen.call.seq)? {
        Use::Defines(defined) | Use::Finalizes(defined) => Some(("graph".into(), text::shown(defined))),
        Use::Executes(_) => None,
    }
}

impl Decoded {
    pub fn of(seen: &Seen) -> Self {
        let (model, function) = (seen.model(), seen.function);
        let decoder = Decoder { seen, budget: Cell::new(MAX_VALUES) };
        let values = model.arguments(function, seen.call.args);
        let result = seen.call.result(function).filter(|result| !result.is_empty()).map(|result| {
            match function.returns_status {
                true => Shown::Constant(model.status_name(function.library, word(result))),
                false => decoder.value(model.result(function, result), true),
            }
        });
        let mut args = Vec::with_capacity(function.params.len());
        args.extend(values.map(|(param, value)| (Name::new(&param.name), decoder.value(value, false))));
        args.extend(beside_arguments(seen));
        Self { name: function.name.clone(), product: product::phrase(seen, &args), args, result, ending: seen.ending }
    }

    pub fn name_tone(&self) -> Tone {
        match self.ending {
            Ending::Succeeded => Tone::Strong,
            Ending::Unfinished => Tone::Warning,
            Ending::Failed(_) | Ending::Threw => Tone::Error,
        }
    }

    /// `hipFree(ptr=dev1)`
    pub fn invocation(&self) -> Phrase {
        let mut phrase = Phrase::default();
        self.write_invocation(&mut phrase);
        phrase
    }

    pub fn write_invocation(&self, out: &mut impl Pen) {
        out.put(self.name_tone(), &self.name);
        let Some(product) = &self.product else { return shown::write_members(out, ["(", ")"], &self.args) };
        out.put(Tone::Faint, "(");
        product.parts().for_each(|(tone, text)| out.put(tone, text));
        out.put(Tone::Faint, ")");
    }

    /// ` = hipSuccess`
    pub fn outcome(&self) -> Phrase {
        let mut phrase = Phrase::default();
        self.write_outcome(&mut phrase);
        phrase
    }

    pub fn write_outcome(&self, out: &mut impl Pen) {
        match (self.ending, &self.result) {
            (Ending::Unfinished, _) => out.put(Tone::Warning, " <unfinished>"),
            (Ending::Threw, _) => out.put(Tone::Error, " <threw an exception>"),
            (Ending::Failed(_), Some(status)) => out.put(Tone::Error, &format!(" = {}", status.phrase())),
            (_, Some(result)) => {
                out.put(Tone::Faint, " = ");
                result.write(out);
            }
            (_, None) => {}
        }
    }

    /// `hipSuccess`
    pub fn bare_outcome(&self) -> String {
        self.outcome().to_string().trim_start_matches([' ', '=']).into()
    }

    /// Whether any handle or allocation passes the test, which is given its name and the call that created it.
    pub fn mentions(&self, mut test: impl FnMut(&str, Seq) -> bool) -> bool {
        self.args.iter().map(|(_, value)| value).chain(&self.result).any(|value| value.mentions(&mut test))
    }
}

struct Decoder<'a> {
    seen: &'a Seen<'a>,
    budget: Cell<usize>,
}

impl Decoder<'_> {
    /// `written` says that the call produced the value, so that it means what it did at the call's end.
    fn value(&self, value: Value, written: bool) -> Shown {
        let (address, inputs) = (value.word(), self.seen.call.inputs);
        let kernel_args = |kernel: &Expr| {
            let symbol = kernel.eval(value.scope, &self.seen.call.memory()).and_then(|kernel| inputs.symbol(kernel));
            inputs.kernel_args(address).map(|bytes| self.kernel_args(symbol, bytes))
        };
        let by_role = match value.role() {
            _ if !self.spend(1) => Some(Shown::Raw("...".into())),
            Role::Flags(names) => Some(flags(names, address)),
            Role::Scalar(_) => self.scalars(value),
            // The trace has only its fingerprint.
            Role::Token if self.seen.function.library.is_networked() => value.bytes.get(..8).map(hex),
            Role::Token => Some(hex(value.bytes)),
            Role::Kernel | Role::Variable => self.symbol(address),
            Role::SymbolName { .. } => self.symbol(address).or_else(|| self.text(address)),
            Role::Text | Role::OutputPath => self.text(address),
            Role::CodeFile => self.text(address).or_else(|| self.code(address)),
            Role::Code | Role::LinkInput { .. } => self.code(address),
            Role::KernelParams { kernel } | Role::KernelExtra { kernel } => kernel_args(kernel),
            Role::KernelBytes { .. } => inputs.kernel_args(address).map(|bytes| self.untyped(bytes)),
            Role::Address | Role::Allocation if value.bytes.len() == 8 => Some(self.pointer(address, written)),
            Role::Points { direction, count, .. } => self.pointees(value, *direction, count),
            _ => None,
        };
        by_role.unwrap_or_else(|| self.by_type(value, written))
    }

    fn by_type(&self, value: Value, written: bool) -> Shown {
        match value.ty {
            Type::Void => Shown::Null,
            Type::Bool => Shown::Bool(value.word() != 0),
            Type::Char | Type::Int { signed: true, .. } => Shown::Signed(value.signed()),
            Type::Int { .. } => Shown::Unsigned(value.word()),
            Type::Float { .. } => Shown::Float(float(value.bytes)),
            Type::Callback | Type::Pointer { .. } => self.pointer(value.word(), written),
            Type::Array { of, .. } if **of == Type::Char => characters(value.bytes),
            Type::Array { .. } => Shown::List(value.elements().map(|element| self.value(element, written)).collect()),
            Type::Enum(id) => match value.model[*id].name_of(value.word()) {
                Some(name) => Shown::Constant(name.into()),
                None => Shown::Signed(value.signed()),
            },
            Type::Struct(id) if value.model[*id].name == "dim3" && value.bytes.len() == 12 => {
                Shown::Dimensions([0, 4, 8].map(|at| word(&value.bytes[at..at + 4])))
            }
            Type::Struct(_) => {
                let mut members = Vec::new();
                for (field, member) in value.members().filter(|(field, _)| !field.name.starts_with("reserved")) {
                    match self.value(member, written) {
                        Shown::Struct(inner) if field.name.is_empty() => members.extend(inner),
                        shown => members.push((Name::new(&field.name), shown)),
                    }
                }
                Shown::Struct(members)
            }
            Type::Handle(ty) => self.with_contents(self.handle(*ty, value.word(), written), *ty, value.word()),
        }
    }

    /// `None` for numbers on the device. A complex one is a list of its two parts.
    fn scalars(&self, value: Value) -> Option<Shown> {
        let call = &self.seen.call;
        let (ty, size) = (value.scalar_type(&call.inputs)?, value.scalar_size(&call.inputs)?);
        let is_written = matches!(value.role(), Role::Scalar(scalar) if scalar.is_written);
        let written = call.outputs().pointee(value.word()).filter(|_| is_written);
        let bytes = written.or(call.inputs.pointee(value.word()))?.get(..size).filter(|_| self.spend(size / 8))?;
        let one = |bytes: &[u8]| match ty.value(bytes)? {
            parts if ty.is_complex => Some(Shown::List(parts.map(Shown::Float).into())),
            [real, _] if ty.element.is_float() => Some(Shown::Float(real)),
            [whole, _] => Some(Shown::Signed(whole as i64)),
        };
        let mut all: Vec<_> = bytes.chunks(ty.bytes(1) as usize).filter_map(one).collect();
        let shown = if all.len() == 1 { all.remove(0) } else { Shown::List(all) };
        Some(if written.is_some() { Shown::Written(shown.into()) } else { shown })
    }

    fn spend(&self, values: usize) -> bool {
        self.budget.set(self.budget.get().saturating_sub(values));
        self.budget.get() > 0
    }

    fn time(&self, written: bool) -> u64 {
        self.seen.call.exit.filter(|_| written).map_or(self.seen.call.start_ns, |exit| exit.end_ns)
    }

    fn pointer(&self, address: u64, written: bool) -> Shown {
        pointer(self.seen.process, address, self.time(written))
    }

    fn handle(&self, ty: HandleTypeId, value: u64, written: bool) -> Shown {
        let (type_name, at_ns) = (self.seen.model()[ty].as_str(), self.time(written));
        match (self.seen.process.handles.get(ty, value, at_ns), type_name, value) {
            (Some(handle), ..) => Shown::Object {
                pool: None,
                name: handles::prefix(type_name) + itoa::Buffer::new().format(handle.number),
                created_by: handle.created_by,
                offset: 0,
                gone: handle.destroyed_before(at_ns).map(|_| "destroyed"),
            },
            (None, "hipStream_t", 1) => Shown::Constant("hipStreamLegacy".into()),
            (None, "hipStream_t", 2) => Shown::Constant("hipStreamPerThread".into()),
            _ => Shown::address(value),
        }
    }

    fn blocks(&self) -> [Blocks<'_>; 2] {
        [self.seen.call.outputs(), self.seen.call.inputs]
    }

    fn symbol(&self, address: u64) -> Option<Shown> {
        let symbol = self.blocks().iter().find_map(|blocks| blocks.symbol(address))?;
        Some(Shown::Symbol(self.seen.source.signature(symbol).name.clone()))
    }

    fn text(&self, address: u64) -> Option<Shown> {
        let bytes = self.blocks().iter().find_map(|blocks| blocks.pointee(address))?;
        self.spend(bytes.len() / 64).then(|| Shown::Text(String::from_utf8_lossy(bytes).into()))
    }

    fn code(&self, address: u64) -> Option<Shown> {
        let id = self.blocks().iter().find_map(|blocks| blocks.code(address))?;
        let code = self.seen.source.trace.facts.codes.get(&id)?;
        Some(Shown::Raw(format!("<{} of code for {}>", units::size(code.size), code.targets.join(" "))))
    }

    fn pointees(&self, value: Value, direction: Direction, count: &Expr) -> Option<Shown> {
        let [outputs, inputs] = self.blocks().map(|blocks| blocks.pointee(value.word()));
        let outputs = outputs.filter(|_| direction.is_written());
        let block = outputs.or(inputs.filter(|_| direction.is_read()))?;
        // Two arguments may point at one place with different lengths.
        let block = value.pointee_size(&self.seen.call.memory()).and_then(|size| block.get(..size)).unwrap_or(block);
        let shown = match value.ty {
            _ if !self.spend(block.len() / 8) => return None,
            Type::Pointer { to, .. } if **to == Type::Char => characters(block),
            Type::Pointer { to, .. } if **to == (Type::Int { size: 1, signed: false }) => text_or_bytes(block),
            Type::Pointer { to, .. } if **to == Type::Void => self.untyped(block),
            _ => {
                let mut items: Vec<_> = value.pointees(block).map(|item| self.value(item, outputs.is_some())).collect();
                if *count == Expr::Number(1) { items.pop()? } else { Shown::List(items) }
            }
        };
        Some(if outputs.is_some() { Shown::Written(Box::new(shown)) } else { shown })
    }
}

/// An address, by the tensor that it lies in, or else the allocation that it lay in at some time.
pub fn pointer(process: &Process, address: u64, at_ns: u64) -> Shown {
    let unaliased = process.state.allocations.unalias(address);
    let Some((Made { allocation, by, .. }, freed)) = process.allocation(unaliased, at_ns) else {
        return Shown::address(address);
    };
    let (name, created_by, start, pool) = match process.state.tensors.find(unaliased) {
        Some(tensor) => (tensor.to_string(), tensor.made_by, tensor.address, Some((allocation, by))),
        None => (allocation.to_string(), by, allocation.address, None),
    };
    Shown::Object { name, created_by, offset: unaliased - start, gone: freed.then_some("freed"), pool }
}

fn hex(bytes: &[u8]) -> Shown {
    let digits: String = bytes.iter().take(64).map(|byte| format!("{byte:02x}")).collect();
    Shown::Raw(format!("<{digits}{}>", if bytes.len() > 64 { "..." } else { "" }))
}

fn characters(bytes: &[u8]) -> Shown {
    let text = until_nul(bytes);
    str::from_utf8(text).map_or_else(|_| hex(bytes), |text| Shown::Text(text.into()))
}

/// hipDNN passes names and serialized graphs alike.
fn text_or_bytes(bytes: &[u8]) -> Shown {
    let text = str::from_utf8(bytes.strip_suffix(&[0]).unwrap_or(bytes)).ok();
    text.filter(|text| !text.contains(char::is_control)).map_or_else(|| hex(bytes), |text| Shown::Text(text.into()))
}

fn flags(names: &[(String, u64)], value: u64) -> Shown {
    if let Some((name, _)) = names.iter().find(|(_, bits)| *bits == value) {
        return Shown::Constant(name.clone());
    }
    let (mut parts, mut rest) = (Vec::new(), value);
    for (name, bits) in names {
        if *bits != 0 && rest & bits == *bits {
            parts.push(name.clone());
            rest &= !bits;
        }
    }
    if parts.is_empty() {
        return Shown::Unsigned(value);
    }
    parts.extend((rest != 0).then(|| format!("{rest:#x}")));
    Shown::Constant(parts.join("|"))
}
