//! The buffers that a launch is handed, and what the trace says of each one's type, shape and size.

use super::form::Form;
use crate::index::{Progress, Snapshot};
use hiptape_analysis::arguments::{Decoded, Shown, pointer};
use hiptape_analysis::follow::{Seen, Subject};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_formats::api::{Element, Operand, Tensor, Type};
use hiptape_formats::capture::{Captured, Launch};
use hiptape_formats::trace::{Call, Content, Trace};
use hiptape_state::pointers;

/// A struct can hold any number of pointers.
const MAX_BUFFERS: usize = 64;

/// Where a buffer's type comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    User,
    Library,
    Tensor,
    Signature,
    Guess,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    /// `arg2`, `arg0+16` inside a struct, or an operand's name.
    pub label: String,
    /// `tensor7`, or `dev3+256`.
    pub name: Phrase,
    pub address: u64,
    /// The bytes from there to the end of its allocation. 0 if that has been freed.
    pub room: u64,
    /// The same up to the end of its tensor, or to where another argument points.
    pub reach: u64,
    /// It is a tensor, or the trace has its shape.
    pub is_sized: bool,
    /// It reaches from its allocation's start to the end.
    pub is_whole: bool,
    element: Option<(Element, Origin)>,
    pub form: Option<Form>,
}

impl Buffer {
    /// What the trace says, and otherwise what the replay has seen.
    pub fn usual_form(&self, captured: Option<&Captured>) -> (Form, Origin) {
        let told = captured.and_then(|it| it.told).filter(|it| it.decoder().is_some()).map(|it| (it, Origin::Library));
        let guessed = captured.and_then(|captured| captured.guessed).unwrap_or(Element::FLOAT);
        let guessed = if self.reach < guessed.size() as u64 { Element::BYTE } else { guessed };
        let (element, origin) = self.element.or(told).unwrap_or((guessed, Origin::Guess));
        let len =
            captured.and_then(|captured| captured.likely_len.map(|len| if len == 0 { captured.len } else { len }));
        let len = len.unwrap_or(self.reach).next_multiple_of(element.size() as u64).min(self.reach);
        (self.form.clone().unwrap_or_else(|| Form::row(element, len)), origin)
    }
}

#[derive(Clone, Debug)]
pub struct Description {
    pub launch: Launch,
    /// The kernel's or the function's.
    pub name: String,
    /// With its template arguments, which tell it from its siblings.
    pub full_name: String,
    pub line: Option<String>,
    /// With all its arguments, as `dump` shows them.
    pub call: Phrase,
    pub buffers: Vec<Buffer>,
}

/// Eight bytes that may be a pointer.
struct Candidate {
    label: String,
    address: u64,
    element: Option<Element>,
}

/// What a library was told of a buffer.
struct Told {
    name: String,
    address: u64,
    form: Option<Form>,
}

impl Description {
    pub fn read(snapshot: &Snapshot, launch: Launch, progress: &Progress) -> Option<Self> {
        let described_by = launch.node.map_or(launch.seq, |(_, set_by)| set_by);
        let (mut description, candidates, told) = snapshot.read_call(described_by, progress, |seen| {
            let (trace, decoded) = (&seen.source.trace, Decoded::of(seen));
            let kernel = seen.call.inputs.any_symbol().or_else(|| seen.kernels().next());
            let (name, call) = match launch.is_library_call {
                true => (decoded.name.clone(), decoded.invocation()),
                false => (Subject::Kernel(kernel).short_name(seen.source), kernel_arguments(&decoded)),
            };
            let full_name = kernel.map_or(name.clone(), |kernel| seen.source.signature(kernel).full.clone());
            let told = if launch.is_library_call { told_by(trace, &seen.call) } else { told_around(trace, &seen.call) };
            let operands =
                told.iter().map(|it| Candidate { label: it.name.clone(), address: it.address, element: None });
            let candidates = if launch.is_library_call { operands.collect() } else { candidates(seen) };
            (
                Self { launch, name, full_name, line: seen.whereabouts().line(), call, buffers: Vec::new() },
                candidates,
                told,
            )
        })?;
        description.buffers = snapshot.read_call(launch.seq, progress, |seen| buffers(seen, candidates, &told))?;
        Some(description)
    }
}

fn kernel_arguments(decoded: &Decoded) -> Phrase {
    let mut pending: Vec<_> = decoded.args.iter().map(|(_, value)| value).collect();
    while let Some(value) = pending.pop() {
        match value {
            Shown::KernelArgs(_) => return Phrase::of(Tone::Faint, "arguments ").then(value.phrase()),
            _ => pending.extend(value.children().into_iter().map(|(_, child)| child)),
        }
    }
    Phrase::of(Tone::Faint, "the call holds no arguments")
}

fn candidates(seen: &Seen) -> Vec<Candidate> {
    let kernel = seen.call.inputs.any_symbol();
    let layout = kernel.and_then(|kernel| seen.source.layout(kernel)).unwrap_or_default();
    let signature = kernel.map(|kernel| seen.source.signature(kernel)).filter(|it| it.params.len() == layout.len());
    let arguments = seen.call.inputs.iter().find_map(|block| match block.content {
        Content::KernelArgs(bytes) => Some(bytes),
        _ => None,
    });
    let candidate = |(offset, address): (usize, u64)| {
        let Some(index) = layout.iter().position(|arg| arg.range().contains(&offset)) else {
            return layout.is_empty().then(|| Candidate { label: format!("args+{offset}"), address, element: None });
        };
        let (arg, within) = (&layout[index], offset - layout[index].offset as usize);
        let name = arg.name.clone().unwrap_or_else(|| format!("arg{index}"));
        let element = signature.as_ref().and_then(|signature| Element::pointed_at(&signature.params[index]));
        let label = if within == 0 { name } else { format!("{name}+{within}") };
        (offset + 8 <= arg.range().end).then_some(Candidate { label, address, element })
    };
    pointers::packed(arguments.unwrap_or_default()).filter_map(candidate).collect()
}

/// Those that lie in an allocation as the launch runs.
fn buffers(seen: &Seen, candidates: Vec<Candidate>, told: &[Told]) -> Vec<Buffer> {
    let (state, at_ns, mut all) = (&seen.process.state, seen.call.start_ns, Vec::<Buffer>::new());
    for Candidate { label, address, element } in candidates {
        let (name, address) = (pointer(seen.process, address, at_ns).phrase(), state.allocations.unalias(address));
        let Some((made, is_freed)) = seen.process.allocation(address, at_ns) else { continue };
        if let Some(same) = all.iter_mut().find(|other| other.address == address) {
            if told.iter().all(|told| told.address != address) {
                same.label += &format!(",{label}");
            }
            same.element = same.element.or(element.map(|element| (element, Origin::Signature)));
            continue;
        }
        let room = if is_freed { 0 } else { made.allocation.range().end - address };
        let (tensor, told) = (state.tensors.find(address), told.iter().find(|told| told.address == address));
        let own = tensor.and_then(|tensor| tensor.element).filter(|element| element.decoder().is_some());
        let shape = tensor.filter(|tensor| tensor.address == address).and_then(|tensor| tensor.shape.as_deref());
        let operand = told.and_then(|told| told.form.clone()).filter(|form| form.span() <= room);
        let origins = [Origin::Library, Origin::Tensor, Origin::Signature];
        let mut elements = [operand.as_ref().map(|form| form.element), own, element].into_iter().zip(origins);
        let element = elements.find_map(|(element, origin)| Some((element?, origin)));
        let form = operand.or(own.zip(shape).map(|(element, sides)| Form::packed(element, sides)));
        let reach = tensor.map_or(room, |tensor| (tensor.range().end - address).min(room));
        let (label, is_sized) = (told.map_or(label, |told| told.name.clone()), tensor.is_some() || form.is_some());
        let is_whole = address == made.allocation.address;
        all.push(Buffer { label, name, address, room, reach, is_sized, is_whole, element, form });
        if all.len() == MAX_BUFFERS {
            break;
        }
    }
    let starts: Vec<_> = all.iter().map(|buffer| buffer.address).collect();
    for buffer in all.iter_mut().filter(|buffer| !buffer.is_sized) {
        let later = starts.iter().filter_map(|start| start.checked_sub(buffer.address)).filter(|gap| *gap > 0);
        buffer.reach = later.fold(buffer.reach, u64::min);
        buffer.is_whole &= buffer.reach == buffer.room;
    }
    all
}

/// By the outermost library call around a launch that has operands.
fn told_around(trace: &Trace, launch: &Call) -> Vec<Told> {
    let (mut depth, mut told, last) = (launch.depth, Vec::new(), trace.chunk_of(launch.seq).unwrap_or(0));
    let chunks = (last.saturating_sub(1)..=last).rev().filter(|_| launch.depth > 0);
    for chunk in chunks.filter_map(|index| trace.read_chunk(index).ok()) {
        for call in (0..chunk.len()).rev().map(|index| chunk.call(index)) {
            if call.seq < launch.seq && call.thread == launch.thread && call.depth < depth {
                depth = call.depth;
                told = Some(told_by(trace, &call)).filter(|outer| !outer.is_empty()).unwrap_or(told);
            }
        }
    }
    told
}

fn told_by(trace: &Trace, call: &Call) -> Vec<Told> {
    let (model, function) = (&trace.model, &trace.model[call.function]);
    // An operand of MIOpen's has its strides in the descriptor before it.
    let described = |name: &str| {
        let arguments: Vec<_> = model.arguments(function, call.args).collect();
        let (_, descriptor) = arguments.windows(2).find(|pair| pair[1].0.name == name)?[0];
        let &Type::Handle(ty) = descriptor.ty else { return None };
        let Tensor { element, dims, strides } = Tensor::of(model.description(ty, descriptor.word(), &call.inputs)?)?;
        Form::strided(element, dims.into_iter().zip(strides))
    };
    let told = |operand: Operand| Told {
        form: described(operand.name).or_else(|| form_of(&operand)),
        name: operand.name.into(),
        address: operand.address(),
    };
    model.operands(function, call.args, &call.inputs).into_iter().map(told).collect()
}

/// A matrix that lies column by column shows as its transpose, which is the array that a framework has.
fn form_of(operand: &Operand) -> Option<Form> {
    if operand.is_indirect {
        return Some(Form::row(Element::named("u64")?, operand.region.bytes()));
    }
    let (size, parts) = (operand.number.element.size() as u64, 1 + u64::from(operand.number.is_complex));
    let ([run, runs, _], pitch) = (operand.region.extent, operand.region.pitch[0]);
    let batch_stride = u64::try_from(operand.batch_stride).unwrap_or(0).saturating_mul(parts);
    let axes = [(operand.batches, batch_stride), (runs, pitch / size), (run / size / parts, parts), (parts, 1)];
    let is_lone = axes.iter().all(|(side, _)| *side == 1);
    Form::strided(
        operand.number.element,
        axes.into_iter().filter(|(side, _)| *side != 1).chain(is_lone.then_some((1, 1))),
    )
}
