//! The calls that a checkpoint makes up, to put memory back as it was.

use anyhow::Result;
use hiptape_formats::api::{Function, Model};
use hiptape_formats::bytes::from_words;
use hiptape_formats::checkpoint::Place;
use hiptape_formats::ids::{BlobId, SymbolId};
use hiptape_formats::rewrite::Draft;
use hiptape_formats::trace::{BLOB_SIZE, Content, Data, Facts, Storage};

/// Made-up calls point here, far from where Linux puts anything.
pub const OUTPUT: u64 = 0x1000_0000_0000;
const NAME: u64 = OUTPUT + (1 << 12);
pub const STAGING: u64 = OUTPUT + (1 << 32);
const SHADOWS: u64 = OUTPUT + (2 << 32);
/// For variables whose recorded addresses are not known.
pub const VARIABLES: u64 = OUTPUT + (3 << 32);

/// One call uploads no more, since a replay needs as much of the host's memory.
pub const MAX_COPY: u64 = 64 << 20;
const HOST_TO_DEVICE: u64 = 1;

#[derive(Clone, Debug, PartialEq)]
enum Bytes {
    /// The encoded ids.
    Blobs(Vec<u8>),
    Repeated(u8),
}

#[derive(Clone, Debug)]
pub(super) struct Piece {
    pub place: Place,
    offset: u64,
    len: u64,
    bytes: Bytes,
}

/// What a process's memory holds at a checkpoint. The bytes are in the trace's blobs already.
#[derive(Default)]
pub struct Contents(pub(super) Vec<Piece>);

impl Contents {
    /// Takes up to one blob's bytes, and gives them to `store` unless they are all the same.
    pub fn add<E>(
        &mut self,
        place: Place,
        offset: u64,
        bytes: &[u8],
        mut store: impl FnMut(&[u8]) -> Result<BlobId, E>,
    ) -> Result<(), E> {
        let len = bytes.len() as u64;
        match bytes {
            [first, rest @ ..] if *rest == bytes[..rest.len()] => {
                self.add_repeated((place, offset), (*first, len), store)
            }
            _ => store(bytes).map(|blob| self.add_blob(place, offset, len, blob)),
        }
    }

    pub fn add_blob(&mut self, place: Place, offset: u64, len: u64, blob: BlobId) {
        match self.0.last_mut().filter(|last| last.goes_on(place, offset) && !matches!(place, Place::Array { .. })) {
            Some(Piece { len: so_far @ ..MAX_COPY, bytes: Bytes::Blobs(ids), .. })
                if *so_far % BLOB_SIZE as u64 == 0 =>
            {
                ids.extend(blob.0.to_le_bytes());
                *so_far += len;
            }
            _ => self.0.push(Piece { place, offset, len, bytes: Bytes::Blobs(from_words(&[blob.0])) }),
        }
    }

    /// For bytes that are all the same. Where no fill can write them, `store` is given each blob.
    pub fn add_repeated<E>(
        &mut self,
        (place, offset): (Place, u64),
        (byte, len): (u8, u64),
        mut store: impl FnMut(&[u8]) -> Result<BlobId, E>,
    ) -> Result<(), E> {
        if matches!(place, Place::Watched { .. } | Place::Array { .. }) {
            let bytes = vec![byte; len.min(BLOB_SIZE as u64) as usize];
            for start in (0..len).step_by(BLOB_SIZE) {
                let part = (len - start).min(BLOB_SIZE as u64);
                self.add_blob(place, offset + start, part, store(&bytes[..part as usize])?);
            }
            return Ok(());
        }
        match self.0.last_mut().filter(|last| last.goes_on(place, offset) && last.bytes == Bytes::Repeated(byte)) {
            Some(last) => last.len += len,
            None => self.0.push(Piece { place, offset, len, bytes: Bytes::Repeated(byte) }),
        }
        Ok(())
    }
}

impl Piece {
    fn goes_on(&self, place: Place, offset: u64) -> bool {
        self.place == place && self.end() == offset
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn end(&self) -> u64 {
        self.offset + self.len
    }

    pub fn call(&self, model: &Model, facts: &Facts) -> Result<Draft> {
        let Self { place, offset, len, .. } = *self;
        let (ids, byte) = match &self.bytes {
            Bytes::Blobs(ids) => (ids.as_slice(), None),
            Bytes::Repeated(byte) => (&[][..], Some(*byte)),
        };
        let data = Data { len, storage: Storage::Blobs(ids) };
        Ok(match (place, byte) {
            (Place::Device { address, .. } | Place::Variable { address, .. }, Some(byte)) => {
                Draft::made_up(model, "hipMemsetD8", &[address + offset, byte.into(), len])?
            }
            (Place::Device { address, .. } | Place::Variable { address, .. }, None) => {
                upload(model, address + offset, data)?
            }
            (Place::Watched { address, size }, _) => {
                let mut call = wait(model)?;
                if offset == 0 {
                    // A replay makes the memory of managed variables when it meets a symbol of their code.
                    let has_it = |code: &_| {
                        facts.codes.get(code).is_some_and(|it| it.managed.iter().any(|it| it.address == address))
                    };
                    let symbol = facts.symbols.iter().find(|(_, symbol)| has_it(&symbol.code));
                    symbol.into_iter().for_each(|(id, _)| call.inputs.push(address, Content::Symbol(*id)));
                    call.inputs.push(address, Content::Watched(size));
                }
                call.with_input(address + offset, Content::Upload(data))
            }
            (Place::Array { array, .. }, _) => {
                let copy = from_words(&array_copy(place, (array, offset), (STAGING, len), Way::ToArray));
                let call = Draft::made_up(model, "hipMemcpy3D", &[OUTPUT])?;
                call.with_input(OUTPUT, Content::Pointee(&copy)).with_input(STAGING, Content::Upload(data))
            }
        })
    }
}

/// The values are those of `hipMemcpyKind`.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    ToArray = 1,
    FromArray = 2,
}

/// A `hipMemcpy3DParms` for one piece of an array, which has this handle, and the host's memory of this length.
pub fn array_copy(place: Place, (array, offset): (u64, u64), (host, len): (u64, u64), way: Way) -> Vec<u64> {
    let Place::Array { element_size, width, height, .. } = place else { return Vec::new() };
    let [element_size, height, pitch] = [element_size, height, width * element_size].map(|size| size.max(1));
    let (row, run, rows) = (offset / pitch, len.min(pitch), (len / pitch).max(1));
    // Each side is an array, a position and a pitched pointer.
    let on_host = [0, 0, 0, 0, host, run, run, rows];
    let in_array = [array, offset % pitch / element_size, row % height, row / height, 0, 0, 0, 0];
    let sides = if way == Way::ToArray { [on_host, in_array] } else { [in_array, on_host] };
    [sides.as_flattened(), &[run / element_size, rows, 1, way as u64]].concat()
}

pub fn upload(model: &Model, address: u64, data: Data) -> Result<Draft> {
    let call = Draft::made_up(model, "hipMemcpy", &[address, STAGING, data.len, HOST_TO_DEVICE])?;
    Ok(call.with_input(STAGING, Content::Upload(data)))
}

pub(super) fn wait(model: &Model) -> Result<Draft> {
    Draft::made_up(model, "hipDeviceSynchronize", &[])
}

/// Where a variable's code came from.
#[derive(Clone, Copy)]
pub enum Home {
    Registered,
    Module(u64),
    Library(u64),
}

impl Home {
    pub fn loaded_by(function: &Function, handle: u64) -> Self {
        if function.param("library").is_some() { Self::Library(handle) } else { Self::Module(handle) }
    }
}

/// Asks for the address of a variable.
pub fn locate(model: &Model, (symbol, name): (SymbolId, &str), home: Home, address: u64, size: u64) -> Result<Draft> {
    let by_name = |function, module| {
        let call = Draft::made_up(model, function, &[OUTPUT, 0, module, NAME])?;
        anyhow::Ok(call.with_input(NAME, Content::Pointee(name.as_bytes())).with_input(NAME, Content::Symbol(symbol)))
    };
    let shadow = SHADOWS + u64::from(symbol.0);
    let call = match home {
        Home::Module(module) => by_name("hipModuleGetGlobal", module)?,
        Home::Library(library) => by_name("hipLibraryGetGlobal", library)?,
        Home::Registered => {
            Draft::made_up(model, "hipGetSymbolAddress", &[OUTPUT, shadow])?.with_input(shadow, Content::Symbol(symbol))
        }
    };
    Ok(call.with_output(OUTPUT, Content::Pointee(&address.to_le_bytes())).with_output(0, Content::FoundSize(size)))
}
