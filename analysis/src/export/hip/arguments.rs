//! A call's arguments as C++, as their meanings direct.

use super::addresses::{NamedMemory, Provenance};
use super::cpp;
use super::program::Program;
use crate::follow::{Seen, handles};
use anyhow::{Context, Result, bail, ensure};
use hiptape_formats::api::{Direction, Expr, MemoryKind, Role, Type, Value};
use hiptape_formats::ids::HandleTypeId;

/// Pointers may share a block, so a small call could otherwise become a program of any size.
const MAX_VALUES: usize = 1 << 16;
/// Some outputs have a size that depends on another argument, and the model gives only their least.
const MIN_UNTYPED_OUTPUT: usize = 256;

pub(super) struct Statement<'a, 'p> {
    pub program: &'a mut Program<'p>,
    pub seen: &'a Seen<'a>,
    /// What the call's pointers lead to, and what takes its outputs.
    pub before: Vec<String>,
    pub after: Vec<String>,
    /// The memory that has a variable once it has returned.
    pub made: Vec<NamedMemory>,
    locals: Vec<String>,
    values: usize,
}

impl<'a, 'p> Statement<'a, 'p> {
    pub fn new(program: &'a mut Program<'p>, seen: &'a Seen<'a>) -> Self {
        Self { program, seen, before: Vec::new(), after: Vec::new(), made: Vec::new(), locals: Vec::new(), values: 0 }
    }

    /// A name for a variable of this call. The mark at its end keeps it apart from the handles and from C++'s keywords.
    pub fn local(&mut self, hint: &str) -> String {
        let hint = cpp::name_part(hint).trim_start_matches(|c: char| c.is_ascii_digit()).to_string();
        let earlier = self.locals.iter().filter(|other| **other == hint).count();
        let name = if earlier == 0 { format!("{hint}_") } else { format!("{hint}_{earlier}_") };
        self.locals.push(hint);
        name
    }

    pub fn spend(&mut self, values: usize) -> Result<()> {
        self.values += values;
        ensure!(self.values <= MAX_VALUES, "it has more than {MAX_VALUES} values");
        Ok(())
    }

    pub fn expression(&mut self, hint: &str, value: Value) -> Result<String> {
        self.spend(1)?;
        let (model, inputs, word) = (value.model, self.seen.call.inputs, value.word());
        let is_reference = matches!(value.ty, Type::Pointer { .. } | Type::Callback | Type::Handle(_));
        let unrecorded = "what it points at was not recorded";
        Ok(match (value.role(), value.ty) {
            (Role::Token, _) => bail!("it comes from another process"),
            (role, _) if is_reference && (word == 0 || matches!(role, Role::Ignored)) => "nullptr".into(),
            // A reservation that grows asks for the address at its own end.
            (Role::Hint, _) => self.program.addresses.for_kernel(word).unwrap_or("nullptr".into()),
            (Role::Kernel | Role::Variable, _) => self.symbol(value)?,
            (Role::KernelParams { .. } | Role::KernelExtra { .. } | Role::KernelBytes { .. }, _) => {
                self.kernel_arguments(value)?
            }
            (Role::Text | Role::SymbolName { .. }, _) => cpp::string(inputs.pointee(word).context(unrecorded)?),
            (Role::OutputPath, _) => cpp::string(b"/dev/null"),
            (Role::Code, _) => {
                format!("read_file({})", self.program.code_file(inputs.code(word).context(unrecorded)?)?)
            }
            (Role::CodeFile, _) => self.program.code_file(inputs.code(word).context(unrecorded)?)?,
            (Role::Scalar { .. }, _) => self.scalar(hint, value, inputs.pointee(word).context(unrecorded)?)?,
            (Role::Points { .. }, Type::Pointer { to, .. }) => self.pointer(hint, value, to)?,
            (role @ (Role::Address | Role::Allocation), Type::Pointer { to, .. }) => {
                let (addresses, is_checked) =
                    (&self.program.addresses, matches!(role, Role::Allocation) || self.seen.is_error());
                let address = if is_checked { addresses.as_allocated(word) } else { addresses.pointer(word, false) };
                if **to == Type::Void { address } else { format!("({})({address})", cpp::type_name(model, value.ty)?) }
            }
            (_, &Type::Handle(ty)) => match self.handle(ty, word, self.seen.call.start_ns) {
                Some(name) if self.program.declared.contains(&name) => name,
                _ if word <= 2 => format!("({}){word}", cpp::type_name(model, value.ty)?),
                _ => bail!("no exported call created it"),
            },
            (Role::Descriptor, _) => bail!("it is a file descriptor that another call or process made"),
            (_, Type::Pointer { .. } | Type::Callback) => bail!("it leads to the program's own code or data"),
            (_, Type::Struct(id)) if model[*id].name == "dim3" => {
                format!(
                    "dim3({})",
                    value.members().map(|(_, side)| side.word().to_string()).collect::<Vec<_>>().join(", ")
                )
            }
            (_, Type::Struct(_) | Type::Array { .. }) => {
                let name = self.local(hint);
                self.before.push(format!("{} {name} = {{}};", cpp::type_name(model, value.ty)?));
                self.assign(&name, hint, value)?;
                name
            }
            (_, Type::Enum(id)) => match model[*id].name_of(word) {
                Some(name) => cpp::identifier(name)?.into(),
                None => format!("{}({})", cpp::type_name(model, value.ty)?, value.signed()),
            },
            (_, Type::Float { .. }) => cpp::float(value.bytes),
            (_, Type::Bool) => (word != 0).to_string(),
            (_, Type::Char | Type::Int { signed: true, .. }) => cpp::signed(value.signed()),
            _ => cpp::unsigned(word),
        })
    }

    pub fn handle(&self, ty: HandleTypeId, value: u64, at_ns: u64) -> Option<String> {
        let number = self.seen.process.handles.get(ty, value, at_ns)?.number;
        Some(format!("{}{number}", cpp::name_part(&handles::prefix(&self.seen.model()[ty]))))
    }

    /// Sets what is not zero in a place that is.
    fn assign(&mut self, place: &str, hint: &str, value: Value) -> Result<()> {
        match value.ty {
            _ if value.bytes.iter().all(|byte| *byte == 0) => {}
            Type::Struct(id) if value.model[*id].name != "dim3" => {
                for (field, member) in value.members() {
                    self.assign(&member_of(place, &field.name)?, &field.name, member)?;
                }
            }
            Type::Array { .. } => {
                for (index, element) in value.elements().enumerate() {
                    self.assign(&format!("{place}[{index}]"), hint, element)?;
                }
            }
            _ => {
                let expression = self.expression(hint, value)?;
                self.before.push(format!("{place} = {expression};"));
            }
        }
        Ok(())
    }

    fn scalar(&mut self, hint: &str, value: Value, bytes: &[u8]) -> Result<String> {
        let name = self.local(hint);
        let is_float =
            value.scalar_type(&self.seen.call.memory()).is_some_and(|ty| ty.element.name == "f32") && bytes.len() == 4;
        self.before.push(if is_float {
            format!("float {name}[] = {{{}}};", cpp::float(bytes))
        } else {
            cpp::byte_array(&name, bytes)
        });
        Ok(name)
    }

    fn pointer(&mut self, hint: &str, pointer: Value, to: &Type) -> Result<String> {
        let Role::Points { direction, count, element } = pointer.role() else { bail!("it is not described") };
        ensure!(!matches!(element.role, Role::Texture), "it is a texture reference");
        let (model, call) = (pointer.model, &self.seen.call);
        let size = pointer.pointee_size(&call.memory());
        let [read, written] =
            [(direction.is_read(), call.inputs), (direction.is_written(), call.outputs())].map(|(applies, blocks)| {
                let block = blocks.pointee(pointer.word()).filter(|_| applies).unwrap_or_default();
                size.and_then(|size| block.get(..size)).unwrap_or(block)
            });
        let mut outputs = pointer.pointees(written);
        if (*direction, count) == (Direction::Out, &Expr::Number(1))
            && let Some(name) = outputs.next().map(|only| self.variable_for(only)).transpose()?.flatten()
        {
            return Ok(if let Type::Handle(_) = to {
                format!("&{name}")
            } else {
                format!("({})&{name}", cpp::type_name(model, pointer.ty)?)
            });
        }

        let name = self.local(hint);
        // An array may have room for more than the call wrote.
        let size = size.max(pointer.pointee_size(&call.inputs)).unwrap_or(0).max(read.len()).max(written.len());
        self.spend(size / 64)?;
        if matches!(to, Type::Void | Type::Char | Type::Int { size: 1, .. }) {
            let mut bytes = read.to_vec();
            bytes.resize(if direction.is_written() { size.max(MIN_UNTYPED_OUTPUT) } else { size }, 0);
            self.before.push(cpp::byte_array(&name, &bytes));
            return Ok(if *to == Type::Void {
                name
            } else {
                format!("({}){name}", cpp::type_name(model, pointer.ty)?)
            });
        }
        let declaration = format!(
            "{} {name}[{}]",
            cpp::type_name(model, to)?,
            (size / model.size_of(to).max(1)).max(1) + spare_room(pointer)
        );
        if matches!(to, Type::Struct(_) | Type::Array { .. }) {
            self.before.push(format!("{declaration} = {{}};"));
            for (index, element) in pointer.pointees(read).enumerate() {
                self.assign(&format!("{name}[{index}]"), hint, element)?;
            }
        } else {
            // What a call is about to overwrite may hold anything.
            let is_stale = *direction == Direction::InOut && !model.is_plain(to);
            let elements = pointer.pointees(read).filter(|_| !is_stale).map(|element| self.expression(hint, element));
            let elements = elements.collect::<Result<Vec<_>>>()?;
            self.before.push(format!("{declaration} = {{{}}};", elements.join(", ")));
        }
        for (index, element) in pointer.pointees(written).enumerate() {
            self.take(&format!("{name}[{index}]"), element)?;
        }
        Ok(name)
    }

    /// Declares the variable for a handle or an allocation that the call hands out.
    fn variable_for(&mut self, output: Value) -> Result<Option<String>> {
        let (seen, word) = (self.seen, output.word());
        let at_ns = seen.call.exit.map_or(0, |exit| exit.end_ns);
        // A variable's address is taken each time, since its module may have been loaded again.
        let made = seen.process.allocation(word, at_ns).map(|(made, _)| made).filter(|made| {
            made.allocation.address == word
                && (made.by == seen.call.seq || made.allocation.kind == MemoryKind::Variable)
        });
        let (name, ty) = match (output.ty, output.role()) {
            (&Type::Handle(ty), _) => (self.handle(ty, word, at_ns), cpp::type_name(output.model, output.ty)?),
            (_, Role::Address) => (made.map(|made| made.allocation.to_string()), "char*".into()),
            _ => return Ok(None),
        };
        let Some(name) = name else { return Ok(None) };
        if self.program.declared.insert(name.clone()) {
            self.program.body.declare(format!("{ty} {} = nullptr;", cpp::identifier(&name)?));
        }
        if let Some(allocation) = made.map(|made| made.allocation) {
            // The handle of a texture or a surface is an address that kernels read.
            let start = if let Type::Handle(_) = output.ty { format!("(char*){name}") } else { name.clone() };
            self.made.push(NamedMemory::new(allocation.range(), start, Provenance::Allocated(allocation.kind)));
        }
        Ok(Some(name))
    }

    fn take(&mut self, place: &str, output: Value) -> Result<()> {
        self.spend(1)?;
        if let Some(name) = self.variable_for(output)? {
            self.after.push(format!("take({name}, {place});"));
        }
        // HIP can answer with a pointer to a list of its own.
        let list = self.seen.call.outputs().pointee(output.word()).unwrap_or_default();
        if matches!(output.role(), Role::Points { direction: Direction::Out, .. }) {
            for (index, element) in output.pointees(list).enumerate() {
                self.take(&format!("{place} ? {place}[{index}] : nullptr"), element)?;
            }
        }
        output.members().try_for_each(|(field, member)| self.take(&member_of(place, &field.name)?, member))
    }
}

/// A search can return more results on another machine, up to as many as were asked for.
fn spare_room(pointer: Value) -> usize {
    const MAX_RESULTS: usize = 256;
    match pointer.role() {
        Role::Points { direction: Direction::Out, count, .. } if !matches!(count, Expr::Number(_)) => MAX_RESULTS,
        _ => 0,
    }
}

fn member_of(place: &str, member: &str) -> Result<String> {
    Ok(if member.is_empty() { place.into() } else { format!("{place}.{}", cpp::identifier(member)?) })
}
