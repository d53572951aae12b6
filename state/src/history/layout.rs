//! Lays out a checkpoint: the recorded calls that are still needed, and then the made-up ones.

use super::living::Living;
use super::restore::{self, Contents, Home, Piece};
use crate::state::State;
use crate::streams::Streams;
use crate::tensors;
use anyhow::Result;
use hiptape_formats::api::{Action, MemoryKind, Model};
use hiptape_formats::checkpoint::{Checkpoint, Place};
use hiptape_formats::ids::{CallerId, CodeId, ThreadId};
use hiptape_formats::rewrite::Draft;
use hiptape_formats::trace::{CodeOrigin, Content, Facts, SymbolKind};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// A checkpoint's calls, in the order of their entries. Their times count from 0, and overlap as the recorded ones did.
#[derive(Default)]
pub struct Setup {
    pub calls: Vec<Draft>,
    /// Its time is the first that no call has.
    pub checkpoint: Checkpoint,
    /// What could make a replay from it differ.
    pub caveat: Option<String>,
}

impl Setup {
    pub fn delay(&mut self, by_ns: u64) {
        self.checkpoint.time_ns += by_ns;
        for call in &mut self.calls {
            call.start_ns += by_ns;
            call.exit.iter_mut().for_each(|exit| exit.end_ns += by_ns);
        }
    }
}

pub(super) struct Layout<'a> {
    model: &'a Model,
    living: &'a Living,
    /// The thread and the caller of the made-up calls.
    maker: (ThreadId, CallerId),
    calls: Vec<Draft>,
    now_ns: u64,
    /// The recorded calls that have begun: when each ends, and its place in `calls`.
    open: BTreeMap<u64, usize>,
    /// Has each thread's device, as the calls so far leave it.
    state: State,
}

impl<'a> Layout<'a> {
    pub fn new(model: &'a Model, living: &'a Living, maker: (ThreadId, CallerId)) -> Self {
        let (calls, now_ns, open, state) = Default::default();
        Self { model, living, maker, calls, now_ns, open, state }
    }

    pub fn of(mut self, facts: &Facts, contents: Contents) -> Result<Setup> {
        let living = self.living;
        let kept: BTreeSet<_> = living.records.iter().map(|record| record.call.seq).collect();
        for record in living.records.iter().filter(|record| record.part_of.is_none_or(|outer| kept.contains(&outer))) {
            self.end_calls_before(record.call.start_ns);
            self.use_device(record.call.thread, record.device)?;
            self.begin(record.call.clone());
        }
        self.end_calls_before(u64::MAX);
        let mut pieces = contents.0;
        let textures = self.module_textures();
        pieces.retain(|piece| self.is_replayed(piece.place, facts, &textures));
        // A replay follows a pointer among uploaded bytes only to what it knows already.
        pieces.sort_by_key(|piece| !matches!(piece.place, Place::Watched { .. }));
        self.wait_for_devices(&pieces)?;
        self.locate_variables(&pieces, facts)?;
        for piece in &pieces {
            let device = device_of(piece.place).unwrap_or(self.streams().current_device(self.maker.0));
            self.make_up(device, piece.call(self.model, facts)?)?;
        }
        for (&handle, event) in living.events.iter().filter(|(_, event)| event.is_recorded) {
            self.make_up(event.device, Draft::made_up(self.model, "hipEventRecord", &[handle, 0])?)?;
        }
        self.wait_for_devices(&pieces)?;
        for thread in living.threads.iter().copied().chain([self.maker.0]) {
            self.use_device(thread, living.state.streams.current_device(thread))?;
        }
        self.end_with_counts()?;
        let collectives = living.collectives.counts.iter().map(|(tally, count)| (*tally, *count)).collect();
        let checkpoint = Checkpoint {
            time_ns: self.now_ns,
            calls: self.calls.len() as u64,
            bytes: pieces.iter().map(Piece::len).sum(),
            collectives,
        };
        let is_shared = living.state.allocations.iter().any(|found| found.kind == MemoryKind::Imported);
        let caveat = is_shared
            .then(|| "processes that share memory may have taken their checkpoints at different moments".into());
        Ok(Setup { calls: self.calls, checkpoint, caveat })
    }

    fn streams(&self) -> &Streams {
        &self.state.streams
    }

    fn tick(&mut self) -> u64 {
        self.now_ns += 1;
        self.now_ns - 1
    }

    fn end_calls_before(&mut self, recorded_ns: u64) {
        while let Some(index) = self.open.first_entry().filter(|it| *it.key() <= recorded_ns).map(|it| it.remove()) {
            let end_ns = self.tick();
            self.calls[index].exit.iter_mut().for_each(|exit| exit.end_ns = end_ns);
        }
    }

    fn begin(&mut self, call: Draft) {
        let end_ns = call.exit.as_ref().map_or(0, |exit| exit.end_ns);
        self.push(call);
        // A damaged trace can give two calls one end.
        let free = (end_ns..=u64::MAX).chain(0..).find(|it| !self.open.contains_key(it)).unwrap_or(end_ns);
        self.open.insert(free, self.calls.len() - 1);
    }

    fn push(&mut self, mut call: Draft) {
        call.depth = self.open.values().filter(|&&index| self.calls[index].thread == call.thread).count() as u16;
        call.start_ns = self.tick();
        let steps = self.state.steps_of(self.model, &self.model[call.function], &call.view());
        steps.iter().for_each(|step| self.state.streams.apply(call.thread, step, 0));
        self.calls.push(call);
    }

    fn push_made_up(&mut self, thread: ThreadId, mut call: Draft) {
        let end_ns = self.now_ns + 1;
        call.exit.iter_mut().for_each(|exit| exit.end_ns = end_ns);
        self.push(Draft { thread, caller: self.maker.1, ..call });
        self.tick();
    }

    fn use_device(&mut self, thread: ThreadId, device: u32) -> Result<()> {
        if self.streams().current_device(thread) != device {
            self.push_made_up(thread, Draft::made_up(self.model, "hipSetDevice", &[device.into()])?);
        }
        Ok(())
    }

    fn make_up(&mut self, device: u32, call: Draft) -> Result<()> {
        self.use_device(self.maker.0, device).map(|()| self.push_made_up(self.maker.0, call))
    }

    /// Allocations from pools, fills and the libraries' own work all take effect in streams.
    fn wait_for_devices(&mut self, pieces: &[Piece]) -> Result<()> {
        let recorded = self.living.events.values().filter(|event| event.is_recorded).map(|event| event.device);
        let devices: BTreeSet<_> = pieces.iter().filter_map(|piece| device_of(piece.place)).chain(recorded).collect();
        devices.into_iter().try_for_each(|device| self.make_up(device, restore::wait(self.model)?))
    }

    /// The names by which texture references were asked of modules.
    fn module_textures(&self) -> BTreeSet<&'a [u8]> {
        let calls = self.living.records.iter().map(|record| record.call.view());
        let asking =
            calls.filter(|call| self.model[call.function].does(|it| matches!(it, Action::NamesTexture { .. })));
        asking.filter_map(|call| call.inputs.pointee(self.model[call.function].word("name", call.args)?)).collect()
    }

    /// A replay has none of RCCL's own memory or code. And a texture reference holds what HIP puts there as it is bound.
    fn is_replayed(&self, place: Place, facts: &Facts, textures: &BTreeSet<&[u8]>) -> bool {
        match place {
            Place::Device { address, .. } => {
                self.living.state.allocations.find(address).is_some_and(|found| self.living.is_replayed(found))
            }
            Place::Variable { symbol, .. } => facts.symbols.get(&symbol).is_some_and(|symbol| {
                let is_texture = symbol.kind == SymbolKind::Texture || textures.contains(symbol.name.as_bytes());
                // A table of virtual functions holds addresses of the code as it was loaded then.
                !is_texture
                    && !symbol.name.starts_with("_ZTV")
                    && facts.codes.get(&symbol.code).is_some_and(|code| code.size > 0)
            }),
            Place::Array { .. } | Place::Watched { .. } => true,
        }
    }

    fn locate_variables(&mut self, pieces: &[Piece], facts: &Facts) -> Result<()> {
        let (homes, mut last) = (self.homes(), None);
        for piece in pieces {
            let Place::Variable { symbol: id, device, address } = piece.place else { continue };
            let (symbol, known) = (&facts.symbols[&id], self.living.state.allocations.find(address));
            let is_located = known.is_some_and(|it| it.kind == MemoryKind::Variable && it.address == address);
            if last.replace(piece.place) == Some(piece.place) || is_located && self.living.has_allocation(address) {
                continue;
            }
            let size = if let SymbolKind::Variable { size } = symbol.kind { size } else { piece.end() };
            let is_loaded = facts.codes[&symbol.code].origin == CodeOrigin::Loaded;
            let home = homes.get(&symbol.code).copied().filter(|_| is_loaded).unwrap_or(Home::Registered);
            self.make_up(device, restore::locate(self.model, (id, &symbol.name), home, address, size)?)?;
        }
        Ok(())
    }

    /// The module or the library that each code is loaded as.
    fn homes(&self) -> FxHashMap<CodeId, Home> {
        let mut homes = FxHashMap::default();
        for call in self.living.records.iter().map(|record| record.call.view()) {
            let function = &self.model[call.function];
            let code = call
                .inputs
                .iter()
                .chain(call.outputs().iter())
                .find_map(|block| if let Content::Code(id) = block.content { Some(id) } else { None });
            for step in code.iter().flat_map(|_| self.state.steps_of(self.model, function, &call)) {
                if let Action::LoadsModule { module } = step.action {
                    homes.extend(code.zip(Some(Home::loaded_by(function, module))));
                }
            }
        }
        homes
    }

    /// The next names are those that the whole run gave.
    fn end_with_counts(&mut self) -> Result<()> {
        let Living { state, handles, .. } = self.living;
        let mut counts: Vec<_> = handles.counts().map(|(ty, count)| (self.model[ty].as_str(), count)).collect();
        state.allocations.counts().chain([(tensors::PREFIX, state.tensors.count)]).for_each(|it| counts.push(it));
        counts.sort();
        let locates = self
            .calls
            .iter()
            .any(|call| call.view().outputs().iter().any(|it| matches!(it.content, Content::FoundSize(_))));
        if locates || counts.iter().any(|(_, count)| *count > 0) {
            let mut call = restore::wait(self.model)?;
            counts
                .into_iter()
                .for_each(|(kind, count)| call.inputs.push(count.into(), Content::Count(kind.as_bytes())));
            self.push_made_up(self.maker.0, call);
        }
        Ok(())
    }
}

fn device_of(place: Place) -> Option<u32> {
    match place {
        Place::Device { device, .. } | Place::Variable { device, .. } | Place::Array { device, .. } => Some(device),
        Place::Watched { .. } => None,
    }
}
