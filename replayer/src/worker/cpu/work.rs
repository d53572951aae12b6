//! One piece of work, with all that it takes to run it at any later time.

use crate::calls::collectives::Side;
use crate::calls::schedule::Entry;
use anyhow::{Context, Result, bail, ensure};
use hiptape_emulator::checks::Region as Bounds;
use hiptape_formats::api::{Action, Condition, Detail, Grid, Region, Transfer};
use hiptape_formats::ids::{Seq, SymbolId, ThreadId};
use hiptape_formats::trace::Content;
use hiptape_state::Step;
use hiptape_state::order::Link;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// HIP allows a few KiB.
const MAX_SET_UP: u64 = 1 << 20;
pub const NO_TEXTURES: &str = "textures, surfaces and arrays are not emulated";

pub struct Dispatch {
    pub kernel: SymbolId,
    pub arguments: Vec<u8>,
    pub grid: Grid,
    pub cooperates: bool,
    /// It is one of several grids that may wait for each other.
    pub has_siblings: bool,
    /// For a graph's node: what its arguments led to when it was described.
    pub captured: Option<Vec<Arc<Bounds>>>,
}

/// Some bytes that a collective sends or receives.
pub struct Exchange {
    pub id: u64,
    pub side: Side,
    pub range: Range<u64>,
}

pub enum Kind {
    Launch(Dispatch),
    /// A side with no address lies in this variable, from this offset on.
    Copy(Transfer, Option<(SymbolId, u64)>),
    Fill(Region, u64),
    HostFunction(u64),
    Wait(Region, Condition),
    Collective(Vec<Exchange>),
    Nothing,
}

pub struct Work {
    pub kind: Kind,
    pub action: Action,
    pub described_by: Seq,
    pub device: u32,
}

impl Work {
    pub fn dispatch(&self) -> Option<&Dispatch> {
        if let Kind::Launch(dispatch) = &self.kind { Some(dispatch) } else { None }
    }

    pub fn is_on_memory(&self) -> bool {
        matches!(self.kind, Kind::Launch(_) | Kind::Copy(..) | Kind::Fill(..) | Kind::Collective(_))
    }
}

/// What each thread has given for its next `hipLaunchByPtr`.
#[derive(Default)]
pub struct Configurations(FxHashMap<ThreadId, Vec<(Grid, Vec<u8>)>>);

pub fn grids(details: &[Detail]) -> impl Iterator<Item = Grid> {
    details.iter().filter_map(|detail| if let Detail::Grid(grid) = detail { Some(*grid) } else { None })
}

fn offset(details: &[Detail]) -> Option<u64> {
    details.iter().find_map(|detail| if let Detail::Offset(offset) = detail { Some(*offset) } else { None })
}

fn any_arguments(entry: &Entry) -> Option<&[u8]> {
    let mut blocks = entry.call().inputs.iter();
    blocks.find_map(|block| if let Content::KernelArgs(bytes) = block.content { Some(bytes) } else { None })
}

impl Configurations {
    pub fn follow(&mut self, entry: &Entry, steps: &[Step], details: &[Detail]) -> Result<()> {
        let thread = entry.call().thread;
        if steps.iter().any(|step| step.action == Action::ConfiguresLaunch) {
            self.0.entry(thread).or_default().extend(grids(details).map(|grid| (grid, Vec::new())));
        } else if let Some((offset, bytes)) = offset(details).zip(any_arguments(entry))
            && let Some((_, arguments)) = self.0.get_mut(&thread).and_then(|stack| stack.last_mut())
        {
            ensure!(offset <= MAX_SET_UP, "a kernel has more than 1 MiB of arguments");
            let place = offset as usize..offset as usize + bytes.len();
            arguments.resize(arguments.len().max(place.end), 0);
            arguments[place].copy_from_slice(bytes);
        }
        Ok(())
    }

    /// The work of the step at `index`.
    pub fn kind_of(&mut self, entry: &Entry, (steps, index): (&[Step], usize), details: &[Detail]) -> Result<Kind> {
        let inputs = entry.call().inputs;
        let has = |is_it: fn(&Action) -> bool| steps.iter().any(|step| is_it(&step.action));
        Ok(match (steps[index].action, Link::of(&steps[index..])) {
            (Action::Launches { kernel }, _) => {
                let launches =
                    |steps: &[Step]| steps.iter().filter(|it| matches!(it.action, Action::Launches { .. })).count();
                let (grid, arguments) =
                    self.launch(entry, launches(&steps[..index]), details).context("its grid is not known")?;
                let kernel = inputs.symbol(kernel).context("the trace lacks its kernel")?;
                let cooperates = details.contains(&Detail::Cooperates);
                let has_siblings = cooperates && launches(steps) > 1;
                Kind::Launch(Dispatch { kernel, arguments, grid, cooperates, has_siblings, captured: None })
            }
            (Action::Copies(transfer), _) if transfer.dst.bytes() == 0 => Kind::Nothing,
            (Action::Copies(transfer), _) => {
                let variable = inputs.any_symbol().zip(offset(details));
                ensure!(variable.is_some() || transfer.dst.base != 0 && transfer.src.base != 0, NO_TEXTURES);
                Kind::Copy(transfer, variable)
            }
            (Action::Fills(_), _) if has(|it| matches!(it, Action::AddsTo(_))) => {
                bail!("a write that adds to a value is not emulated")
            }
            (Action::Fills(region), _) => {
                let mut patterns =
                    details.iter().filter_map(|it| if let Detail::Pattern(it) = it { Some(*it) } else { None });
                Kind::Fill(region, patterns.next().context("its value is not known")?)
            }
            (Action::CallsHost { function }, _) => {
                Kind::HostFunction(inputs.host_function(function).context("the trace lacks its host function")?)
            }
            (_, Some(Link::Expects { word, condition })) => Kind::Wait(word, condition),
            (Action::Queues, _) if has(|it| matches!(it, Action::Exposes { .. })) => {
                bail!("batches of memory operations are not emulated")
            }
            _ => Kind::Nothing,
        })
    }

    /// The grid and the arguments of a call's launch of this number.
    fn launch(&mut self, entry: &Entry, number: usize, details: &[Detail]) -> Option<(Grid, Vec<u8>)> {
        if entry.function()?.traits.as_configured {
            return self.0.get_mut(&entry.call().thread)?.pop();
        }
        let mut pointers =
            details.iter().filter_map(|it| if let Detail::Arguments(at) = it { Some(*at) } else { None });
        let arguments = pointers.nth(number).map_or(any_arguments(entry), |at| entry.call().inputs.kernel_args(at));
        Some((grids(details).nth(number)?, arguments.unwrap_or_default().into()))
    }
}
