//! What a call of RCCL's asks of a communicator: who takes part, and which bytes this rank sends and receives.

use super::element::Element;
use super::exchange::Exchange;
use super::expr::{Memory, members};
use super::library::Library;
use super::model::{Function, Model};
use super::types::Type;
use crate::bytes::{put_counted, word, words};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

/// The recorder's call for some of the bytes that a collective sent or received.
pub const COLLECTIVE_BYTES: &str = "collectiveBytes";
/// The caller of the HIP calls that copy those bytes, and of those that a checkpoint makes up.
pub const RECORDER: &str = "hiptape";

impl Library {
    /// It moves data between processes, past HIP. A replay neither calls it nor repeats the HIP calls that it made.
    #[inline]
    pub fn is_networked(self) -> bool {
        self == Self::Rccl
    }

    /// Whether a file is such a library, or a plugin of one.
    pub fn is_networked_file(path: &str) -> bool {
        path.rsplit('/').next().is_some_and(|name| name.starts_with("librccl"))
    }
}

/// One rank's place in a communicator. A trace has it as the description of the communicator's handle.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Membership {
    /// The same on all ranks of the communicator.
    pub key: u64,
    /// 0 while RCCL is still working it out, and the rank too.
    pub size: u32,
    pub rank: u32,
    pub device: u32,
}

impl Membership {
    pub fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_counted(&mut bytes, &self.key.to_le_bytes());
        [self.size, self.rank, self.device].iter().for_each(|number| put_counted(&mut bytes, &number.to_le_bytes()));
        bytes
    }

    pub fn decode(description: &[u8]) -> Option<Self> {
        let mut numbers = members(description).map(word);
        let [key, size, rank, device] = [numbers.next()?, numbers.next()?, numbers.next()?, numbers.next()?];
        Some(Self { key, size: size as u32, rank: rank as u32, device: device as u32 })
    }

    /// What reports call the communicator.
    pub fn name(key: u64) -> String {
        format!("{:08x}", key >> 32)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Collective {
    pub operation: Exchange,
    pub member: Membership,
    /// The handles as the call was given them.
    pub communicator: u64,
    pub stream: u64,
    /// Elements for each rank.
    pub count: u64,
    pub element: Element,
    /// An `ncclRedOp_t`.
    pub reduction: Option<u32>,
    /// The root, or the other end of a send or a receive.
    pub peer: Option<u32>,
    /// Where the ranks' counts differ: the elements that go to each, and those that come from each.
    pub parts: Option<Arc<[Vec<Range<u64>>; 2]>>,
    /// What it sends from, what it receives into, and a bias that it adds.
    buffers: [u64; 3],
}

impl Collective {
    /// `None` for another kind of call, or one that RCCL must refuse.
    pub fn of(function: &Function, args: &[u8], memory: &dyn Memory) -> Option<Self> {
        let operation = function.traits.collective?;
        let arg = |names: &[&str]| names.iter().find_map(|name| function.word(name, args));
        let communicator = arg(&["comm"])?;
        let member = Membership::decode(memory.description(communicator)?).filter(|it| it.rank < it.size)?;
        let list = |name| Some(words(memory.read(arg(&[name])?, 8 * member.size as usize)?));
        let parts = |starts, counts| {
            Some(list(starts)?.zip(list(counts)?).map(|(start, count)| start..start.saturating_add(count)).collect())
        };
        let parts = match operation {
            Exchange::UnevenAllToAll => Some([parts("sdispls", "sendcounts")?, parts("rdispls", "recvcounts")?].into()),
            _ => None,
        };
        let peer = arg(&["root", "peer"]).map(|peer| peer as u32);
        peer.is_none_or(|peer| peer < member.size).then_some(())?;
        Some(Self {
            operation,
            member,
            communicator,
            stream: arg(&["stream"])?,
            count: arg(&["count", "sendcount", "recvcount"]).unwrap_or(0),
            element: element(arg(&["datatype"])?)?,
            reduction: arg(&["op"]).map(|op| op as u32),
            peer,
            parts,
            buffers: [&["sendbuff", "buff"][..], &["recvbuff", "buff"], &["acc"]].map(|names| arg(names).unwrap_or(0)),
        })
    }

    /// RCCL drops it, so other ranks need not make it.
    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.parts.is_none()
    }

    /// The memory that it reads on this rank.
    pub fn sent(&self) -> Vec<Range<u64>> {
        let ([from, _, bias], (root, all)) = (self.buffers, self.shares());
        let times = match self.operation {
            Exchange::Receive => 0,
            Exchange::Broadcast => root,
            Exchange::Scatter => root * all,
            Exchange::ReduceScatter | Exchange::AllToAll => all,
            _ => 1,
        };
        [self.ranges(from, times, 0), self.ranges(bias, 1, 0)].concat()
    }

    /// The memory that it writes on this rank.
    pub fn received(&self) -> Vec<Range<u64>> {
        let ([from, to, _], (root, all)) = (self.buffers, self.shares());
        let times = match self.operation {
            Exchange::Send => 0,
            Exchange::Broadcast if root == 1 && from == to => 0,
            Exchange::Reduce => root,
            Exchange::Gather => root * all,
            Exchange::AllGather | Exchange::AllToAll => all,
            _ => 1,
        };
        self.ranges(to, times, 1)
    }

    /// Both, each with `reads` or `writes`.
    pub fn uses(&self) -> impl Iterator<Item = (&'static str, Range<u64>)> {
        let sent = self.sent().into_iter().map(|range| ("reads", range));
        sent.chain(self.received().into_iter().map(|range| ("writes", range)))
    }

    /// 1 on the root and 0 elsewhere, and the number of ranks.
    fn shares(&self) -> (u64, u64) {
        ((self.peer == Some(self.member.rank)).into(), self.member.size.into())
    }

    fn ranges(&self, buffer: u64, times: u64, side: usize) -> Vec<Range<u64>> {
        let at = |index: u64| buffer.saturating_add(index.saturating_mul(self.element.size() as u64));
        let whole = 0..self.count.saturating_mul(times);
        let parts = self.parts.as_ref().map_or(std::slice::from_ref(&whole), |parts| &parts[side]);
        parts.iter().map(|part| at(part.start)..at(part.end)).filter(|range| buffer != 0 && !range.is_empty()).collect()
    }

    /// `sum`. Each rank numbers the reductions that its program has defined for itself, so those share one name.
    pub fn reduction_name(&self) -> Option<&'static str> {
        Some(["sum", "product", "max", "min", "average"].get(self.reduction? as usize).unwrap_or(&"scaled sum"))
    }
}

fn element(data_type: u64) -> Option<Element> {
    static ELEMENTS: LazyLock<Vec<Element>> = LazyLock::new(|| {
        let Some(&Type::Enum(id)) = Model::builtin().type_named("ncclDataType_t") else { return Vec::new() };
        let named = |name: &str| Element::named(&name.trim_start_matches("nccl").replace("Float8", "fp8"));
        (0..).map_while(|value| named(Model::builtin()[id].name_of(value)?)).collect()
    });
    ELEMENTS.get(data_type as usize).copied()
}
