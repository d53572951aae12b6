//! Races in which only a kernel writes. Its code says through which pointers, and whether it begins right at them.

use crate::doctor::access::{Access, Contact};
use crate::doctor::buffers::Buffers;
use crate::doctor::queues::Queues;
use crate::doctor::touches::How;
use crate::source::Source;
use hiptape_kernels::{Deed, Start};
use std::collections::{BTreeMap, VecDeque};

/// Of a stream's latest pointers and reads, while no other stream has any.
const MAX_RECENT: usize = 2048;
const MAX_ADDRESSES: usize = 4096;
const MAX_AT_ADDRESS: usize = 8;
const MAX_READS: usize = 64;
/// A read is held against the kernels at so many addresses.
const MAX_COVERED: usize = 256;

/// What each of two sides does, and why that may be harmless.
#[derive(Clone, Copy)]
pub struct Clash {
    pub deeds: [Deed; 2],
    pub doubt: &'static str,
}

/// How two unordered touches get in each other's way. One is a kernel's pointer, and the other is that too or a read.
pub fn clash(pair: [Contact; 2], source: &Source, buffers: &Buffers) -> Option<Clash> {
    let is_one_kernel = pair[0].kernel.map(|it| it.symbol) == pair[1].kernel.map(|it| it.symbol)
        && pair[0].touch.how == pair[1].touch.how;
    let meet = |starts: [Start; 2]| match starts {
        [Start::Moved(a), Start::Moved(b)] | [Start::Presumed(a), Start::Presumed(b)] if is_one_kernel => a == b,
        [Start::AtPointer | Start::Presumed(_), Start::AtPointer | Start::Presumed(_)] => true,
        _ => pair.iter().any(|side| !side.touch.how.is_kernels()) && covers_rest(pair, buffers),
    };
    let [first, second] = pair.map(|side| side.deeds(source, buffers));
    let mut all = first.flat_map(|a| second.clone().map(move |b| ([a.0, b.0], [a.1, b.1])));
    let (deeds, starts) = all.find(|(deeds, starts)| {
        deeds.iter().any(|it| it.is_write()) && !deeds.iter().all(|it| it.is_atomic()) && meet(*starts)
    })?;
    let doubt = match starts.iter().any(|start| matches!(start, Start::Presumed(_))) {
        true => "That goes by the signature, as the machine code could not be read.",
        false => "The machine code has those accesses, but only a run shows that they happen.",
    };
    (!pair.iter().any(|side| side.may_wait_for_flag(source, buffers))).then_some(Clash { deeds, doubt })
}

/// Whether a copy or a fill takes in all of the allocation from a kernel's pointer on, wherever the kernel begins.
pub fn covers_rest(pair: [Contact; 2], buffers: &Buffers) -> bool {
    let end = buffers.get(pair[0].touch.buffer).map(|buffer| buffer.range().end);
    pair.iter().any(|side| !side.touch.how.is_kernels() && Some(side.touch.end) >= end)
}

/// The kernels' pointers and the reads that the program has not waited for.
#[derive(Clone, Default)]
pub struct Unfinished {
    /// All in one stream. They are sorted into the rest only when another has work, which in most programs is seldom.
    recent: VecDeque<Access>,
    pointers: BTreeMap<u64, Vec<Access>>,
    reads: VecDeque<Access>,
}

impl Unfinished {
    /// Returns the earlier access that it clashes with worst.
    pub fn add(
        &mut self,
        new: &Access,
        source: &Source,
        buffers: &Buffers,
        queues: &Queues,
    ) -> Option<(Access, Clash)> {
        if !new.touch.how.is_kernels() && new.touch.how != How::Reads {
            return None;
        }
        while self.recent.pop_front_if(|old| queues.is_awaited(&old.point())).is_some() {}
        while let Some(old) = self.recent.pop_front_if(|old| old.lane != new.lane) {
            self.sort_in(old, queues);
        }
        if self.recent.len() == MAX_RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(new.clone());
        while self.reads.pop_front_if(|old| queues.is_awaited(&old.point())).is_some() {}
        // A kernel's pointer stands for one byte, and a lookup is much quicker than a range.
        let covered = new.touch.start.saturating_add(1)..new.touch.end;
        let later = (!covered.is_empty()).then(|| self.pointers.range(covered).take(MAX_COVERED)).into_iter().flatten();
        let pointers = self.pointers.get(&new.touch.start).into_iter().chain(later.map(|(_, all)| all)).flatten();
        let rivals = pointers.chain(self.reads.iter().filter(|_| new.touch.how.is_kernels())).filter(|old| {
            old.lane != new.lane
                && old.site.seq != new.site.seq
                && (old.touch.buffer, old.touch.tensor) == (new.touch.buffer, new.touch.tensor)
                && old.touch.overlaps(&new.touch)
                && queues.are_unordered(&old.point(), &new.point())
        });
        let clashes = rivals.filter_map(|old| Some((old, clash([old.contact(), new.contact()], source, buffers)?)));
        clashes
            .min_by_key(|(old, clash)| (clash.deeds, std::cmp::Reverse(old.site.seq)))
            .map(|(old, clash)| (old.clone(), clash))
    }

    fn sort_in(&mut self, access: Access, queues: &Queues) {
        if !access.touch.how.is_kernels() {
            self.reads.drain(..self.reads.len().saturating_sub(MAX_READS - 1));
            return self.reads.push_back(access);
        }
        if self.pointers.len() >= MAX_ADDRESSES {
            self.pointers.retain(|_, all| all.iter().any(|old| !queues.is_awaited(&old.point())));
            if self.pointers.len() >= MAX_ADDRESSES / 2 {
                self.pointers.clear();
            }
        }
        let role = |it: &Access| (it.lane, it.touch.how, it.kernel.as_ref().map(|kernel| kernel.symbol));
        let all = self.pointers.entry(access.touch.start).or_default();
        all.retain(|old| role(old) != role(&access) && !queues.is_awaited(&old.point()));
        all.drain(..all.len().saturating_sub(MAX_AT_ADDRESS - 1));
        all.push(access);
    }
}
