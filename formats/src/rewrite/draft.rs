//! A call that owns its bytes, so that it can be changed or made up.

use crate::api::Model;
use crate::bytes::from_words;
use crate::ids::{CallerId, FunctionId, Seq, ThreadId};
use crate::trace::{Block, Blocks, BlocksBuf, Call, Content, Entry, Exit};
use anyhow::{Context, Result, ensure};

/// The fields are those of [`Call`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    pub seq: Seq,
    pub function: FunctionId,
    pub thread: ThreadId,
    pub depth: u16,
    pub caller: CallerId,
    pub start_ns: u64,
    pub args: Vec<u8>,
    pub inputs: BlocksBuf,
    pub exit: Option<DraftExit>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DraftExit {
    pub end_ns: u64,
    pub result: Vec<u8>,
    pub outputs: BlocksBuf,
}

impl From<Call<'_>> for Draft {
    fn from(call: Call) -> Self {
        let Entry { function, thread, depth, caller, start_ns, args, inputs } = call.entry;
        let exit = call.exit.map(|Exit { end_ns, result, outputs }| DraftExit {
            end_ns,
            result: result.into(),
            outputs: retained(outputs, |_| true),
        });
        let inputs = retained(inputs, |_| true);
        Self { seq: call.seq, function, thread, depth, caller, start_ns, args: args.into(), inputs, exit }
    }
}

impl Draft {
    /// A call of a function that returns a status, which succeeds. It has no times, thread or caller yet.
    pub fn made_up(model: &Model, name: &str, args: &[u64]) -> Result<Self> {
        let function = model.function_named(name).with_context(|| format!("the trace's schema lacks {name}"))?;
        let is_same = model[function].args_size == 8 * args.len() && model[function].result.size == 4;
        ensure!(is_same, "the trace has another {name}");
        let exit = DraftExit { result: vec![0; 4], ..DraftExit::default() };
        Ok(Self { function, args: from_words(args), exit: Some(exit), ..Self::default() })
    }

    pub fn with_input(mut self, address: u64, content: Content) -> Self {
        self.inputs.push(address, content);
        self
    }

    pub fn with_output(mut self, address: u64, content: Content) -> Self {
        self.exit.iter_mut().for_each(|exit| exit.outputs.push(address, content));
        self
    }

    pub fn view(&self) -> Call<'_> {
        let Self { seq, function, thread, depth, caller, start_ns, .. } = *self;
        let entry = Entry { function, thread, depth, caller, start_ns, args: &self.args, inputs: self.inputs.blocks() };
        Call { seq, entry, exit: self.exit.as_ref().map(DraftExit::view) }
    }

    /// Goes through the inputs and then the outputs. `edit` pushes whatever takes the place of each block.
    pub fn edit_blocks(&mut self, mut edit: impl FnMut(Block, &mut BlocksBuf)) {
        for blocks in [&mut self.inputs].into_iter().chain(self.exit.as_mut().map(|exit| &mut exit.outputs)) {
            std::mem::take(blocks).blocks().iter().for_each(|block| edit(block, blocks));
        }
    }

    pub fn retain_blocks(&mut self, mut keep: impl FnMut(&Block) -> bool) {
        for blocks in [&mut self.inputs].into_iter().chain(self.exit.as_mut().map(|exit| &mut exit.outputs)) {
            *blocks = retained(blocks.blocks(), &mut keep);
        }
    }
}

impl DraftExit {
    pub fn view(&self) -> Exit<'_> {
        Exit { end_ns: self.end_ns, result: &self.result, outputs: self.outputs.blocks() }
    }
}

fn retained(blocks: Blocks, keep: impl FnMut(&Block) -> bool) -> BlocksBuf {
    let mut kept = BlocksBuf::new();
    blocks.iter().filter(keep).for_each(|block| kept.push(block.address, block.content));
    kept
}
