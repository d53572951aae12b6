//! What a process's calls tell of its buffers before any is replayed: where pools split, and what libraries were told.

use super::handed::Handouts;
use super::schedule::{Scope, walk, walk_level};
use super::tensors::Tensors;
use crate::protocol::level::Called;
use anyhow::Result;
use hiptape_formats::api::Action;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::operations::Element;
use hiptape_formats::trace::Trace;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

#[derive(Debug, Default)]
pub struct Clues {
    /// By each allocation's start and name, the places in it that kernels and copies were pointed at.
    splits: FxHashMap<(u64, String), BTreeSet<u64>>,
    /// By a launch inside a library call, the buffers that the call's descriptors gave a type.
    described: FxHashMap<Seq, Box<[(u64, Element)]>>,
}

impl Clues {
    pub fn of_each_process(trace: &Trace) -> Result<Vec<Self>> {
        (0..trace.facts.processes.len() as u32).map(|index| Self::of(trace, ProcessId(index))).collect()
    }

    pub fn of(trace: &Trace, process: ProcessId) -> Result<Self> {
        let (mut clues, mut handouts) = (Self::default(), Handouts::default());
        walk(trace, process, |follower, entry, steps| {
            let mut split = |address: u64| {
                if let Some(found) = follower.state.allocations.find(address) {
                    clues.splits.entry((found.address, found.to_string())).or_default().insert(address);
                }
            };
            handouts.for_each_running(trace, follower, (entry, steps), &mut |action, _, handed| match action {
                Action::Launches { .. } => handed.iter().for_each(|handed| split(handed.pointer)),
                Action::Copies(copy) => [copy.src.base, copy.dst.base].into_iter().for_each(&mut split),
                _ => {}
            });
            true
        })?;
        let (mut tensors, mut inside) = (Tensors::default(), FxHashMap::<Seq, Vec<Seq>>::default());
        // A library call comes after the calls inside it.
        walk_level(trace, process, Scope { called: Called::ALL, ..Scope::default() }, |_, entry, _| {
            let call = entry.call();
            match entry.within {
                Some(outer) => inside.entry(outer).or_default().extend(call.inputs.any_symbol().map(|_| call.seq)),
                None => {
                    let (typed, launches) = (tensors.follow(entry), inside.remove(&call.seq).unwrap_or_default());
                    let launches = launches.into_iter().filter(|_| !typed.is_empty());
                    clues.described.extend(launches.map(|launch| (launch, typed.as_slice().into())));
                }
            }
            true
        })?;
        Ok(clues)
    }

    /// `None` unless the program pointed at several places in an allocation.
    pub fn splits(&self, base: u64, name: &str) -> Option<&BTreeSet<u64>> {
        self.splits.get(&(base, name.into())).filter(|splits| splits.len() > 1)
    }

    pub fn described(&self, launch: Seq, pointer: u64) -> Option<Element> {
        self.described.get(&launch)?.iter().find(|(address, _)| *address == pointer).map(|(_, element)| *element)
    }
}
