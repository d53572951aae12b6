//! A shortcut for launches, and for calls that only write fixed-size outputs. Most calls of most programs are these.
//! Their arguments are built by a recipe that is made once from the model, in buffers that are used again.
//! The full way takes over for any call that holds more, and for any result that is not the recorded one.

use super::Engine;
use super::issued::Issued;
use crate::calls::schedule::Schedule;
use crate::worker::gpu::arguments::{Arguments, LAUNCH_PARAMS};
use crate::worker::gpu::runtime::{Callable, Frame};
use hiptape_formats::api::{Field, FixedOutput, Function, Model, Plain, PlainLaunch, Role, Type, Variation};
use hiptape_formats::bytes::{put_word, word};
use hiptape_formats::ids::{FunctionId, HandleTypeId, Seq, SymbolId};
use hiptape_formats::trace::{Call, Content, SymbolKind};
use hiptape_state::{State, Stream};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

const MAX_OUTPUTS: usize = 4;
/// An output has at most half of this, which leaves slack as on the full way.
const OUTPUT_WORDS: usize = 8;

struct Output {
    offset: usize,
    size: usize,
    handle: Option<HandleTypeId>,
    is_compared: bool,
}

#[derive(Default)]
pub struct Recipe {
    handles: Vec<(usize, HandleTypeId)>,
    outputs: Vec<Output>,
    launch: Option<PlainLaunch>,
    per_thread: bool,
    /// How many of the outputs are numbers that must be the recorded ones.
    exact_outputs: u64,
}

/// What a routine call holds.
#[derive(Default)]
pub struct Routine<'a> {
    pub kernel: Option<(SymbolId, Stream)>,
    /// The pointer that led to the kernel's arguments, and those.
    pub arguments: (u64, &'a [u8]),
    outputs: [&'a [u8]; MAX_OUTPUTS],
}

static RECIPES: LazyLock<Vec<Option<Recipe>>> =
    LazyLock::new(|| Model::builtin().functions.iter().map(Recipe::new).collect());

impl Recipe {
    #[inline]
    pub fn of(id: FunctionId) -> Option<&'static Self> {
        RECIPES.get(id.index())?.as_ref()
    }

    fn new(function: &Function) -> Option<Self> {
        let (model, traits) = (Model::builtin(), function.traits);
        let is_special = traits.polls || traits.lends_arguments || function.no_replay.is_some();
        let plain = Plain::of(model, function).filter(|_| !is_special)?;
        let mut recipe = Self { per_thread: function.per_thread, ..Self::default() };
        for Field { ty, meaning, offset, .. } in &function.params {
            match (ty, &meaning.role) {
                (&Type::Handle(handle), Role::Plain) => recipe.handles.push((*offset, handle)),
                (_, Role::Plain | Role::Flags(_) | Role::Points { .. }) => {}
                (_, Role::Kernel | Role::KernelParams { .. } | Role::KernelExtra { .. }) => {}
                // An address or an extent may have to be translated.
                _ => return None,
            }
        }
        match plain {
            Plain::Launch(launch) => recipe.launch = Some(launch),
            Plain::Outputs { outputs, .. } => outputs.iter().try_for_each(|output| recipe.add_output(output))?,
        }
        Some(recipe)
    }

    fn add_output(&mut self, &FixedOutput { param, ty, meaning }: &FixedOutput) -> Option<()> {
        let (size, handle) = (Model::builtin().size_of(ty), if let Type::Handle(ty) = *ty { Some(ty) } else { None });
        let fits = (2..=4 * OUTPUT_WORDS).contains(&size) && self.outputs.len() < MAX_OUTPUTS;
        (fits && matches!(meaning.role, Role::Plain)).then_some(())?;
        let variation = param.meaning.variation.max(meaning.variation);
        self.exact_outputs += u64::from(handle.is_none() && variation == Variation::Exact);
        let is_compared = handle.is_some() || variation != Variation::Free;
        self.outputs.push(Output { offset: param.offset, size, handle, is_compared });
        Some(())
    }

    /// `None` unless the call succeeded, holds no more than the recipe knows, and leaves the state as it is.
    #[inline(always)]
    pub fn read<'a>(&self, call: &Call<'a>, state: &State) -> Option<Routine<'a>> {
        let exit = call.exit.filter(|exit| exit.result == [0; 4])?;
        let (mut routine, at) = (Routine::default(), |offset: usize| word(&call.args[offset..]));
        if let Some(launch) = &self.launch {
            let stream = state.streams.resolve(call.thread, at(launch.stream), self.per_thread);
            let records_event = launch.events.iter().any(|&offset| at(offset) != 0);
            (!records_event && state.streams.capture_of(stream).is_none()).then_some(())?;
            for block in call.inputs.iter() {
                match block.content {
                    Content::Symbol(id) if block.address == at(launch.kernel) => routine.kernel = Some((id, stream)),
                    Content::KernelArgs(bytes) => routine.arguments = (block.address, bytes),
                    Content::Stack(_) => {}
                    _ => return None,
                }
            }
            routine.kernel?;
        } else if !call.inputs.0.is_empty() {
            return None;
        }
        let mut blocks = exit.outputs.iter();
        for (output, recorded) in self.outputs.iter().zip(&mut routine.outputs) {
            let block = blocks.next().filter(|block| block.address == at(output.offset))?;
            let Content::Pointee(bytes) = block.content else { return None };
            *recorded = Some(bytes).filter(|bytes| bytes.len() == output.size)?;
        }
        blocks.next().is_none().then_some(routine)
    }
}

struct Kernel {
    offsets: Vec<u64>,
    size: usize,
    /// What stands for it here, in this run and for this recorded address or handle.
    live: u64,
    live_for: (u64, u64),
}

/// The last call that a run had of one function. A chunk holds repeated arguments and results once, so a call that is
/// the same again shows by their addresses, with nothing decoded.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Repeat([usize; 2]);

impl Repeat {
    /// How many functions are remembered at once. A `<<<>>>` launch takes three.
    pub const SLOTS: usize = 16;

    #[inline(always)]
    pub fn of(call: &Call) -> Self {
        Self([call.args.as_ptr().addr(), call.exit.map_or(0, |exit| exit.result.as_ptr().addr())])
    }
}

/// The buffers for one function's calls.
#[derive(Default)]
struct Bench {
    /// The run and the call that they are ready for.
    ready_for: (u64, FunctionId, Repeat),
    function: Option<(&'static Recipe, &'static Callable)>,
    args: Vec<u8>,
    frame: Frame,
    outputs: [[u64; OUTPUT_WORDS]; MAX_OUTPUTS],
    /// What the outputs held when they were last found to be right.
    right_outputs: [[u64; OUTPUT_WORDS]; MAX_OUTPUTS],
    kernel_args: Vec<u64>,
    pointers: Vec<u64>,
}

/// One thread's buffers, and what it knows of each kernel.
#[derive(Default)]
pub struct Workbench {
    kernels: FxHashMap<SymbolId, Option<Kernel>>,
    benches: [Bench; Repeat::SLOTS],
    /// Counts the runs. Handles and addresses change only between them.
    run: u64,
}

fn as_bytes(words: &mut [u64]) -> &mut [u8] {
    // SAFETY: any bytes make a word, and these are as many as the words have.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) }
}

impl Engine {
    /// Replays the routine calls that come next on the thread whose turn it is, up to its `last` call.
    /// Nothing else may need the engine meanwhile.
    pub fn run_routine(&mut self, schedule: &mut Schedule, last: Seq, workbench: &mut Workbench) -> anyhow::Result<()> {
        let (progress, mut surprise) = (self.reporter.progress(), None);
        let Workbench { kernels, benches, run } = workbench;
        *run += 1;
        let (mut same_statuses, mut same_outputs) = (0, 0);
        schedule.take_run(|call, id| {
            if surprise.is_some() || call.seq == last {
                return None;
            }
            let (bench, this) = (&mut benches[id.index() % Repeat::SLOTS], (*run, id, Repeat::of(call)));
            let (recipe, callable) = match bench.function.filter(|_| bench.ready_for.1 == id) {
                Some(known) => known,
                None => (Recipe::of(id)?, self.runtime.function(id)?),
            };
            let is_repeat = bench.ready_for == this;
            if !is_repeat {
                self.build(recipe, call, bench, kernels, *run)?;
                callable.prepare(&bench.args, &mut bench.frame);
                (bench.ready_for, bench.function) = (this, Some((recipe, callable)));
            }
            progress.seq.store(call.seq.0, Relaxed);
            // No other thread counts while this one has the engine, so plain stores do.
            progress.turns.store(progress.turns.load(Relaxed) + 2, Relaxed);
            progress.calls.store(progress.calls.load(Relaxed) + 1, Relaxed);
            // SAFETY: every pointer leads into the bench.
            let status = unsafe { callable.call_with(&mut bench.frame) };
            let is_as_before = recipe.outputs.is_empty() || is_repeat && bench.outputs == bench.right_outputs;
            if status != 0 || !is_as_before && !self.has_recorded_outputs(recipe, call, bench) {
                surprise = Some((call.seq, id, callable, status));
            } else {
                (same_statuses, same_outputs) = (same_statuses + 1, same_outputs + recipe.exact_outputs);
            }
            Some(())
        })?;
        progress.same_statuses.fetch_add(same_statuses, Relaxed);
        progress.same_outputs.fetch_add(same_outputs, Relaxed);
        if let Some((seq, id, callable, status)) = surprise {
            let mut arguments = Arguments::default();
            arguments.bytes.clone_from(&benches[id.index() % Repeat::SLOTS].args);
            let issued = Issued::new(schedule.entry_at(seq)?, &Model::builtin()[id], callable, arguments);
            self.finish(Issued { result: status.to_le_bytes().into(), ..issued });
        }
        Ok(())
    }

    #[inline(always)]
    fn build(
        &self,
        recipe: &Recipe,
        call: &Call,
        bench: &mut Bench,
        kernels: &mut FxHashMap<SymbolId, Option<Kernel>>,
        run: u64,
    ) -> Option<()> {
        let routine = recipe.read(call, &self.follower.state)?;
        let at = |offset: usize| word(&call.args[offset..]);
        bench.args.clear();
        bench.args.extend_from_slice(call.args);
        for &(offset, ty) in &recipe.handles {
            put_word(&mut bench.args, offset, self.handles.get(ty, at(offset))?);
        }
        for ((output, buffer), recorded) in recipe.outputs.iter().zip(&mut bench.outputs).zip(routine.outputs) {
            // As on the full way, an output starts as it ended in the recording, but for a handle.
            match output.handle {
                Some(_) => buffer[0] = 0,
                None => hiptape_formats::bytes::copy_short(&mut as_bytes(buffer)[..output.size], recorded),
            }
            put_word(&mut bench.args, output.offset, buffer.as_mut_ptr() as u64);
        }
        let Some((launch, (symbol, _))) = recipe.launch.as_ref().zip(routine.kernel) else { return Some(()) };
        let kernel = kernels.entry(symbol).or_insert_with(|| self.kernel(symbol)).as_mut()?;
        if kernel.live_for != (run, at(launch.kernel)) {
            kernel.live = self.handles.function(at(launch.kernel)).or_else(|| self.code.known_shadow(symbol))?;
            kernel.live_for = (run, at(launch.kernel));
        }
        put_word(&mut bench.args, launch.kernel, kernel.live);

        let (led_by, bytes) = routine.arguments;
        let (params, extra) = (at(launch.params), launch.extra.map_or(0, at));
        (led_by != 0 && kernel.size <= bytes.len() && [[led_by, 0], [0, led_by]].contains(&[params, extra]))
            .then_some(())?;
        bench.kernel_args.resize(bytes.len() / 8 + crate::worker::gpu::arguments::SLACK_WORDS, 0);
        let copy = &mut as_bytes(&mut bench.kernel_args)[..bytes.len()];
        copy.copy_from_slice(bytes);
        self.memory.addresses.translate(copy, 0, 1);
        let start = copy.as_mut_ptr() as u64;
        bench.pointers.clear();
        if params != 0 {
            bench.pointers.extend(kernel.offsets.iter().map(|offset| start + offset).chain([0]));
        } else {
            let [pointer_key, size_key, end] = LAUNCH_PARAMS;
            bench.pointers.extend([pointer_key, start, size_key, 0, end, bytes.len() as u64]);
            bench.pointers[3] = bench.pointers[5..].as_ptr() as u64;
        }
        put_word(
            &mut bench.args,
            launch.extra.filter(|_| params == 0).unwrap_or(launch.params),
            bench.pointers.as_ptr() as u64,
        );
        Some(())
    }

    /// `None` for one with managed variables, which each device must be told of.
    fn kernel(&self, id: SymbolId) -> Option<Kernel> {
        let facts = &self.trace.facts;
        let symbol = facts
            .symbols
            .get(&id)
            .filter(|symbol| facts.codes.get(&symbol.code).is_some_and(|code| code.managed.is_empty()))?;
        let SymbolKind::Kernel { args: Some(args) } = &symbol.kind else { return None };
        let size = args.iter().map(|arg| arg.range().end).max().unwrap_or(0);
        Some(Kernel { offsets: args.iter().map(|arg| arg.offset.into()).collect(), size, live: 0, live_for: (0, 0) })
    }

    fn has_recorded_outputs(&self, recipe: &Recipe, call: &Call, bench: &mut Bench) -> bool {
        let Some(routine) = recipe.read(call, &self.follower.state) else { return false };
        bench.right_outputs = bench.outputs;
        recipe.outputs.iter().zip(&mut bench.outputs).zip(routine.outputs).all(
            |((output, live), recorded)| match output.handle {
                Some(ty) => self.handles.get(ty, word(recorded)) == Some(live[0]),
                None => !output.is_compared || as_bytes(live)[..output.size] == *recorded,
            },
        )
    }
}
