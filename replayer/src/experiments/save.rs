//! `--save`: finds the buffer that the user names, and writes it out.

use super::hand_over::Origin;
use super::npy;
use super::results::Results;
use super::setup::{Source, Until};
use super::snapshot::variables;
use crate::controller::verdict::Tally;
use crate::protocol::command::Goal;
use anyhow::{Context, Error, Result, bail, ensure};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::CodeId;
use hiptape_formats::operations::Element;
use hiptape_formats::shape::Shape;
use hiptape_formats::text::demangle;
use hiptape_formats::trace::{Call, Content, SymbolKind, Trace};
use hiptape_state::{Allocations, Tensor, Tensors, Walk};
use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};
use std::path::Path;
use std::path::PathBuf;
use std::str::FromStr;

/// How many names a message offers.
const MAX_OFFERED: usize = 12;

/// `BUFFER[+OFFSET][:TYPE[:SHAPE]]=FILE`.
#[derive(Clone, Debug, PartialEq)]
pub struct Save {
    buffer: String,
    offset: u64,
    element: Option<Element>,
    shape: Option<Shape>,
    pub file: PathBuf,
}

fn number(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

impl FromStr for Save {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let usage = "give a buffer and a file, as in dev3=out.npy or dev3+0x100:f32:64x32=out.npy";
        let (what, file) =
            text.split_once('=').filter(|(what, file)| !what.is_empty() && !file.is_empty()).context(usage)?;
        // A C++ name has its colons in pairs.
        let name_end = what.rfind("::").map_or(0, |at| at + 2);
        let (place, layout) = what.split_at(what[name_end..].find(':').map_or(what.len(), |at| name_end + at));
        let mut layout = layout.splitn(3, ':').skip(1);
        let (buffer, offset) = place.split_once('+').unwrap_or((place, "0"));
        Ok(Self {
            buffer: buffer.trim().into(),
            offset: number(offset).with_context(|| format!("{offset} is not an offset in bytes"))?,
            element: layout.next().map(npy::element).transpose()?,
            shape: layout.next().map(str::parse).transpose()?,
            file: file.into(),
        })
    }
}

impl Save {
    /// What the user left out is the tensor's. `at` is the address of the first byte to save.
    fn layout(&self, tensor: Option<&Tensor>, at: u64) -> (Element, Shape) {
        let own = tensor.and_then(|tensor| tensor.element);
        let element = self.element.or(own.and_then(|own| npy::element(own.name).ok())).unwrap_or(Element::BYTE);
        let whole = tensor.filter(|tensor| tensor.address == at && own.is_some_and(|own| own.bits == element.bits));
        (element, self.shape.clone().unwrap_or_else(|| Shape::of(whole.and_then(|it| it.shape.as_deref()))))
    }
}

/// An open file, and the name that it will get if [`Report::written`] lists it.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub path: &'a Path,
    pub file: &'a File,
}

pub struct Located<'a> {
    pub source: Source,
    save: &'a Save,
    layout: (Element, Shape),
    destination: Destination<'a>,
}

/// The recorded process at the stop.
#[derive(Default)]
struct Scene {
    allocations: Allocations,
    tensors: Tensors,
    /// The code that has been used, the latest last.
    codes: Vec<CodeId>,
}

impl Scene {
    fn at(trace: &Trace, until: &Until) -> Result<Self> {
        let (mut walk, mut codes, Goal { stop, end_ns }) = (Walk::default(), Vec::new(), until.goals[0]);
        let chunks = (0..trace.chunks.len()).map(|index| trace.read_chunk(index));
        'chunks: for chunk in chunks {
            for call in chunk?.calls().filter(|call| trace.facts.threads[call.thread.index()].process == until.process)
            {
                if call.start_ns >= end_ns && call.seq != stop.seq() {
                    break 'chunks;
                }
                for block in call.inputs.iter() {
                    let code = match block.content {
                        Content::Symbol(id) => trace.facts.symbols.get(&id).map(|symbol| symbol.code),
                        Content::Code(id) => Some(id),
                        _ => None,
                    };
                    if let Some(code) = code.filter(|code| codes.last() != Some(code)) {
                        codes.retain(|&other| other != code);
                        codes.push(code);
                    }
                }
                if call.start_ns < end_ns {
                    walk.take(&trace.model, &call, |_, _| {});
                }
            }
        }
        Ok(Self { allocations: walk.state.allocations, tensors: walk.state.tensors, codes })
    }

    /// Where the buffer is, how many bytes it has from the offset on, and how they are laid out.
    fn find(&self, trace: &Trace, until: &Until, save: &Save) -> Result<(Source, u64, (Element, Shape))> {
        let (name, stop) = (save.buffer.to_lowercase(), until.goals[0].stop);
        let rest = |size: u64| {
            let rest = size.checked_sub(save.offset).filter(|&rest| rest > 0);
            rest.with_context(|| format!("the offset lies past its end, which is {size} bytes on"))
        };
        let from = |address: u64, end: u64, tensor: Option<&Tensor>| {
            let rest = rest(tensor.map_or(end, |tensor| tensor.range().end) - address)?;
            let (element, shape) = save.layout(tensor, address + save.offset);
            let limit = shape.bytes(element).or(tensor.map(|_| rest));
            Ok((Source::From { address: address + save.offset, limit }, rest, (element, shape)))
        };
        let address = match name.strip_prefix("arg").and_then(|index| index.parse().ok()) {
            Some(index) => {
                Some(crate::calls::lookup::with_call(trace, stop.seq(), |call| argument(trace, &call, index))??)
            }
            None => number(&name).filter(|_| name.starts_with("0x")),
        };
        if let Some(address) = address.map(|address| self.allocations.unalias(address)) {
            let found = self.allocations.find(address);
            return from(
                address,
                found.with_context(|| format!("{address:#x} lies in no allocation {stop}"))?.range().end,
                self.tensors.find(address),
            );
        }
        if let Some(found) = self.tensors.iter().find(|tensor| tensor.to_string() == name) {
            return from(found.address, found.range().end, Some(found));
        }
        if let Some(found) = self.allocations.iter().find(|allocation| allocation.to_string() == name) {
            return from(found.address, found.range().end, None);
        }
        let is_named = |variable: &str| variable == save.buffer || demangle(variable) == save.buffer;
        for &code in self.codes.iter().rev() {
            let mut managed = trace.facts.codes.get(&code).into_iter().flat_map(|code| &code.managed);
            if let Some(found) = managed.find(|variable| is_named(&variable.name)) {
                return from(found.address, found.address.saturating_add(found.size), None);
            }
            // Code that cannot be read has no variables that could be.
            let variables = variables(trace, code).unwrap_or_default();
            if let Some((name, size)) = variables.into_iter().find(|(name, _)| is_named(name)) {
                return Ok((Source::Variable { code, name, size }, rest(size)?, save.layout(None, 0)));
            }
        }
        ensure!(!name.starts_with("tensor"), "no tensor of that name is alive {stop}");
        let mut alive: Vec<_> = self.allocations.iter().collect();
        alive.sort_by_key(|allocation| (allocation.kind, allocation.number));
        let mut names: Vec<_> = alive.iter().take(MAX_OFFERED).map(ToString::to_string).collect();
        names.extend((alive.len() > MAX_OFFERED).then(|| "...".into()));
        names.extend(alive.is_empty().then(|| "none".into()));
        bail!("no allocation or device variable has that name {stop}; the allocations then are: {}", names.join(", "))
    }
}

/// A kernel's argument that is a pointer.
fn argument(trace: &Trace, call: &Call, index: usize) -> Result<u64> {
    let symbol = call.inputs.any_symbol().and_then(|id| trace.facts.symbols.get(&id));
    let bytes = call.inputs.iter().find_map(|block| match block.content {
        Content::KernelArgs(bytes) => Some(bytes),
        _ => None,
    });
    let (Some(SymbolKind::Kernel { args: Some(args) }), Some(bytes)) = (symbol.map(|symbol| &symbol.kind), bytes)
    else {
        bail!("call {} ({}) launches no kernel", call.seq, trace.model[call.function].name);
    };
    let arg =
        args.get(index).with_context(|| format!("the kernel has {} arguments, which count from 0", args.len()))?;
    bytes.get(arg.range()).filter(|bytes| bytes.len() >= 8).map(word).context("that argument is no pointer")
}

/// Finds each buffer from the trace alone, so that a mistake costs no replay.
pub fn locate<'a>(trace: &Trace, until: &Until, saves: &[(&'a Save, Destination<'a>)]) -> Result<Vec<Located<'a>>> {
    let scene = if saves.is_empty() { Scene::default() } else { Scene::at(trace, until)? };
    let locate = |&(save, destination): &(&'a Save, Destination<'a>)| {
        let found = scene.find(trace, until, save).and_then(|(source, size, layout)| {
            layout.1.fitted(layout.0, size)?;
            Ok(Located { source, save, layout, destination })
        });
        found.with_context(|| format!("cannot save {}", save.buffer))
    };
    saves.iter().map(locate).collect()
}

/// Returns the names of the files that it wrote.
pub fn write(saves: &[Located], results: &Results, tally: &mut Tally) -> Result<Vec<String>> {
    let Some(buffers) = results.buffers.first() else {
        tally.notes.extend((!saves.is_empty()).then(|| "nothing was saved, since the replay ended earlier".into()));
        return Ok(Vec::new());
    };
    ensure!(buffers.len() == saves.len(), "the replay did not hand over every buffer");
    for (Located { save, layout: (element, shape), destination, .. }, buffer) in saves.iter().zip(buffers) {
        let write = || {
            let skipped = if let Origin::Variable { .. } = buffer.origin { save.offset } else { 0 };
            let mut bytes = BufReader::new(File::open(&buffer.file)?);
            bytes.seek(SeekFrom::Start(skipped))?;
            npy::write(destination.file, *element, &shape.fitted(*element, buffer.size - skipped)?, bytes)
        };
        write().with_context(|| format!("cannot write {}", destination.path.display()))?;
    }
    Ok(saves.iter().map(|located| located.destination.path.display().to_string()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpp_name_keeps_its_colons() {
        let save: Save = "ns::table+0X10:Float32:4,8=a=b.npy".parse().unwrap();
        assert_eq!((save.buffer.as_str(), save.offset, save.file.to_str()), ("ns::table", 16, Some("a=b.npy")));
        let (element, shape) = save.layout(None, 0);
        assert_eq!(shape.bytes(element), Some(128));
        assert!("dev1:f33=x".parse::<Save>().unwrap_err().to_string().contains("f33"));
        assert!("dev1".parse::<Save>().unwrap_err().to_string().contains("give a buffer and a file"));
    }
}
