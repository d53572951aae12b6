//! One image of GPU code: reading it, and sending it to the trace.

use super::arrivals::{self, Arrival};
use crate::live::Live;
use crate::outbox::Outbox;
use hiptape_formats::code::{Contents, add_object, image_size};
use hiptape_formats::ids::{BlobId, CodeId};
use hiptape_formats::trace::{self, CodeOrigin, Fact, ManagedVariable, SymbolKind};
use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

/// What the compiler wraps a bundle in: this magic, a version, and the bundle's address.
const WRAPPER_MAGIC: u32 = 0x4849_5046;

/// The image at `address`, or in the wrapper there.
pub fn image_at(address: u64, live: &Live) -> Option<&[u8]> {
    let is_wrapper = live.word(address)? as u32 == WRAPPER_MAGIC;
    let start = if is_wrapper { live.word(address + 8)? } else { address };
    live.range(&(start..start.checked_add(image_size(live, start)?)?))
}

pub struct Image<'a> {
    bytes: Cow<'a, [u8]>,
    contents: Contents,
}

impl<'a> Image<'a> {
    pub fn new(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        let bytes = bytes.into();
        Self { contents: Contents::parse(&bytes).unwrap_or_default(), bytes }
    }

    /// Empty unless the wrapper leads to an image that we know.
    pub(super) fn registered(wrapper: u64, live: &'a Live) -> Self {
        Self::new(image_at(wrapper, live).unwrap_or_default())
    }

    pub(super) fn is_compiled(&self) -> bool {
        self.contents.is_compiled
    }

    /// A replay then runs the very code that ran here, and on another GPU still has the SPIR-V.
    pub(super) fn with(self, loaded: &Arrival) -> Self {
        Self::new(add_object(&self.bytes, &loaded.bytes, loaded.contents.targets.first().map(String::as_str)))
    }

    /// Sends an image that the program is loading. [`Code::finish_loading`] follows.
    pub fn store_module(self, outbox: &mut Outbox) -> Arc<Code> {
        if self.is_compiled() {
            drop(arrivals::heard())
        } else {
            arrivals::listen()
        }
        self.store(CodeOrigin::Loaded, Vec::new(), outbox)
    }

    pub(super) fn store(self, origin: CodeOrigin, managed: Vec<ManagedVariable>, outbox: &mut Outbox) -> Arc<Code> {
        let mut code = Code { id: CodeId(outbox.session.new_id()), managed, contents: OnceLock::new(), source: None };
        self.send(&code, origin, outbox);
        match self.is_compiled() {
            true => code.contents = self.contents.into(),
            false => code.source = Some(self.bytes.into()),
        }
        code.into()
    }

    fn send(&self, code: &Code, origin: CodeOrigin, outbox: &mut Outbox) {
        let blobs = vec![BlobId::default(); if outbox.light { 0 } else { outbox.blobs(&self.bytes) }];
        let (size, targets, managed) = (self.bytes.len() as u64, self.contents.targets.clone(), code.managed.clone());
        outbox.fact(Fact::Code { id: code.id, code: trace::Code { size, targets, blobs, origin, managed } });
    }
}

/// Code that the trace has been told of.
pub struct Code {
    pub id: CodeId,
    pub managed: Vec<ManagedVariable>,
    contents: OnceLock<Contents>,
    /// The image, if it held no code object.
    source: Option<Vec<u8>>,
}

impl Code {
    /// `None` while we have seen no code object of it.
    pub(super) fn contents(&self) -> Option<&Contents> {
        self.contents.get()
    }

    pub(super) fn kernel(&self, name: &str) -> SymbolKind {
        SymbolKind::Kernel { args: self.contents().and_then(|contents| contents.kernels.get(name).cloned()) }
    }

    /// The call that was given the image has returned.
    pub fn finish_loading(&self, outbox: &mut Outbox) {
        self.complete(arrivals::heard(), outbox);
    }

    /// Sends a module's image again, now with the code object that HIP has made of it.
    pub(super) fn complete(&self, heard: Vec<Arc<Arrival>>, outbox: &mut Outbox) {
        if let Some((source, arrival)) = self.source.as_ref().zip(heard.first()) {
            self.contents.get_or_init(|| {
                let image = Image::new(source).with(arrival);
                image.send(self, CodeOrigin::Loaded, outbox);
                image.contents
            });
        }
    }
}
