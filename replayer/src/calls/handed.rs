//! The pointers that each launch hands to its kernel, and what the kernel's signature and code say of them.

use super::schedule::{Entry, Follower};
use hiptape_formats::api::Action;
use hiptape_formats::ids::{Seq, SymbolId, ThreadId};
use hiptape_formats::operations::Element;
use hiptape_formats::signature::Signature;
use hiptape_formats::trace::{Call, Content, SymbolKind, Trace};
use hiptape_kernels::Kernels;
use hiptape_state::pointers;
use hiptape_state::{Allocations, Step};
use rustc_hash::FxHashMap;

/// Eight bytes of a kernel's arguments that may be a pointer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handed {
    /// As the host knows the memory.
    pub pointer: u64,
    /// Among the arguments.
    pub offset: usize,
    /// The code's metadata calls it a pointer.
    pub is_declared: bool,
    /// The machine code neither writes through it nor leaves it in memory. A `const` can be cast away, and does not count.
    pub is_read_only: bool,
    pub element: Option<Element>,
}

/// The pointers among each kernel's parameters, in the order of their offsets.
#[derive(Default)]
pub struct Signatures {
    params: FxHashMap<SymbolId, Vec<(usize, Handed)>>,
    kernels: Kernels,
}

impl Signatures {
    /// What all the kernel arguments among a call's blocks hold.
    pub fn handed(&mut self, trace: &Trace, call: &Call, allocations: &Allocations) -> Vec<Handed> {
        let arguments = || {
            let blocks = call.inputs.iter();
            blocks.filter_map(|block| if let Content::KernelArgs(bytes) = block.content { Some(bytes) } else { None })
        };
        let (kernel, mut all) = (call.inputs.any_symbol().filter(|_| arguments().count() == 1), Vec::new());
        arguments().for_each(|bytes| self.for_each_in(trace, kernel, bytes, allocations, |handed| all.push(handed)));
        all
    }

    /// Visits what one kernel's arguments hold.
    #[inline]
    pub fn for_each_in(
        &mut self,
        trace: &Trace,
        kernel: Option<SymbolId>,
        bytes: &[u8],
        allocations: &Allocations,
        mut visit: impl FnMut(Handed),
    ) {
        let mut params = kernel.map_or(&[][..], |id| {
            self.params.entry(id).or_insert_with(|| pointer_params(trace, id, &mut self.kernels))
        });
        pointers::packed(bytes).for_each(|(offset, pointer)| {
            while params.first().is_some_and(|(declared, _)| *declared < offset) {
                params = &params[1..];
            }
            let param = params.first().filter(|(declared, _)| *declared == offset);
            visit(Handed {
                pointer: allocations.unalias(pointer),
                offset,
                ..param.map(|(_, it)| *it).unwrap_or_default()
            })
        });
    }
}

fn pointer_params(trace: &Trace, id: SymbolId, kernels: &mut Kernels) -> Vec<(usize, Handed)> {
    let Some((name, SymbolKind::Kernel { args: Some(args) })) =
        trace.facts.symbols.get(&id).map(|symbol| (&symbol.name, &symbol.kind))
    else {
        return Vec::new();
    };
    let signature = Some(Signature::of(name)).filter(|signature| signature.params.len() == args.len());
    let mut types = signature.iter().flat_map(|signature| &signature.params);
    let mut params: Vec<_> = args.iter().map(|arg| (arg, types.next())).filter(|(arg, _)| arg.is_pointer()).collect();
    params.sort_by_key(|(arg, _)| arg.offset);
    if params.is_empty() {
        return Vec::new();
    }
    let uses = kernels.uses(trace, id, params.iter().map(|(arg, _)| arg.offset).collect());
    let handed = params.into_iter().map(|(arg, ty)| {
        let (is_read_only, element) = (!uses.at(arg.offset).may_write, ty.and_then(|ty| Element::pointed_at(ty)));
        (arg.offset as usize, Handed { is_declared: true, is_read_only, element, ..Handed::default() })
    });
    handed.collect()
}

/// Follows a process's calls, so that a graph's kernels are known by the calls that described them.
#[derive(Default)]
pub struct Handouts {
    pub signatures: Signatures,
    described: FxHashMap<Seq, Box<[Handed]>>,
    /// Arguments that came in calls of their own, for the thread's next launch.
    set_up: FxHashMap<ThreadId, Vec<Handed>>,
}

impl Handouts {
    /// Visits the work that a call runs, each with the call that described it and, for a launch, what it was handed.
    pub fn for_each_running(
        &mut self,
        trace: &Trace,
        follower: &Follower,
        (entry, steps): (&Entry, &[Step]),
        visit: &mut dyn FnMut(Action, Seq, &[Handed]),
    ) {
        let (call, allocations) = (entry.call(), &follower.state.allocations);
        let mut own = self.signatures.handed(trace, &call, allocations);
        own.retain(|handed| handed.is_declared || allocations.find(handed.pointer).is_some());
        let launches = || steps.iter().filter(|step| matches!(step.action, Action::Launches { .. }));
        if launches().next().is_none() && !own.is_empty() {
            self.set_up.entry(call.thread).or_default().append(&mut own);
        } else if entry.function().is_some_and(|function| function.traits.as_configured) {
            own = self.set_up.remove(&call.thread).unwrap_or_default();
        }
        for step in steps {
            follower.for_each_running(step, &call, &mut |action, by| {
                visit(action, by, self.described.get(&by).map_or(&own, |handed| handed))
            });
        }
        if launches().any(|step| !step.runs()) {
            self.described.insert(call.seq, own.into());
        }
    }
}
