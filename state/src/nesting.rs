//! Whose doing each call is, by the calls that enclose it on its thread.

use hiptape_formats::api::{Function, Library, Purpose};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::{Call, Facts};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Maker {
    Program,
    /// HIP calls itself. The outer call says all that this one does.
    Hip,
    /// This call of a library, which stands for all the calls inside it.
    Library(Seq),
    /// RCCL, inside one of its calls or on a thread of its own.
    Network,
}

impl Maker {
    /// Whose doing the calls are inside one of this maker's. `whole` gives a library's call if that stands for them.
    #[inline]
    pub fn inside(self, function: &Function, whole: impl FnOnce() -> Option<Seq>) -> Self {
        match self {
            _ if function.library.is_networked() && !function.is(Purpose::LendsMemory) => Self::Network,
            // A host function, or an allocator that a library calls.
            _ if !function.is_entry_point() => Self::Program,
            _ if function.library == Library::Hip => Self::Hip,
            Self::Program => whole().map_or(self, Self::Library),
            _ => self,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Nesting {
    /// For each thread, the calls that it is in: each one's depth, and whose doing the calls inside it are.
    threads: Vec<Vec<(u16, Maker)>>,
    /// For each caller, whose doing its calls are if no other call encloses them.
    callers: Vec<Maker>,
}

impl Nesting {
    /// Without this, the calls that RCCL makes on its own threads count as the program's.
    pub fn learn_callers(&mut self, facts: &Facts) {
        let maker = |path: &String| if Library::is_networked_file(path) { Maker::Network } else { Maker::Program };
        self.callers.extend(facts.callers.iter().skip(self.callers.len()).map(maker));
    }

    /// Takes a thread's calls in the order of their entries. `is_whole` says whether a library's call stands for the
    /// calls inside it, as when a replay calls that library again. If not, those count as its caller's.
    #[inline]
    pub fn enter(&mut self, call: &Call, function: &Function, is_whole: impl FnOnce(Library) -> bool) -> Maker {
        if self.threads.len() <= call.thread.index() {
            self.threads.resize_with(call.thread.index() + 1, Vec::new);
        }
        let enclosing = &mut self.threads[call.thread.index()];
        let inside =
            |maker: Maker| (call.depth, maker.inside(function, || is_whole(function.library).then_some(call.seq)));
        let outermost = self.callers.get(call.caller.index()).copied().unwrap_or(Maker::Program);
        // Most calls follow one that enclosed nothing.
        if let [last] = enclosing.as_mut_slice()
            && last.0 >= call.depth
        {
            *last = inside(outermost);
            return outermost;
        }
        while enclosing.pop_if(|(depth, _)| *depth >= call.depth).is_some() {}
        let maker = enclosing.last().map_or(outermost, |(_, inside)| *inside);
        enclosing.push(inside(maker));
        maker
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }
}
