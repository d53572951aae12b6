//! Blocks: what lay in host memory when a call began or ended, each at its address.

use crate::api::Memory;
use crate::bytes::{Cursor, Put, put_varint, words};
use crate::ids::{BlobId, CodeId, StackId, SymbolId};
use std::ops::Range;

/// Contents are cut into blobs of this size, and a shorter last one.
pub const BLOB_SIZE: usize = 256 << 10;
/// An encoded block that holds no buffer contents is at most this much longer than its bytes.
pub const MAX_BLOCK_OVERHEAD: usize = 19;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block<'a> {
    pub address: u64,
    pub content: Content<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content<'a> {
    /// What a pointer among the arguments, or in another such block, pointed at. A string has no NUL.
    Pointee(&'a [u8]),
    /// The kernel arguments that this pointer led to, at the offsets that the kernel's metadata gives.
    KernelArgs(&'a [u8]),
    /// The kernel or variable that this address, handle or name stands for.
    Symbol(SymbolId),
    /// The code that this pointer or path led to.
    Code(CodeId),
    /// The size of the variable or imported memory that the call found.
    FoundSize(u64),
    /// The id by which `hostFunction` calls name this host function.
    HostFunction(u64),
    /// Bytes that the CPU had put there, for the GPU to read. With a large BAR, that can be device memory.
    Upload(Data<'a>),
    /// Bytes that the GPU had written, as the program could first rely on them.
    ReadBack(Data<'a>),
    /// Kernels can reach this many bytes from now on. Their contents follow, and then every change to them.
    Watched(u64),
    /// Bytes that changed while GPU work was outstanding: either side may have written them.
    Changed(Data<'a>),
    /// GPU work that was given this watched memory may have made the changes that follow.
    Given,
    /// All GPU work that was given this watched memory has finished.
    Settled,
    /// Where the program made the call. Its address is 0.
    Stack(StackId),
    /// The XXH3-64 of the allocation that starts here, once the call's work had finished in a replay.
    Checksum(u64),
    /// What the descriptor with this handle held.
    Description(&'a [u8]),
    /// The id of the engine in the hipDNN configuration with this handle.
    Engine(u64),
    /// A few bytes of device memory, which the recorder read through a large BAR when the program's wait returned.
    Sample(&'a [u8]),
    /// In a checkpoint: the process had named as many objects of this kind as the address says, before this call.
    Count(&'a [u8]),
    /// This many bytes, in the change that follows, may have changed before earlier work that could use them.
    Late(u64),
    /// From now on, the trace may lack changes that the CPU has made to watched memory. Its address is 0.
    Unseen(Unseen),
    /// These many bytes have changed since a copy or a kernel that was handed them was queued, and no wait had shown
    /// that work to have finished. The range may take in some bytes around the changed ones.
    Rewritten(u64),
    /// The graph that the call launches copies from or to these many bytes, in a stack frame that has returned.
    GoneFrame(u64),
    /// Of a kind that a later release added. It is never written, so a copy of the trace lacks it.
    Unknown,
}

/// What began without a comparison of all the watched memory that work could use.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Unseen {
    /// The blocks before this one have caught up.
    #[default]
    Nothing,
    ByWait,
    ByLaunch,
}

/// The contents of a buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Data<'a> {
    pub len: u64,
    pub storage: Storage<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage<'a> {
    Inline(&'a [u8]),
    /// Eight bytes of id for each [`BLOB_SIZE`] of the contents.
    Blobs(&'a [u8]),
}

impl<'a> Data<'a> {
    pub fn inline(bytes: &'a [u8]) -> Self {
        Self { len: bytes.len() as u64, storage: Storage::Inline(bytes) }
    }

    pub fn blobs(&self) -> impl Iterator<Item = BlobId> + use<'a> {
        let ids = if let Storage::Blobs(ids) = self.storage { ids } else { &[] };
        words(ids).map(BlobId)
    }

    fn encode(&self, out: &mut impl Put) {
        let (tag, bytes) = match self.storage {
            Storage::Inline(bytes) => (1, bytes),
            Storage::Blobs(ids) => (2, ids),
        };
        put_varint(out, self.len);
        out.put(&[tag]);
        out.put(bytes);
    }

    fn decode(cursor: &mut Cursor<'a>, address: u64) -> Option<Self> {
        let len: u64 = cursor.varint().filter(|len| address.checked_add(*len).is_some())?;
        let storage = match cursor.int(1)? {
            1 => Storage::Inline(cursor.take(len as usize)?),
            2 => Storage::Blobs(cursor.take((len as usize).div_ceil(BLOB_SIZE) * 8)?),
            _ => return None,
        };
        Some(Self { len, storage })
    }
}

impl<'a> Content<'a> {
    /// Whether it tells what buffers held at the time, and nothing of the call itself.
    pub fn is_about_buffers(self) -> bool {
        self.data().is_some()
            || matches!(
                self,
                Self::Late(_)
                    | Self::Unseen(_)
                    | Self::Watched(_)
                    | Self::Given
                    | Self::Settled
                    | Self::Checksum(_)
                    | Self::Sample(_)
            )
    }

    /// The buffer contents that it holds, if it is of such a kind.
    #[inline]
    pub fn data(mut self) -> Option<Data<'a>> {
        self.data_mut().copied()
    }

    #[inline]
    pub fn data_mut(&mut self) -> Option<&mut Data<'a>> {
        match self {
            Self::Upload(data) | Self::ReadBack(data) | Self::Changed(data) => Some(data),
            _ => None,
        }
    }
}

impl<'a> Block<'a> {
    /// The addresses that its buffer contents cover.
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.content.data().map_or(0, |data| data.len)
    }

    #[inline(always)]
    pub fn encode(self, out: &mut impl Put) {
        let (kind, number, bytes) = match self.content {
            Content::Pointee(bytes) => (0, Some(bytes.len() as u64), bytes),
            Content::KernelArgs(bytes) => (1, Some(bytes.len() as u64), bytes),
            Content::Symbol(id) => (2, Some(id.0.into()), [].as_slice()),
            Content::Code(id) => (3, Some(id.0.into()), [].as_slice()),
            Content::FoundSize(size) => (4, Some(size), [].as_slice()),
            Content::HostFunction(id) => (5, Some(id), [].as_slice()),
            Content::Upload(_) => (6, None, [].as_slice()),
            Content::ReadBack(_) => (7, None, [].as_slice()),
            Content::Watched(len) => (8, Some(len), [].as_slice()),
            Content::Changed(_) => (9, None, [].as_slice()),
            Content::Settled => (10, None, [].as_slice()),
            Content::Given => (11, None, [].as_slice()),
            Content::Stack(id) => (12, Some(id.0.into()), [].as_slice()),
            Content::Checksum(hash) => (13, Some(hash), [].as_slice()),
            Content::Description(bytes) => (14, Some(bytes.len() as u64), bytes),
            Content::Engine(id) => (15, Some(id), [].as_slice()),
            Content::Sample(bytes) => (16, Some(bytes.len() as u64), bytes),
            Content::Count(kind) => (21, Some(kind.len() as u64), kind),
            Content::Late(len) => (17, Some(len), [].as_slice()),
            Content::Unseen(unseen) => (18, Some(unseen as u64), [].as_slice()),
            Content::Rewritten(len) => (19, Some(len), [].as_slice()),
            Content::GoneFrame(len) => (20, Some(len), [].as_slice()),
            Content::Unknown => return,
        };
        let [a, b, c, d, e, f, g, h] = self.address.to_le_bytes();
        match number {
            // A hook writes several for each launch, and each `put` checks for room.
            Some(small @ ..0x80) => out.put(&[kind, a, b, c, d, e, f, g, h, small as u8]),
            _ => {
                out.put(&[kind, a, b, c, d, e, f, g, h]);
                number.into_iter().for_each(|number| put_varint(out, number));
            }
        }
        out.put(bytes);
        if let Some(data) = self.content.data() {
            data.encode(out);
        }
    }

    #[inline(always)]
    fn decode(cursor: &mut Cursor<'a>) -> Option<Self> {
        let (kind, address) = (cursor.int(1)?, cursor.int(8)?);
        let content = match kind {
            0 => Content::Pointee(cursor.counted()?),
            1 => Content::KernelArgs(cursor.counted()?),
            2 => Content::Symbol(SymbolId(cursor.varint()?)),
            3 => Content::Code(CodeId(cursor.varint()?)),
            4 => Content::FoundSize(cursor.varint()?),
            5 => Content::HostFunction(cursor.varint()?),
            6 => Content::Upload(Data::decode(cursor, address)?),
            7 => Content::ReadBack(Data::decode(cursor, address)?),
            8 => Content::Watched(cursor.varint().filter(|len| address.checked_add(*len).is_some())?),
            9 => Content::Changed(Data::decode(cursor, address)?),
            10 => Content::Settled,
            11 => Content::Given,
            12 => Content::Stack(StackId(cursor.varint()?)),
            13 => Content::Checksum(cursor.varint()?),
            14 => Content::Description(cursor.counted()?),
            15 => Content::Engine(cursor.varint()?),
            16 => Content::Sample(cursor.counted().filter(|bytes| address.checked_add(bytes.len() as u64).is_some())?),
            21 => Content::Count(cursor.counted()?),
            17 => Content::Late(cursor.varint().filter(|len| address.checked_add(*len).is_some())?),
            18 => Content::Unseen(*[Unseen::Nothing, Unseen::ByWait, Unseen::ByLaunch].get(cursor.int(1)? as usize)?),
            19 => Content::Rewritten(cursor.varint().filter(|len| address.checked_add(*len).is_some())?),
            20 => Content::GoneFrame(cursor.varint().filter(|len| address.checked_add(*len).is_some())?),
            _ => cursor.counted().map(|_| Content::Unknown)?,
        };
        Some(Self { address, content })
    }
}

/// Encoded blocks, one after another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Blocks<'a>(pub &'a [u8]);

impl<'a> Blocks<'a> {
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Block<'a>> {
        let mut cursor = Cursor(self.0);
        std::iter::from_fn(
            #[inline(always)]
            move || Block::decode(&mut cursor),
        )
    }

    #[inline]
    pub(super) fn are_whole(self, may_be_unknown: bool) -> bool {
        let mut cursor = Cursor(self.0);
        while !cursor.0.is_empty() {
            if Block::decode(&mut cursor)
                .is_none_or(|block| matches!(block.content, Content::Unknown) && !may_be_unknown)
            {
                return false;
            }
        }
        true
    }

    /// Nearly every call is searched so. Unlike with an iterator, only the kind that is picked gets decoded.
    #[inline(always)]
    fn first<T>(self, pick: impl Fn(Block<'a>) -> Option<T>) -> Option<T> {
        let mut cursor = Cursor(self.0);
        loop {
            if let Some(found) = pick(Block::decode(&mut cursor)?) {
                return Some(found);
            }
        }
    }

    fn at(self, address: u64) -> impl Iterator<Item = Content<'a>> {
        self.iter().filter(move |block| block.address == address).map(|block| block.content)
    }

    /// The longest block of argument memory that starts here.
    pub fn pointee(self, address: u64) -> Option<&'a [u8]> {
        let pointees = self
            .at(address)
            .filter_map(|content| if let Content::Pointee(bytes) = content { Some(bytes) } else { None });
        pointees.max_by_key(|bytes| bytes.len())
    }

    pub fn kernel_args(self, address: u64) -> Option<&'a [u8]> {
        self.at(address).find_map(|content| if let Content::KernelArgs(bytes) = content { Some(bytes) } else { None })
    }

    #[inline]
    pub fn symbol(self, address: u64) -> Option<SymbolId> {
        self.first(|block| match block.content {
            Content::Symbol(id) if block.address == address => Some(id),
            _ => None,
        })
    }

    /// The first kernel or variable that the call names.
    #[inline]
    pub fn any_symbol(self) -> Option<SymbolId> {
        self.first(|block| if let Content::Symbol(id) = block.content { Some(id) } else { None })
    }

    pub fn code(self, address: u64) -> Option<CodeId> {
        self.at(address).find_map(|content| if let Content::Code(id) = content { Some(id) } else { None })
    }

    #[inline]
    pub fn stack(self) -> Option<StackId> {
        self.first(|block| if let Content::Stack(id) = block.content { Some(id) } else { None })
    }

    pub fn description_of(self, handle: u64) -> Option<&'a [u8]> {
        self.at(handle).find_map(|content| if let Content::Description(bytes) = content { Some(bytes) } else { None })
    }

    pub fn engine(self, handle: u64) -> Option<u64> {
        self.at(handle).find_map(|content| if let Content::Engine(id) = content { Some(id) } else { None })
    }

    /// Each kind of object in a [`Content::Count`], with its count.
    pub fn counts(self) -> impl Iterator<Item = (&'a [u8], u32)> {
        let count = |block: Block<'a>| {
            if let Content::Count(kind) = block.content { Some((kind, block.address as u32)) } else { None }
        };
        self.iter().filter_map(count)
    }

    pub fn host_function(self, address: u64) -> Option<u64> {
        self.at(address).find_map(|content| if let Content::HostFunction(id) = content { Some(id) } else { None })
    }
}

impl Memory for Blocks<'_> {
    fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
        self.iter().find_map(|block| match block.content {
            Content::Pointee(bytes) => bytes.get(address.checked_sub(block.address)? as usize..)?.get(..len),
            _ => None,
        })
    }

    fn found_size(&self) -> Option<u64> {
        self.iter().find_map(|block| if let Content::FoundSize(size) = block.content { Some(size) } else { None })
    }

    fn description(&self, handle: u64) -> Option<&[u8]> {
        self.description_of(handle)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BlocksBuf(Vec<u8>);

impl BlocksBuf {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    #[inline]
    pub fn push(&mut self, address: u64, content: Content) {
        Block { address, content }.encode(&mut self.0);
    }

    pub fn extend(&mut self, blocks: Blocks) {
        self.0.extend_from_slice(blocks.0);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn blocks(&self) -> Blocks<'_> {
        Blocks(&self.0)
    }
}
