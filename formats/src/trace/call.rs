//! One call, as a view into the chunk that holds it.

use super::block::Blocks;
use crate::api::{Function, Memory};
use crate::ids::{CallerId, FunctionId, Seq, StackId, ThreadId};

/// What is known when a call begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry<'a> {
    pub function: FunctionId,
    pub thread: ThreadId,
    /// How many recorded calls enclose it on its thread.
    pub depth: u16,
    pub caller: CallerId,
    /// Since the recording began. No two entries or exits in a trace have the same time.
    pub start_ns: u64,
    /// In the layout of [`Function::params`].
    pub args: &'a [u8],
    pub inputs: Blocks<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit<'a> {
    pub end_ns: u64,
    /// Empty, whatever the function returns, if an exception ended the call.
    pub result: &'a [u8],
    pub outputs: Blocks<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call<'a> {
    pub seq: Seq,
    pub entry: Entry<'a>,
    /// `None` if the call never ended.
    pub exit: Option<Exit<'a>>,
}

impl<'a> std::ops::Deref for Call<'a> {
    type Target = Entry<'a>;

    fn deref(&self) -> &Entry<'a> {
        &self.entry
    }
}

impl<'a> Call<'a> {
    pub fn duration_ns(&self) -> Option<u64> {
        self.exit.map(|exit| exit.end_ns - self.start_ns)
    }

    #[inline]
    pub fn outputs(&self) -> Blocks<'a> {
        self.exit.map(|exit| exit.outputs).unwrap_or_default()
    }

    /// `None` if the call never returned.
    #[inline]
    pub fn result(&self, function: &Function) -> Option<&'a [u8]> {
        self.exit.map(|exit| exit.result).filter(|result| result.len() == function.result.size)
    }

    /// 0 for success; `None` if the call never returned.
    #[inline]
    pub fn status(&self, function: &Function) -> Option<u64> {
        self.result(function).map(|result| function.status(result))
    }

    /// It is among the inputs. A call that failed has a fuller one among its outputs.
    #[inline]
    pub fn stack(&self) -> Option<StackId> {
        self.exit
            .filter(|exit| exit.result != [0; 4])
            .and_then(|exit| exit.outputs.stack())
            .or_else(|| self.inputs.stack())
    }

    /// Argument memory as the call left it.
    #[inline]
    pub fn memory(&self) -> CallMemory<'a> {
        CallMemory { inputs: self.inputs, outputs: self.outputs() }
    }
}

/// A call's outputs, laid over its inputs.
#[derive(Clone, Copy)]
pub struct CallMemory<'a> {
    pub inputs: Blocks<'a>,
    pub outputs: Blocks<'a>,
}

impl Memory for CallMemory<'_> {
    fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
        self.outputs.read(address, len).or_else(|| self.inputs.read(address, len))
    }

    fn found_size(&self) -> Option<u64> {
        self.outputs.found_size().or_else(|| self.inputs.found_size())
    }

    fn description(&self, handle: u64) -> Option<&[u8]> {
        self.outputs.description(handle).or_else(|| self.inputs.description(handle))
    }
}
