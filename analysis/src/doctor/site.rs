//! Where a call was made, in few enough bytes to keep for each allocation.

use crate::follow::Request;
use crate::source::{Source, file_name};
use hiptape_formats::ids::{CallerId, FunctionId, Seq, StackId, SymbolId, ThreadId};
use hiptape_formats::trace::{Call, StackFrame, SymbolKind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Site {
    pub seq: Seq,
    pub function: FunctionId,
    pub thread: ThreadId,
    pub caller: CallerId,
    pub stack: Option<StackId>,
    /// The first kernel or variable that it names.
    pub symbol: Option<SymbolId>,
    /// The call of depth 0 that encloses it, and who made that.
    pub within: Option<(FunctionId, CallerId)>,
}

/// What the calls from one line of a program have in common.
pub(super) type Origin = (FunctionId, CallerId, Option<StackId>, Option<SymbolId>);

impl Site {
    pub(super) fn of(call: &Call, stack: Option<StackId>, within: Option<(FunctionId, CallerId)>) -> Self {
        let symbol = call.inputs.any_symbol();
        Self { seq: call.seq, function: call.function, thread: call.thread, caller: call.caller, stack, symbol, within }
    }

    pub(super) fn of_request(&Request { seq, function, thread, caller, stack, .. }: &Request) -> Self {
        Self { seq, function, thread, caller, stack, symbol: None, within: None }
    }

    pub(super) fn origin(&self) -> Origin {
        (self.function, self.caller, self.stack, self.symbol)
    }

    fn kernel(&self, source: &Source) -> Option<String> {
        let is_kernel = |id: &SymbolId| {
            matches!(source.trace.facts.symbols.get(id).map(|symbol| &symbol.kind), Some(SymbolKind::Kernel { .. }))
        };
        let kernel = self.symbol.filter(is_kernel)?;
        Some(crate::follow::Subject::Kernel(Some(kernel)).short_name(source))
    }

    /// `hipFree (#9)`, or `kernel scale (#12)`
    pub fn name(&self, source: &Source) -> String {
        match self.kernel(source) {
            Some(kernel) => format!("kernel {kernel} (#{})", self.seq),
            None => self.call(source),
        }
    }

    /// `hipLaunchKernel (#12)`
    pub fn call(&self, source: &Source) -> String {
        format!("{} (#{})", source.trace.model[self.function].name, self.seq)
    }

    /// `thread 2, from libfoo.so`
    pub fn whereabouts(&self, source: &Source) -> String {
        format!("{}, from {}", source.thread_label(self.thread), source.caller(self.caller))
    }

    /// `#12 hipLaunchKernel of scale, thread 1 (tid 4100), from libMIOpen.so.1, inside miopenOpTensor from app`
    pub fn describe(&self, source: &Source) -> String {
        let (model, facts) = (&source.trace.model, &source.trace.facts);
        let kernel = self.kernel(source).map(|kernel| format!(" of {kernel}")).unwrap_or_default();
        let pid = match facts.processes.len() {
            1 => String::new(),
            _ => format!("pid {}, ", facts.process_of(self.thread).pid),
        };
        let within = self.within.map(|(function, caller)| match model[function].is_entry_point() {
            true => format!(", inside {} from {}", model[function].name, source.caller(caller)),
            false => ", inside a host function".into(),
        });
        format!(
            "#{} {}{kernel}, {} ({pid}tid {}), from {}{}",
            self.seq,
            model[self.function].name,
            source.thread_label(self.thread),
            facts.threads[self.thread.index()].tid,
            source.caller(self.caller),
            within.unwrap_or_default()
        )
    }

    /// The innermost first. Empty if none was recorded.
    pub fn frames<'a>(&self, source: &'a Source) -> &'a [StackFrame] {
        self.stack.and_then(|id| source.trace.facts.stacks.get(&id)).map_or(&[], Vec::as_slice)
    }

    /// The program's own line.
    pub fn own_frame<'a>(&self, source: &'a Source) -> Option<&'a StackFrame> {
        source.trace.facts.own_frame(self.stack?)
    }

    /// From the program's own line outwards, if it has one. Without HIP's wrappers at the top, and the C library's start-up below `main`.
    pub fn own_frames<'a>(&self, source: &'a Source) -> &'a [StackFrame] {
        let is_wrapper = |frame: &StackFrame| {
            frame.function.as_ref().is_some_and(|name| name.contains("__device_stub__"))
                || frame.file.as_ref().is_some_and(|file| file.contains("/include/hip/"))
        };
        let frames = self.frames(source);
        let first = frames.iter().position(StackFrame::is_own).or(frames.iter().position(|frame| !is_wrapper(frame)));
        let frames = &frames[first.unwrap_or(0)..];
        let main = frames.iter().position(|frame| frame.function.as_deref() == Some("main"));
        &frames[..main.map_or(frames.len(), |main| main + 1)]
    }
}

/// `main at app.hip:12`, or what is known of that.
pub fn frame_text(frame: &StackFrame) -> String {
    let place = match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("at {file}:{line}"),
        (Some(file), None) => format!("at {file}"),
        (None, _) => format!("in {}+{:#x}", file_name(&frame.object), frame.offset),
    };
    format!("{} {place}", frame.function.as_deref().unwrap_or("??"))
}
