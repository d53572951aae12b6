//! Builds a call's arguments for this process, as their meanings direct. No pointer of the trace's gets through as it is.

use super::code::CodeStore;
use super::handles::{Handles, Live};
use super::host_functions;
use super::memory::twin::TWIN_EXTENT;
use super::sharing::Sharing;
use crate::worker::memory::addresses::{Addresses, Bound};
use anyhow::{Context, Result, bail};
use hiptape_formats::api::{Direction, Expr, Field, Function, Memory, Model, Role, Scalar, Type, Value};
use hiptape_formats::bytes::put_word;
use hiptape_formats::trace::{BlobReader, Call, Facts, SymbolKind};

const MAX_BUFFER: usize = 64 << 20;
/// Some outputs have a size that depends on another argument, and the model gives only their least.
pub const SLACK_WORDS: usize = 32;
/// Nothing is mapped below this, so an option's value there is a number.
const MAX_OPTION_NUMBER: u64 = 1 << 16;
/// What a result holds before its call, so that one which is not written does not pass for a zero.
const RESULT_FILL: u8 = 0xff;
const OVERREAD_WORDS: usize = 512;
pub const LAUNCH_PARAMS: [u64; 3] = [1, 2, 3];

/// Arguments, and the memory that they point at.
#[derive(Default)]
pub struct Arguments {
    pub bytes: Vec<u8>,
    buffers: Vec<Vec<u64>>,
    pub bounds: Vec<Bound>,
    /// HIP goes on reading the buffers, so they are never freed.
    is_lent: bool,
}

impl Drop for Arguments {
    fn drop(&mut self) {
        if self.is_lent {
            std::mem::forget(std::mem::take(&mut self.buffers));
        }
    }
}

impl Memory for Arguments {
    fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
        let buffer = self.buffers.iter().find(|buffer| buffer.as_ptr_range().contains(&(address as *const u64)))?;
        // SAFETY: these are the words' own bytes.
        let bytes = unsafe { std::slice::from_raw_parts(buffer.as_ptr().cast::<u8>(), size_of_val(&buffer[..])) };
        bytes[address as usize - bytes.as_ptr().addr()..].get(..len)
    }
}

impl Arguments {
    /// A copy that lives as long as the arguments, with zeros behind it.
    pub fn keep(&mut self, bytes: &[u8]) -> u64 {
        let mut words = vec![0u64; bytes.len() / 8 + SLACK_WORDS];
        // SAFETY: the words are more than the bytes.
        unsafe { words.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        let address = words.as_mut_ptr() as u64;
        self.buffers.push(words);
        address
    }

    /// Changes the word at an address among the arguments, or in the memory that they point at.
    pub fn put_word_at(&mut self, address: u64, word: u64) {
        if self.bytes.as_ptr_range().contains(&(address as *const u8)) {
            let offset = address as usize - self.bytes.as_ptr().addr();
            put_word(&mut self.bytes, offset, word);
        }
        let is_there = |slot: &&mut u64| std::ptr::from_ref(*slot) as u64 == address;
        self.buffers.iter_mut().flatten().find(is_there).into_iter().for_each(|slot| *slot = word);
    }
}

/// The objects that a call is given in certain roles.
pub fn given(function: &Function, arguments: &Arguments, is_wanted: fn(&Role) -> bool) -> Vec<Live> {
    let mut found = Vec::new();
    Model::builtin().for_each_reference(function, &arguments.bytes, arguments, &mut |value, direction| {
        if let (&Type::Handle(ty), true) = (value.ty, direction.is_read() && is_wanted(value.role())) {
            found.push((ty, value.word()));
        }
    });
    found
}

/// What becomes of a call's sizes.
#[derive(Clone, Copy)]
pub enum Extents {
    AsRecorded,
    /// The call makes a twin.
    Cut,
    /// They count from this recorded address, which a twin stands for.
    InTwin(u64),
}

pub struct Builder<'a> {
    pub call: Call<'a>,
    pub succeeded: bool,
    pub is_library: bool,
    pub extents: Extents,
    /// The call failed and moves no data. Mapped memory may pass where the program's did not, so it gets twins.
    pub only_asks: bool,
    /// A stream that no replayed call made becomes the null stream.
    pub forgives_streams: bool,
    /// This machine's HIP takes a pointer to a descriptor where the recorded one did.
    pub has_recorded_release: bool,
    /// The call overran these allocations, and must fail for it here too, though mapped memory has no bounds.
    pub overrun: &'a [u64],
    /// The address that a reservation got.
    pub hint: u64,
    pub facts: &'a Facts,
    pub addresses: &'a Addresses,
    pub handles: &'a Handles,
    pub code: &'a mut CodeStore,
    pub blobs: &'a mut BlobReader<'static>,
    pub sharing: &'a Sharing,
    pub arguments: Arguments,
}

impl Builder<'_> {
    pub fn build(mut self, function: &Function) -> Result<Arguments> {
        let (args, model) = (self.call.args, Model::builtin());
        let mut bytes = args.to_vec();
        // In reverse, so that a host function's id is not overwritten by its data, which follows it.
        for (param, value) in model.arguments(function, args).collect::<Vec<_>>().into_iter().rev() {
            self.bind(value, &mut bytes, Direction::In).with_context(|| param.name.clone())?;
        }
        (self.arguments.bytes, self.arguments.is_lent) = (bytes, function.traits.lends_arguments);
        Ok(self.arguments)
    }

    /// Rewrites `value` in `block`, which starts as a copy of the recorded block that holds it.
    fn bind(&mut self, value: Value, block: &mut [u8], direction: Direction) -> Result<()> {
        match (value.ty, value.role()) {
            (_, Role::Token) if direction.is_read() => {
                let live = self.sharing.import_token(value.bytes).map(Ok).unwrap_or_else(|| {
                    self.or_if_failed(vec![0; value.bytes.len()], "the process that exported it was not recorded")
                })?;
                block[value.offset..][..live.len()].copy_from_slice(&live);
            }
            (Type::Struct(_), Role::Extent) => value.members().for_each(|(_, member)| self.cut(member, block)),
            (_, Role::Extent) => self.cut(value, block),
            (ty, _) if value.model.is_plain(ty) => {}
            (Type::Struct(_), _) => {
                let members: Vec<_> = value.members().collect();
                clear_unused_references(value, &members, block);
                members.into_iter().rev().try_for_each(|(_, member)| self.bind(member, block, direction))?;
            }
            (Type::Array { .. }, _) => value.elements().try_for_each(|element| self.bind(element, block, direction))?,
            (_, Role::Hint) => put_word(block, value.offset, self.hint),
            _ if direction == Direction::Out || value.word() == 0 => put_word(block, value.offset, 0),
            (_, &Role::HostFunction { data, with_status }) => {
                put_word(block, value.offset, host_functions::stub(with_status));
                put_word(block, value.sibling_offset(data), self.call.inputs.host_function(value.word()).unwrap_or(0));
            }
            _ => put_word(block, value.offset, self.reference(value, direction)?),
        }
        Ok(())
    }

    fn cut(&self, value: Value, block: &mut [u8]) {
        let extent = match self.extents {
            Extents::InTwin(from) if let Some((twin, whole)) = self.addresses.twin(from) => {
                twin.count(whole, from, value.word())
            }
            Extents::Cut => value.word().min(TWIN_EXTENT),
            _ => return,
        };
        block[value.offset..][..value.bytes.len()].copy_from_slice(&extent.to_le_bytes()[..value.bytes.len()]);
    }

    /// A call that failed may have done so for this very argument, and gets one that is as bad.
    fn or_if_failed<T>(&self, bad: T, why: &str) -> Result<T> {
        if self.succeeded { bail!("{why}") } else { Ok(bad) }
    }

    fn keep_words(&mut self, words: impl IntoIterator<Item = u64>) -> u64 {
        self.arguments.keep(&words.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>())
    }

    fn zeros(&mut self) -> u64 {
        self.arguments.keep(&[0; 4096])
    }

    fn reference(&mut self, value: Value, direction: Direction) -> Result<u64> {
        let (recorded, inputs, guard) = (value.word(), self.call.inputs, self.addresses.guard);
        let unrecorded = "what it points at could not be recorded";
        match (value.role(), value.ty) {
            (Role::Ignored, _) => Ok(0),
            (Role::Kernel | Role::Variable, _) => self.symbol(recorded, matches!(value.ty, Type::Handle(_))),
            (_, &Type::Handle(ty)) => match self.handles.get(ty, recorded) {
                Some(live) => Ok(live),
                None if direction == Direction::InOut || self.forgives_streams => Ok(0),
                None => self
                    .or_if_failed((), "the handle is destroyed, or no replayed call created it")
                    .map(|()| self.zeros()),
            },
            (Role::Address, _) => Ok(self.address(recorded)),
            (Role::Allocation, _) => Ok(self.allocation(recorded)),
            (Role::Descriptor, _) => self.descriptor(recorded),
            (Role::Scalar(scalar), _) => self.scalar(value, scalar),
            (Role::Text | Role::SymbolName { .. }, _) => match inputs.pointee(recorded) {
                // The linker writes each input to a file of the name that it is given.
                Some(text) if matches!(value.role(), Role::Text) => Ok(self
                    .arguments
                    .keep(&text.iter().map(|&byte| if byte == b'/' { b'_' } else { byte }).collect::<Vec<_>>())),
                Some(text) => Ok(self.arguments.keep(text)),
                None => self.or_if_failed(guard, unrecorded),
            },
            (Role::OutputPath, _) => Ok(self.arguments.keep(if self.succeeded { b"/dev/null" } else { b"/" })),
            (Role::Destructor, _) => Ok(host_functions::do_nothing as *const () as u64),
            (Role::OptionValue, _) if recorded < MAX_OPTION_NUMBER => Ok(recorded),
            (Role::OptionValue, _) => {
                // It serves as a log of any size that gets through, and as a list of empty strings.
                let empty = self.zeros();
                Ok(self.keep_words((0..MAX_OPTION_NUMBER / 8).map(|_| empty)))
            }
            (Role::Code | Role::LinkInput { .. }, _) => match inputs.code(recorded) {
                Some(code) => self.code.image(code, self.blobs),
                None => {
                    self.or_if_failed((), "its code is in a form that could not be recorded").map(|()| self.zeros())
                }
            },
            (Role::CodeFile, _) => {
                let path = inputs.code(recorded).map(|code| self.code.path(code, self.blobs));
                let path = path.unwrap_or_else(|| {
                    self.or_if_failed("/proc/self/no-such-file".into(), "the file could not be recorded")
                })?;
                Ok(self.arguments.keep(path.as_bytes()))
            }
            (Role::KernelParams { .. } | Role::KernelExtra { .. } | Role::KernelBytes { .. }, _) => {
                self.kernel_arguments(value)
            }
            (&Role::Points { direction, .. }, _) => self.pointee(value, direction),
            _ => bail!("it is not described"),
        }
    }

    /// Numbers that lay on the host get a place of their own. A result in memory that the GPU can reach stays there.
    fn scalar(&mut self, value: Value, scalar: &Scalar) -> Result<u64> {
        let (recorded, inputs) = (value.word(), self.call.inputs);
        let size = value.scalar_size(&inputs).filter(|size| *size <= MAX_BUFFER);
        let is_reachable = scalar.pointer_mode.is_some() && self.addresses.find(recorded).is_some();
        match (inputs.pointee(recorded), size) {
            (Some(bytes), Some(size)) if bytes.len() >= size => Ok(self.arguments.keep(bytes)),
            (None, _) if is_reachable => Ok(self.address(recorded)),
            (None, Some(size)) if !scalar.is_read => Ok(self.arguments.keep(&vec![RESULT_FILL; size])),
            _ => self.or_if_failed(self.addresses.guard, "what it points at could not be recorded"),
        }
    }

    fn address(&mut self, recorded: u64) -> u64 {
        let in_twin = |pointer, start| Bound { pointer, range: start..pointer, kind: None, is_checked_by_hip: true };
        let bound = match self.addresses.twin(recorded) {
            Some((twin, whole)) if self.overrun.contains(&recorded) => {
                in_twin(twin.as_near_the_end(whole, recorded), twin.live.start)
            }
            Some((twin, whole)) if self.only_asks => in_twin(twin.address(whole, recorded), twin.live.start),
            _ if self.is_library => self.addresses.for_library(recorded),
            _ => self.addresses.bound(recorded).unwrap_or_else(|| self.addresses.guard_bound(recorded)),
        };
        let pointer = bound.pointer;
        self.arguments.bounds.push(bound);
        pointer
    }

    /// HIP also knows an array by its handle here.
    fn allocation(&self, recorded: u64) -> u64 {
        (self.addresses.twin(recorded).map(|(twin, whole)| twin.address(whole, recorded)))
            .or_else(|| self.handles.named("hipArray_t", recorded))
            .or_else(|| self.addresses.live(recorded))
            .unwrap_or_else(|| self.addresses.guard_bound(recorded).pointer)
    }

    fn descriptor(&mut self, recorded: u64) -> Result<u64> {
        let file = self.call.inputs.pointee(recorded).context("the trace does not say which file it stands for");
        let live = match file.and_then(|file| self.sharing.import_descriptor(file)) {
            Err(_) if !self.succeeded => i32::MAX,
            live => live?,
        };
        let is_pointer = i32::try_from(recorded).is_err() && self.has_recorded_release;
        Ok(if is_pointer { self.arguments.keep(&live.to_le_bytes()) } else { live as u64 })
    }

    fn symbol(&mut self, recorded: u64, is_handle: bool) -> Result<u64> {
        let handle = self.handles.function(recorded);
        let id = self.call.inputs.symbol(recorded);
        if let Some(replacement) = id.and_then(|id| self.code.replacement(id, handle.is_some())) {
            return replacement;
        }
        match (handle, id) {
            (Some(live), _) => Ok(live),
            (None, Some(id)) if !is_handle => self.code.shadow(id, self.blobs),
            (None, _) => self
                .or_if_failed((), "no recorded call registered or loaded it, or it is unloaded")
                .map(|()| self.zeros()),
        }
    }

    fn pointee(&mut self, pointer: Value, direction: Direction) -> Result<u64> {
        let blocks = if direction.is_read() { self.call.inputs } else { self.call.outputs() };
        let (size, recorded) = (pointer.capacity(&self.call.inputs), blocks.pointee(pointer.word()));
        if direction.is_read() && recorded.is_none() || size.is_some_and(|size| size > MAX_BUFFER) {
            return self.or_if_failed(self.addresses.guard, "what it points at could not be recorded");
        }
        // An output starts as it ended in the recording, so that what the call leaves alone compares equal.
        let mut recorded = recorded.unwrap_or_default().to_vec();
        recorded.resize(size.unwrap_or(recorded.len()), 0);
        let mut block = recorded.clone();
        pointer.pointees(&recorded).try_for_each(|element| self.bind(element, &mut block, direction))?;
        let Role::Points { element, .. } = pointer.role() else { bail!("it is not described") };
        match element.role {
            Role::Texture => {
                let symbol = self.call.inputs.symbol(pointer.word());
                let home = self.code.set_texture(pointer.word(), symbol, &block, self.blobs)?;
                Ok(home.unwrap_or_else(|| self.arguments.keep(&block)))
            }
            // hipMemRangeGetAttributes looks past the end of its array of pointers, and fails if it finds null there.
            Role::Points { count: Expr::SameIndex(_), .. } => {
                block.extend(self.addresses.guard.to_le_bytes().repeat(OVERREAD_WORDS));
                Ok(self.arguments.keep(&block))
            }
            _ => Ok(self.arguments.keep(&block)),
        }
    }

    fn kernel_arguments(&mut self, value: Value) -> Result<u64> {
        let Some(mut bytes) = self.call.inputs.kernel_args(value.word()).map(<[u8]>::to_vec) else {
            // HIP checks the kernel before it looks at these.
            return self
                .or_if_failed((), "the kernel's code has no metadata that describes its arguments")
                .map(|()| self.zeros());
        };
        self.addresses.translate(&mut bytes, 0, 1);
        let start = self.arguments.keep(&bytes);
        Ok(match value.role() {
            Role::KernelParams { kernel } => {
                let offsets = self.offsets(kernel, value, bytes.len()).context("the trace lacks its kernel")?;
                self.keep_words(offsets.into_iter().map(|offset| start + offset))
            }
            Role::KernelExtra { .. } => {
                let ([pointer_key, size_key, end], size) = (LAUNCH_PARAMS, self.keep_words([bytes.len() as u64]));
                self.keep_words([pointer_key, start, size_key, size, end])
            }
            Role::KernelBytes { size } if size.eval(value.scope, &()).is_none_or(|size| size > bytes.len() as u64) => {
                self.or_if_failed(self.addresses.guard, "it holds less than its size says")?
            }
            _ => start,
        })
    }

    fn offsets(&self, kernel: &Expr, sibling: Value, len: usize) -> Option<Vec<u64>> {
        let symbol =
            self.facts.symbols.get(&self.call.inputs.symbol(kernel.eval(sibling.scope, &self.call.inputs)?)?)?;
        let SymbolKind::Kernel { args: Some(args) } = &symbol.kind else { return None };
        args.iter().map(|arg| (arg.range().end <= len).then_some(arg.offset.into())).collect()
    }
}

/// Zeroes the pointers of a struct that its tag says are not in use, lest HIP read the tag otherwise than the model does.
fn clear_unused_references(value: Value, in_use: &[(&Field, Value)], block: &mut [u8]) {
    let Type::Struct(id) = *value.ty else { return };
    let is_used = |at: usize| in_use.iter().any(|(field, _)| (field.offset..field.offset + field.size).contains(&at));
    for field in
        value.model[id].fields.iter().filter(|field| field.meaning.when.is_some() && !value.model.is_plain(&field.ty))
    {
        (field.offset..field.offset + field.size)
            .filter(|&at| !is_used(at))
            .for_each(|at| block[value.offset + at] = 0);
    }
}
