//! The bytes that `record --collectives` has stored of each collective.

use anyhow::Result;
use hiptape_formats::api::{Collective, Function, Purpose};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{Seq, ThreadId};
use hiptape_formats::trace::{BlobReader, Blocks, BlocksBuf, Call, Content, Trace};
use hiptape_state::Group;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;

pub const NOT_RECORDED: &str = "the program's collectives bring in data that the trace does not hold: to replay one \
                                rank alone, record it with --collectives";

/// The id under which a collective's bytes are stored, if they are.
pub fn id_of(call: &Call) -> Option<u64> {
    call.inputs.iter().find_map(|block| if let Content::HostFunction(id) = block.content { Some(id) } else { None })
}

/// Whether a call is a collective that may have run, and whose bytes the recorder did not take.
pub fn is_unrecorded(function: &Function, call: &Call) -> bool {
    function.traits.collective.is_some()
        && call.status(function).is_none_or(|status| status == 0)
        && id_of(call).is_none()
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Side {
    Sent,
    Received,
}

/// A collective, with the id under which its bytes are stored.
pub struct Launched {
    pub seq: Seq,
    pub id: u64,
    pub collective: Collective,
}

impl Launched {
    pub fn ranges(&self, side: Side) -> Vec<Range<u64>> {
        if side == Side::Sent { self.collective.sent() } else { self.collective.received() }
    }
}

/// The collectives that each thread has begun a group with.
#[derive(Default)]
pub struct Groups(FxHashMap<ThreadId, Group<Launched>>);

impl Groups {
    /// Takes a call of RCCL's, and visits each side of the collectives that it launches.
    pub fn take(
        &mut self,
        function: &Function,
        call: &Call,
        mut visit: impl FnMut(&Launched, Side) -> Result<()>,
    ) -> Result<()> {
        let succeeded = call.status(function) == Some(0);
        let collective = Collective::of(function, call.args, &call.memory()).filter(|_| succeeded);
        let own = id_of(call).zip(collective).map(|(id, collective)| Launched { seq: call.seq, id, collective });
        let launched = self.0.entry(call.thread).or_default().take(function, own);
        // One of a group may receive into what another sends.
        let mut sides =
            [Side::Sent, Side::Received].into_iter().filter(|_| succeeded && !function.is(Purpose::DropsGroup));
        sides.try_for_each(|side| launched.iter().try_for_each(|launched| visit(launched, side)))
    }
}

/// What a collective sent in the recording.
pub struct Expected {
    pub seq: Seq,
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// The blocks of each collective in the order of its runs. They only refer to their bytes, but for a few.
#[derive(Default)]
pub struct StoredBytes(FxHashMap<(u64, Side), VecDeque<Box<[u8]>>>);

impl StoredBytes {
    pub fn of(trace: &Trace) -> Result<Self> {
        let mut stored = Self::default();
        trace.for_each_call(|call| {
            let function = &trace.model[call.function];
            for block in call.inputs.iter().filter(|_| function.library.is_networked() && !function.is_entry_point()) {
                let side = if matches!(block.content, Content::Upload(_)) { Side::Received } else { Side::Sent };
                let mut alone = BlocksBuf::new();
                alone.push(block.address, block.content);
                let new = || VecDeque::with_capacity(1);
                stored.0.entry((word(call.args), side)).or_insert_with(new).push_back(alone.blocks().0.into());
            }
            Ok(())
        })?;
        Ok(stored)
    }

    /// Those of the collective's next run. `None` unless every byte is there.
    pub fn take(&mut self, key: (u64, Side), range: &Range<u64>, blobs: &mut BlobReader) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        while range.start + (bytes.len() as u64) < range.end {
            let Some(piece) = self.0.get_mut(&key).and_then(VecDeque::pop_front) else { return Ok(None) };
            let next = range.start + bytes.len() as u64;
            let block = Blocks(&piece).iter().find(|block| block.address == next && block.range().end <= range.end);
            let Some(data) = block.and_then(|block| block.content.data()) else { return Ok(None) };
            blobs.for_each_piece(data, |_, piece| bytes.extend_from_slice(piece))?;
        }
        Ok(Some(bytes))
    }
}
