//! Turns the addresses on a stack into functions, files and lines, from the program's files on this machine.

use addr2line::Loader;
use hiptape_channel::LoadedFile;
use hiptape_formats::ids::StackId;
use hiptape_formats::text::demangle;
use hiptape_formats::trace::{Fact, StackFrame};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// Roughly what a reader holds for all stacks. It takes 256 MiB of facts from a trace of any size.
const MAX_WEIGHT: usize = 192 << 20;
const FRAME_WEIGHT: usize = 256;

/// The stacks that the trace has, from all threads and processes.
#[derive(Default)]
pub struct Stacks {
    /// By each frame's index in `symbols`, and address.
    ids: FxHashMap<Vec<(usize, u64)>, StackId>,
    files: FxHashMap<LoadedFile, usize>,
    symbols: Vec<DebugInfo>,
    weight: usize,
}

struct DebugInfo {
    path: String,
    loader: Option<Loader>,
}

impl Stacks {
    /// The stack's id, and its fact if it is new. `None` once the trace has too many.
    pub fn intern(&mut self, files: &[LoadedFile], frames: &[(usize, u64)]) -> Option<(StackId, Option<Fact>)> {
        let frames: Vec<_> =
            frames.iter().filter_map(|&(file, address)| Some((self.index_of(files.get(file)?), address))).collect();
        if let Some(&id) = self.ids.get(&frames) {
            return Some((id, None));
        }
        let id = (self.weight < MAX_WEIGHT).then_some(StackId(self.ids.len() as u32))?;
        let named: Vec<_> = frames.iter().flat_map(|&(file, address)| self.symbols[file].frames_at(address)).collect();
        self.ids.insert(frames, id);
        let texts =
            named.iter().flat_map(|frame| [&frame.function, &frame.file].into_iter().flatten().chain([&frame.object]));
        self.weight += named.len() * FRAME_WEIGHT + texts.map(String::len).sum::<usize>();
        Some((id, Some(Fact::Stack { id, frames: named })))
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
