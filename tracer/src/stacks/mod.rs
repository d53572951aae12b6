//! Turns the addresses on a stack into functions, files and lines, from the program's files on this machine.

mod installed;

use addr2line::Loader;
use hiptape_channel::LoadedFile;
use hiptape_formats::ids::StackId;
use hiptape_formats::text::demangle;
use hiptape_formats::trace::{Fact, StackFrame, is_foreign_object};
use installed::Installed;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// Roughly what a reader holds for all stacks. It takes 256 MiB of facts from a trace of any size.
const MAX_WEIGHT: usize = 192 << 20;
/// Beyond this, a new stack is stored as its own line alone, and there is room for many of those.
const MAX_WHOLE_WEIGHT: usize = 160 << 20;
const FRAME_WEIGHT: usize = 256;

/// The stacks that the trace has, from all threads and processes.
#[derive(Default)]
pub struct Stacks {
    /// By each frame's number.
    ids: FxHashMap<Vec<u32>, StackId>,
    frames: FxHashMap<StackFrame, u32>,
    files: FxHashMap<LoadedFile, usize>,
    symbols: Vec<DebugInfo>,
    installed: Installed,
    weight: usize,
}

struct DebugInfo {
    path: String,
    loader: Option<Loader>,
}

impl Stacks {
    /// The frames at these addresses in these files: all of them, or only the program's own line.
    pub fn native(&mut self, files: &[LoadedFile], frames: &[(usize, u64)], is_whole: bool) -> Vec<StackFrame> {
        let frames = frames.iter().filter_map(|&(file, address)| Some((files.get(file)?, address)));
        let wanted = frames.filter(|(file, _)| is_whole || !is_foreign_object(&file.path));
        let named = wanted.flat_map(|(file, address)| {
            let index = self.index_of(file);
            let mut frames = self.symbols[index].frames_at(address);
            self.mark_installed(&mut frames);
            frames
        });
        if is_whole { named.collect() } else { named.filter(StackFrame::is_own).take(1).collect() }
    }

    /// Marks the frames that only this machine's files show to be someone else's.
    pub fn mark_installed(&mut self, frames: &mut [StackFrame]) {
        for frame in frames.iter_mut().filter(|frame| frame.is_own()) {
            let path = frame.file.as_ref().filter(|_| frame.is_python()).unwrap_or(&frame.object);
            frame.foreign = self.installed.has(path);
        }
    }

    /// Whether new stacks are no longer stored whole.
    pub fn is_crowded(&self) -> bool {
        self.weight >= MAX_WHOLE_WEIGHT
    }

    /// The stack's id, and its fact if it is new. `None` if it is empty, or there is no room for it.
    pub fn intern(&mut self, mut frames: Vec<StackFrame>) -> Option<(StackId, Option<Fact>)> {
        if self.is_crowded() && self.id_of(&frames).is_none() {
            frames = vec![StackFrame::own_among(&frames)?.clone()];
        }
        if let Some(id) = self.id_of(&frames) {
            return Some((id, None));
        }
        let id = (!frames.is_empty() && self.weight < MAX_WEIGHT).then_some(StackId(self.ids.len() as u32))?;
        let number = |frame: &StackFrame| {
            let next = self.frames.len() as u32;
            *self.frames.entry(frame.clone()).or_insert(next)
        };
        self.ids.insert(frames.iter().map(number).collect(), id);
        let texts =
            frames.iter().flat_map(|frame| [&frame.function, &frame.file].into_iter().flatten().chain([&frame.object]));
        self.weight += frames.len() * FRAME_WEIGHT + texts.map(String::len).sum::<usize>();
        Some((id, Some(Fact::Stack { id, frames })))
    }

    fn id_of(&self, frames: &[StackFrame]) -> Option<StackId> {
        let numbers: Option<Vec<_>> = frames.iter().map(|frame| self.frames.get(frame).copied()).collect();
        self.ids.get(&numbers?).copied()
    }

    fn index_of(&mut self, file: &LoadedFile) -> usize {
        if let Some(&index) = self.files.get(file) {
            return index;
        }
        let loader = is_unchanged(file).then(|| Loader::new(&file.path).ok()).flatten();
        self.files.insert(file.clone(), self.symbols.len());
        self.symbols.push(DebugInfo { path: file.path.clone(), loader });
        self.symbols.len() - 1
    }
}

/// A file that has been rebuilt since it was loaded would give wrong names.
fn is_unchanged(loaded: &LoadedFile) -> bool {
    let holds = |file: &File, (offset, note): &(u64, Vec<u8>)| {
        let mut stored = vec![0; note.len()];
        file.read_exact_at(&mut stored, *offset).is_ok() && stored == *note
    };
    loaded.path.starts_with('/')
        && File::open(&loaded.path).is_ok_and(|file| loaded.notes.iter().all(|note| holds(&file, note)))
}

impl DebugInfo {
    /// A frame for each function that was inlined there, and then for the one that holds them.
    fn frames_at(&self, offset: u64) -> Vec<StackFrame> {
        let unnamed = StackFrame { object: self.path.clone(), offset, ..StackFrame::default() };
        let Some(loader) = &self.loader else { return vec![unnamed] };
        let found = loader.find_frames(offset).ok();
        let found = found.into_iter().flat_map(|mut found| std::iter::from_fn(move || found.next().ok()?));
        let mut frames: Vec<_> = found
            .map(|frame| StackFrame {
                function: frame.function.and_then(|name| Some(readable(&name.raw_name().ok()?))),
                file: frame.location.as_ref().and_then(|location| location.file).map(String::from),
                line: frame.location.and_then(|location| location.line),
                ..unnamed.clone()
            })
            .collect();
        let mut outermost = frames.pop().unwrap_or(unnamed);
        outermost.function = outermost.function.or_else(|| loader.find_symbol(offset).map(readable));
        frames.push(outermost);
        frames
    }
}

/// Demangles Rust's names, and then C++'s.
fn readable(name: &str) -> String {
    demangle(&addr2line::demangle_auto(name.into(), None)).into()
}
