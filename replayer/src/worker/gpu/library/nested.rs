//! The HIP calls inside a library call are not issued, but their blocks may be about the program's memory: a wait in
//! there proves that an earlier copy has arrived, and a kernel in there can be given managed memory.

use crate::calls::schedule::Follower;
use hiptape_formats::api::Action;
use hiptape_formats::ids::ThreadId;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::{Block, Blocks, BlocksBuf, Content, Unseen};
use hiptape_state::Step;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Nested {
    /// The library's own allocations on the host, which do not exist here.
    allocated: Ranges,
    /// The same for the pageable ends of its copies, until their blocks have passed.
    copied: Ranges,
    open: FxHashMap<ThreadId, Inherited>,
}

/// What a library call takes over from the calls inside it, which have their turns before it does.
#[derive(Default)]
pub struct Inherited {
    /// One for each stream that got work.
    pub steps: Vec<Step>,
    /// What that work may have written.
    results: BlocksBuf,
    settled: BTreeSet<u64>,
}

impl Inherited {
    /// Other kernels run here, so only the state after the last of them can be as it was.
    pub fn blocks(mut self) -> BlocksBuf {
        self.settled.iter().for_each(|&address| self.results.push(address, Content::Settled));
        self.results
    }
}

fn is_result(block: &Block) -> bool {
    matches!(
        block.content,
        Content::ReadBack(_)
            | Content::Changed(_)
            | Content::Given
            | Content::Settled
            | Content::Late(_)
            | Content::Unseen(Unseen::Nothing)
    )
}

/// Whether the blocks say that the GPU had finished something.
pub fn proves_completion(blocks: Blocks) -> bool {
    blocks.iter().any(|block| matches!(block.content, Content::ReadBack(_) | Content::Settled))
}

impl Nested {
    /// Takes in a nested call's steps, before the state does.
    pub fn follow(&mut self, steps: &[Step], follower: &Follower) {
        let allocations = &follower.state.allocations;
        for step in steps {
            match step.action {
                Action::Allocates { kind, address, size } if kind.is_shared() => {
                    self.allocated.insert(address..address.saturating_add(size))
                }
                Action::Copies(transfer) => {
                    let sides = [transfer.dst, transfer.src].into_iter().filter(|side| side.base != 0);
                    self.copied
                        .extend(sides.filter(|side| allocations.find(side.base).is_none()).map(|side| side.span()));
                }
                _ => {}
            }
        }
    }

    /// Takes in a nested call's steps, once the blocks of its entry have been acted on.
    pub fn queue(&mut self, thread: ThreadId, steps: &[Step]) {
        for step in steps.iter().filter(|step| step.action.is_work()) {
            let known = &mut self.open.entry(thread).or_default().steps;
            let queues = Step { action: Action::Queues, ..*step };
            known.extend((!known.contains(&queues)).then_some(queues));
        }
    }

    /// The program has allocated this, so it is no longer the library's.
    pub fn reclaim(&mut self, range: std::ops::Range<u64>) {
        self.allocated.remove(range);
    }

    /// Leaves out the blocks about the library's own memory, and keeps back those that must wait for the library call
    /// that is open on the thread. `None` if all are to be acted on now.
    pub fn sift(&mut self, thread: ThreadId, blocks: Blocks, is_nested: bool) -> Option<BlocksBuf> {
        let mut open = self.open.get_mut(&thread).filter(|_| is_nested);
        if open.is_none() && self.allocated.is_empty() && self.copied.is_empty() {
            return None;
        }
        let mut now = BlocksBuf::new();
        for block in blocks.iter() {
            match (&mut open, block.content) {
                _ if self.allocated.find(block.address).is_some() => {}
                (_, Content::Upload(_) | Content::ReadBack(_)) if self.copied.find(block.address).is_some() => {
                    self.copied.remove(block.range())
                }
                (Some(open), Content::Settled) => _ = open.settled.insert(block.address),
                (Some(open), content) if is_result(&block) => open.results.push(block.address, content),
                (_, content) => now.push(block.address, content),
            }
        }
        Some(now)
    }

    pub fn inherit(&mut self, thread: ThreadId) -> Inherited {
        self.open.remove(&thread).unwrap_or_default()
    }
}
