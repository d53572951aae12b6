//! The trace file: its writer and its reader. docs/format.md describes the bytes.

mod additions;
mod blobs;
mod block;
mod call;
mod chunk;
mod facts;
mod frame;
mod frame_writer;
mod kind;
pub(crate) mod limits;
mod own_line;
mod reader;
mod schema;
mod span_reader;
mod spans;
mod writer;

pub use blobs::{BlobIds, BlobReader};
pub use block::{BLOB_SIZE, Block, Blocks, BlocksBuf, Content, Data, MAX_BLOCK_OVERHEAD, Storage, Unseen};
pub use call::{Call, CallMemory, Entry, Exit};
pub use chunk::Chunk;
pub use facts::*;
pub use frame::FORMAT_VERSION;
pub use frame_writer::{FrameSink, FrameWriter, RawFrame};
pub use own_line::is_foreign_object;
pub use reader::{ChunkInfo, HeaderCutOff, SpanChunkInfo, Trace};
pub use span_reader::SpanReader;
pub use spans::{DeviceSpan, SpanKind};
pub use writer::{Encoder, Writer};
