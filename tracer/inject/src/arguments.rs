//! Copies what a call's pointers lead to, as their meanings direct.

use crate::collectives::secret;
use crate::hook::Hook;
use crate::library::{Informed, scalar_on_host};
use crate::live::Live;
use crate::outbox::Outbox;
use crate::process::shared;
use crate::symbols::using::{find_loading, load_library};
use crate::symbols::{self, Code, Image, Symbol, size_of_args};
use hiptape_formats::api::{Direction, Expr, Memory, Role, Type, Value};
use hiptape_formats::bytes::{copy_short, from_words, word};
use hiptape_formats::code::KernelArg;
use hiptape_formats::trace::{BlocksBuf, Content, SymbolKind};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

/// A larger count is garbage, which the library will refuse.
const MAX_POINTEE: usize = 64 << 20;
const LAUNCH_PARAM_BUFFER_POINTER: u64 = 1;
const LAUNCH_PARAM_BUFFER_SIZE: u64 = 2;

/// What a call's inputs turned out to name.
#[derive(Default)]
pub struct Found {
    pub code: Option<Arc<Code>>,
    is_code_lost: bool,
    pub symbol: Option<Arc<Symbol>>,
    pub size: Option<u64>,
    /// What MIOpen or hipDNN said of them.
    pub described: BlocksBuf,
}

pub struct Capture<'a> {
    pub hook: &'static Hook,
    pub live: &'a Live,
    pub outbox: &'a mut Outbox,
    pub found: &'a mut Found,
    /// For assembling kernel arguments.
    pub buffer: &'a mut Vec<u8>,
}

impl<'a> Capture<'a> {
    pub fn input(&mut self, value: Value) {
        value.for_each_reference(&mut |reference| _ = self.read_reference(reference));
    }

    /// After a failure, only what the caller had initialised is worth keeping.
    pub fn output(&mut self, value: Value, succeeded: bool) {
        self.found.code.iter().for_each(|code| code.finish_loading(self.outbox));
        if std::mem::take(&mut self.found.is_code_lost) && succeeded {
            let name = &self.hook.function.name;
            self.outbox.gap(format!("code that {name} took is not recorded: it is in a form that only HIP reads"));
        }
        let Role::Points { direction, element, .. } = value.role() else { return };
        let wanted = *direction == Direction::InOut || *direction == Direction::Out && succeeded;
        let Some(block) = value.pointee_size(&self.informed()).and_then(|size| self.live.read(value.word(), size))
        else {
            return;
        };
        if wanted && block.len() <= MAX_POINTEE {
            self.push_pointee(value, block);
        }
        if succeeded && value.points_at_struct() {
            self.report_unknowns(value, block);
        }
        if wanted && matches!(element.role, Role::Descriptor) {
            self.identify_file(word(block));
        }
        if self.has_references(value) {
            for element in value.pointees(block).filter(|_| succeeded) {
                element.for_each_reference(&mut |inner| match inner.role() {
                    Role::Text if wanted => _ = self.text(inner.word()),
                    Role::Points { direction: Direction::In, .. } if wanted => _ = self.read_reference(inner),
                    _ => self.output(inner, succeeded),
                });
            }
        }
    }

    /// HIP has taken these values, so they mean something, and may lead to memory that we have not stored.
    fn report_unknowns(&mut self, pointer: Value, block: &[u8]) {
        let name = &self.hook.function.name;
        let report = &mut |what| self.outbox.gap(format!("{name} was given {what}, which this hiptape cannot follow"));
        pointer.for_each_unknown(report);
        pointer.pointees(block).for_each(|element| element.for_each_unknown(report));
    }

    fn informed(&self) -> Informed<'_> {
        Informed { live: self.live, found: &self.found.described }
    }

    fn has_references(&self, pointer: Value) -> bool {
        matches!(pointer.ty, Type::Pointer { to, .. } if !pointer.model.is_plain(to))
    }

    fn push_pointee(&mut self, pointer: Value, block: &[u8]) {
        if let (Role::Points { element, .. }, Type::Pointer { to, .. }) = (pointer.role(), pointer.ty)
            && matches!(element.role, Role::Token)
            && self.hook.function.library.is_networked()
        {
            let mut ids = block.to_vec();
            ids.chunks_exact_mut(pointer.model.size_of(to)).for_each(secret::conceal);
            return self.outbox.blocks.push(pointer.word(), Content::Pointee(&ids));
        }
        let is_text = matches!(pointer.ty, Type::Pointer { to, .. } if **to == Type::Char);
        // What follows a string's end is none of our business.
        let end = block.iter().position(|&byte| is_text && byte == 0).unwrap_or(block.len());
        self.outbox.blocks.push(pointer.word(), Content::Pointee(&block[..end]));
    }

    pub fn text(&mut self, address: u64) -> Option<&'a [u8]> {
        self.live.text(address).inspect(|text| self.outbox.blocks.push(address, Content::Pointee(text)))
    }

    fn read_reference(&mut self, value: Value) -> Option<()> {
        let (address, live) = (Some(value.word()).filter(|&address| address != 0)?, self.live);
        match value.role() {
            Role::Text | Role::OutputPath => _ = self.text(address),
            Role::Points { direction, element, .. } if direction.is_read() => {
                if matches!(element.role, Role::Texture) {
                    self.registered_symbol(address);
                }
                let block =
                    live.read(address, value.pointee_size(&self.informed()).filter(|&size| size <= MAX_POINTEE)?)?;
                self.push_pointee(value, block);
                if self.has_references(value) {
                    value.pointees(block).for_each(|element| self.input(element));
                }
            }
            Role::Scalar(scalar) if scalar.is_read => {
                let informed = Informed { live, found: &self.found.described };
                self.outbox.blocks.push(address, Content::Pointee(scalar_on_host(value, &informed)?));
            }
            Role::Descriptor => _ = self.identify_file(address),
            Role::Kernel | Role::Variable => self.registered_symbol(address),
            Role::SymbolName { module } => {
                let name = String::from_utf8_lossy(self.text(address)?);
                let symbol = shared().symbols.find_in_module(module.eval(value.scope, live)?, &name, self.outbox)?;
                self.name_symbol(address, symbol);
            }
            Role::Code => self.name_code(address, symbols::image_at(address, live)),
            Role::LinkInput { size } => {
                self.name_code(address, live.read(address, size.eval(value.scope, live)? as usize))
            }
            Role::CodeFile => {
                let path = std::path::Path::new(OsStr::from_bytes(self.text(address)?));
                // Reading a pipe would take the bytes away from HIP.
                self.name_code(address, path.is_file().then(|| std::fs::read(path).ok()).flatten().as_deref());
            }
            Role::KernelParams { kernel } => {
                let symbol = self.kernel(kernel, value)?;
                let Some(layout) = symbol.kernel_args() else {
                    symbol.report_lost_arguments(self.outbox);
                    return None;
                };
                self.buffer.clear();
                self.buffer.resize(size_of_args(layout), 0);
                gather_kernel_args(address, layout, live, self.buffer)?;
                self.outbox.blocks.push(address, Content::KernelArgs(self.buffer));
            }
            Role::KernelExtra { kernel } => {
                let bytes = extra_kernel_args(address, self.kernel(kernel, value).as_deref(), live)?;
                self.outbox.blocks.push(address, Content::KernelArgs(bytes));
            }
            Role::KernelBytes { size } => {
                let len = size.eval(value.scope, live).filter(|&len| len <= MAX_POINTEE as u64)?;
                self.outbox.blocks.push(address, Content::KernelArgs(live.read(address, len as usize)?));
            }
            Role::Plain if matches!(value.ty, Type::Handle(ty) if value.model[*ty] == "hipLibrary_t") => {
                load_library(address, self.hook.copy, self.outbox);
            }
            _ => {}
        }
        Some(())
    }

    fn identify_file(&mut self, given: u64) -> Option<()> {
        // HIP before 7.1 is given the descriptor's address.
        let descriptor = i32::try_from(given).ok().or_else(|| Some(word(self.live.read(given, 4)?) as i32))?;
        // SAFETY: zeros are a valid `stat`, and asking about any descriptor changes nothing.
        let file = unsafe {
            let mut file = std::mem::zeroed();
            (libc::fstat(descriptor, &mut file) == 0).then_some(file)?
        };
        self.outbox.blocks.push(given, Content::Pointee(&from_words(&[file.st_dev, file.st_ino])));
        Some(())
    }

    fn kernel(&mut self, kernel: &Expr, sibling: Value) -> Option<Arc<Symbol>> {
        find_loading(kernel.eval(sibling.scope, self.live)?, self.hook.copy, self.live, self.outbox)
    }

    fn registered_symbol(&mut self, address: u64) {
        let symbol = find_loading(address, self.hook.copy, self.live, self.outbox);
        symbol.into_iter().for_each(|symbol| self.name_symbol(address, symbol));
    }

    fn name_symbol(&mut self, address: u64, symbol: Arc<Symbol>) {
        self.outbox.blocks.push(address, Content::Symbol(symbol.id));
        if let SymbolKind::Variable { size } = symbol.kind {
            self.outbox.blocks.push(address, Content::FoundSize(size));
            self.found.size = Some(size);
        }
        self.found.symbol = Some(symbol);
    }

    fn name_code(&mut self, address: u64, image: Option<&[u8]>) {
        self.found.is_code_lost = image.is_none();
        let Some(image) = image else { return };
        let code = Image::new(image).store_module(self.outbox);
        self.outbox.blocks.push(address, Content::Code(code.id));
        self.found.code = Some(code);
    }
}

/// Lays out the arguments that the pointers at `address` lead to, as the kernel takes them.
#[inline(always)]
pub fn gather_kernel_args(address: u64, layout: &[KernelArg], live: &Live, out: &mut [u8]) -> Option<()> {
    for (arg, pointer) in layout.iter().zip(live.read(address, 8 * layout.len())?.as_chunks().0) {
        copy_short(&mut out[arg.range()], live.read(u64::from_le_bytes(*pointer), arg.size as usize)?);
    }
    Some(())
}

/// The buffer of arguments that the `HIP_LAUNCH_PARAM_*` list at `address` names.
pub fn extra_kernel_args<'a>(address: u64, kernel: Option<&Symbol>, live: &'a Live) -> Option<&'a [u8]> {
    let entry = |key| {
        (0..2).map(|pair| address + 16 * pair).find(|&at| live.word(at) == Some(key)).and_then(|at| live.word(at + 8))
    };
    // HIP reads what the kernel takes, whatever size is stated.
    let stated = || Some(live.word(entry(LAUNCH_PARAM_BUFFER_SIZE)?)? as usize);
    let len =
        kernel.and_then(Symbol::kernel_args).map(size_of_args).or_else(stated).filter(|&len| len <= MAX_POINTEE)?;
    live.read(entry(LAUNCH_PARAM_BUFFER_POINTER)?, len)
}
