//! Code, its kernels and variables, and the kernels' arguments.

use super::addresses::{NamedMemory, Provenance};
use super::arguments::Statement;
use super::cpp;
use super::program::Program;
use anyhow::{Context, Result};
use hiptape_formats::api::{Role, Type, Value};
use hiptape_formats::bytes::{signed, word};
use hiptape_formats::ids::{CodeId, SymbolId};
use hiptape_formats::trace::{CodeOrigin, ManagedVariable, SymbolKind};
use hiptape_state::pointers;
use std::io::Write;

impl Program<'_> {
    /// Writes the code's file if it is new, and returns its name as a string of C++.
    pub(super) fn code_file(&mut self, id: CodeId) -> Result<String> {
        let is_new = !self.codes.contains_key(&id);
        let number = self.codes.len() + 1;
        let name = format!("{}.co", self.codes.entry(id).or_insert_with(|| format!("code{number}")));
        if is_new {
            let code = self.source.trace.facts.codes.get(&id).context("the trace lacks its code")?;
            self.create(&name)?.write_all(&self.blobs.code(code)?)?;
        }
        Ok(cpp::string(name.as_bytes()))
    }

    /// Registers what the calls name of the code that was compiled into the program.
    pub(super) fn register(&mut self) -> Result<()> {
        let facts = &self.source.trace.facts;
        for id in std::mem::take(&mut self.lookahead.symbols) {
            let symbol = facts.symbols.get(&id).context("the trace lacks a kernel")?;
            let code = facts.codes.get(&symbol.code).context("the trace lacks some code")?;
            if code.origin == CodeOrigin::Loaded {
                continue;
            }
            let (is_new, file) = (!self.codes.contains_key(&symbol.code), self.code_file(symbol.code)?);
            let bundle = self.codes[&symbol.code].clone();
            self.registrations.extend(is_new.then(|| format!("void** {bundle} = register_code({file});")));
            for (variable, number) in code.managed.iter().zip(1..).filter(|_| is_new) {
                self.manage(&bundle, format!("{bundle}_managed{number}"), variable);
            }
            let (signature, text) = (self.source.signature(id), cpp::string(symbol.name.as_bytes()));
            let (kind, registration) = match symbol.kind {
                SymbolKind::Variable { size } => ("symbol", format!("register_variable({bundle}, {text}, {size})")),
                _ => ("kernel", format!("register_kernel({bundle}, {text})")),
            };
            let name = format!("{kind}{}_{}", self.symbols.len() + 1, cpp::name_part(&signature.short));
            self.registrations.extend([cpp::comment(&signature.full), format!("const void* {name} = {registration};")]);
            self.symbols.insert(id, name);
        }
        Ok(())
    }

    /// It exists before the first call, which may begin a capture.
    fn manage(&mut self, bundle: &str, name: String, variable: &ManagedVariable) {
        let (text, size) = (cpp::string(variable.name.as_bytes()), variable.size);
        let devices = self.lookahead.devices.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
        self.registrations.push(format!("const void* {name}_pointer = register_variable({bundle}, {text}, 8);"));
        self.body.declare(format!("char* {name} = manage_variable({name}_pointer, {size}, {{{devices}}});"));
        let memory = NamedMemory::new(variable.address..variable.address + size, name, Provenance::ManagedVariable);
        self.body.add(vec![self.addresses.add(memory)]);
    }
}

impl Statement<'_, '_> {
    pub(super) fn symbol(&mut self, value: Value) -> Result<String> {
        let (seen, model) = (self.seen, value.model);
        let as_handle = |type_name| match model.type_named(type_name) {
            Some(&Type::Handle(ty)) => self.handle(ty, value.word(), seen.call.start_ns),
            _ => None,
        };
        let handles = ["hipFunction_t", "hipKernel_t"].into_iter().filter_map(|ty| Some((ty, as_handle(ty)?)));
        let own_type = cpp::type_name(model, value.ty)?;
        let registered =
            || Some(("void const*", self.program.symbols.get(&seen.call.inputs.symbol(value.word())?)?.clone()));
        let found =
            handles.filter(|(_, name)| self.program.declared.contains(name)).min_by_key(|(ty, _)| *ty != own_type);
        let (ty, name) = found.or_else(registered).context("no exported call registered or loaded it")?;
        Ok(if ty == own_type { name } else { format!("({own_type}){name}") })
    }

    pub(super) fn kernel_arguments(&mut self, value: Value) -> Result<String> {
        let inputs = self.seen.call.inputs;
        let bytes = inputs.kernel_args(value.word()).context("the kernel's arguments were not recorded")?;
        let (list, parts) = match value.role() {
            Role::KernelParams { kernel } => {
                let kernel = kernel.eval(value.scope, &inputs).and_then(|kernel| inputs.symbol(kernel));
                (self.local("args"), self.one_by_one(kernel.context("the trace lacks its kernel")?, bytes)?)
            }
            Role::KernelExtra { .. } => {
                let (packed, size) = (self.bytes_with_pointers("args", bytes)?, self.local("size"));
                self.before.push(format!("size_t {size} = {};", bytes.len()));
                let parts = format!(
                    "HIP_LAUNCH_PARAM_BUFFER_POINTER, {packed}, HIP_LAUNCH_PARAM_BUFFER_SIZE, &{size}, HIP_LAUNCH_PARAM_END"
                );
                (self.local("extra"), vec![parts])
            }
            _ => return self.bytes_with_pointers("arg", bytes),
        };
        self.before.push(format!(
            "void* {list}[] = {{{}}};",
            if parts.is_empty() { "nullptr".into() } else { parts.join(", ") }
        ));
        Ok(list)
    }

    /// Declares a variable for each argument, and returns their addresses.
    fn one_by_one(&mut self, kernel: SymbolId, bytes: &[u8]) -> Result<Vec<String>> {
        let source = self.seen.source;
        let layout = source.layout(kernel).context("the kernel's code does not describe its arguments")?;
        let signature = source.signature(kernel);
        // The compiler drops or splits some parameters, and the types then belong to other arguments.
        let types = if signature.params.len() == layout.len() { signature.params.as_slice() } else { &[] };
        let mut addresses = Vec::new();
        for (index, arg) in layout.iter().enumerate() {
            let bytes = bytes.get(arg.range()).context("an argument was not recorded")?;
            let (ty, hint) =
                (types.get(index).map_or("", String::as_str), arg.name.clone().unwrap_or(format!("arg{index}")));
            let (number, bits) = (word(bytes), 8 * bytes.len());
            let is_pointer = arg.is_pointer() || self.program.addresses.for_kernel(number).is_some();
            let (declared, value) = match (ty, bits) {
                (_, 64) if is_pointer => ("void*".into(), self.program.addresses.pointer(number, true)),
                ("float", 32) | ("double", 64) => (ty.to_string(), cpp::float(bytes)),
                ("int" | "long" | "long long" | "short", 16 | 32 | 64) => {
                    (format!("int{bits}_t"), cpp::signed(signed(number, bits)))
                }
                (_, 8 | 16 | 32 | 64) => (format!("uint{bits}_t"), cpp::unsigned(number)),
                _ => {
                    self.before.extend((!ty.is_empty()).then(|| cpp::comment(ty)));
                    addresses.push(self.bytes_with_pointers(&hint, bytes)?);
                    continue;
                }
            };
            self.spend(1)?;
            let name = self.local(&hint);
            let remark =
                if ty.is_empty() || ty == declared { String::new() } else { format!("  {}", cpp::comment(ty)) };
            self.before.push(format!("{declared} {name} = {value};{remark}"));
            addresses.push(format!("&{name}"));
        }
        Ok(addresses)
    }

    fn bytes_with_pointers(&mut self, hint: &str, bytes: &[u8]) -> Result<String> {
        self.spend(1 + bytes.len() / 8)?;
        let (name, mut rest, mut puts) = (self.local(hint), bytes.to_vec(), Vec::new());
        pointers::translate(&mut rest, 0, 1, |at, address| {
            puts.push(format!("put({name} + {at}, {});", self.program.addresses.for_kernel(address)?));
            Some(0)
        });
        self.before.push(cpp::byte_array(&name, &rest));
        self.before.extend(puts);
        Ok(name)
    }
}
