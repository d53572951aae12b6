//! Compares two traces by what the GPU computed: for `diff --results`, and to weigh what plain `diff` has found.

use super::describe::{Part, Trail, Whereabouts};
use super::lanes::Threads;
use super::pairing::{self, Odd, lacking, odd_ones, odd_result};
use super::report::Difference;
use super::token::Identities;
use super::work::{Item, Launch, Work};
use crate::filter::Filter;
use crate::follow::{Follower, Seen};
use crate::source::Source;
use crate::units::counted;
use anyhow::{Result, ensure};
use hiptape_formats::ids::Seq;
use hiptape_formats::observation::OtherOutput;
use std::ops::ControlFlow;

/// A launch of each trace, by its call and the one that described it.
pub type Pair = [(Seq, Seq); 2];

/// Finds the first output that differs among these pairs. An error says why it cannot.
pub type FindOutput<'a> = &'a mut dyn FnMut(&[Pair]) -> Result<Option<OtherOutput>>;

pub struct Results<'a> {
    sources: [&'a Source; 2],
    works: [Work; 2],
}

/// Reads a trace up to a call. `node` is the call that described the launch, if that is another.
fn place(source: &Source, seq: Seq, node: Seq, part: impl Fn(&Seen) -> Result<Part>) -> Result<Whereabouts> {
    let (mut follower, mut trail, mut node_site) = (Follower::default(), Trail::default(), None);
    loop {
        let visit = |seen: &Seen| {
            if seen.call.seq == seq {
                return ControlFlow::Break(
                    part(seen).map(|part| trail.place(seen, part).in_node(node, node_site.take())),
                );
            }
            node_site = node_site.take().or_else(|| (seen.call.seq == node).then(|| seen.whereabouts()));
            trail.pass(seen, false);
            ControlFlow::Continue(())
        };
        if let ControlFlow::Break(place) = follower.chunk(source, visit)? {
            return place;
        }
    }
}

/// The piece of an item's bytes at an offset, as far as its own call holds it.
fn piece_of(seen: &Seen, what: &'static str, item: &Item, offset: u64) -> Result<Part> {
    let mut part = Part::of_bytes(seen, what, &Identities::default(), item.address, offset, &[]);
    let blocks = seen.call.inputs.iter().chain(seen.call.outputs().iter());
    for data in blocks.filter(|block| block.address == item.address).filter_map(|block| block.content.data()) {
        seen.source.trace.blobs().for_each_piece(data, |at, piece| {
            if at == offset {
                part = Part::of_bytes(seen, what, &Identities::default(), item.address, at, piece);
            }
        })?;
    }
    Ok(part)
}

impl<'a> Results<'a> {
    pub fn of(sources: [&'a Source; 2], threads: &[Threads; 2], filter: &Filter) -> Result<Self> {
        let [a, b] = [0, 1].map(|side| Work::of(sources[side], &threads[side], filter));
        Ok(Self { sources, works: [a?, b?] })
    }

    fn describe(&self, what: &'static str, odd: Odd) -> Result<Difference> {
        let pieces = odd.map(|item| item.map_or(&[][..], |item| &item.pieces));
        let same = pieces[0].iter().zip(pieces[1]).take_while(|(a, b)| a == b).count();
        let offset = pieces[0].get(same).filter(|_| same < pieces[1].len()).map_or(0, |(offset, _)| *offset);
        let [a, b] = [0, 1].map(|side| {
            let at = |item: &Item| {
                place(self.sources[side], item.seq, item.seq, |seen| match what {
                    "call" => Ok(Part::of_call(seen, &[])),
                    "result" => Ok(Part::of_call(seen, &[super::call::Turn::Result])),
                    _ => piece_of(seen, what, item, offset),
                })
            };
            odd[side].map(at).transpose()
        });
        Ok(Difference::between([a?, b?]))
    }

    /// In any order.
    fn odd_among(&self, list: fn(&Work) -> &[Item]) -> Option<Odd<'_>> {
        let odd = [0, 1].map(|side| lacking(list(&self.works[side]), list(&self.works[1 - side])).next());
        odd.iter().any(Option::is_some).then_some(odd)
    }

    /// How many results both traces have.
    pub fn count(&self) -> u64 {
        let [a, b] = &self.works;
        (a.read_backs.len().min(b.read_backs.len()) + a.shared.keys().filter(|key| b.shared.contains_key(key)).count())
            as u64
    }

    fn last_result(&self, side: usize) -> Option<Seq> {
        let work = &self.works[side];
        work.read_backs.iter().chain(work.shared.values()).map(|item| item.seq).max()
    }

    /// The first trace's last read-back before the first result that differs.
    pub fn last_same(&self) -> Option<Seq> {
        let (_, [odd, _]) = odd_result(&self.works)?;
        self.works[0].read_backs.iter().map(|item| item.seq).filter(|seq| odd.is_none_or(|odd| *seq < odd.seq)).max()
    }

    pub fn have_the_same_work(&self) -> bool {
        self.odd_among(|work| &work.queued).is_none()
    }

    /// The first upload, status or result that differs.
    pub fn first_in_data(&self) -> Result<Option<Difference>> {
        let uploads = odd_ones(self.works.each_ref().map(|work| &work.uploads[..])).map(|odd| ("upload", odd));
        let failures = self.odd_among(|work| &work.failures).map(|odd| ("result", odd));
        let all = uploads.into_iter().chain(failures).chain(odd_result(&self.works));
        let first = all.min_by_key(|(_, odd)| odd[0].or(odd[1]).map(|item| item.seq));
        first.map(|(what, odd)| self.describe(what, odd)).transpose()
    }

    /// Whether results come after these calls of each trace, and after all work that only one has.
    pub fn speak_for(&self, calls: [Option<Seq>; 2]) -> bool {
        self.count() > 0
            && (0..2).all(|side| {
                let own = lacking(&self.works[side].queued, &self.works[1 - side].queued).map(|item| item.seq);
                own.chain(calls[side]).max() <= self.last_result(side)
            })
    }

    fn blame(&self, launches: [&Launch; 2], output: &OtherOutput) -> Result<Difference> {
        let [a, b] = [0, 1].map(|side| {
            let Launch { seq, described_by, kernel, .. } = *launches[side];
            let name = output.tensor.as_ref().map_or(output.buffer.clone(), |form| format!("a {form} tensor"));
            place(self.sources[side], seq, described_by, |seen| {
                Ok(Part::of_output(seen, kernel, &name, &output.bytes[side]))
            })
        });
        Ok(Difference::between([Some(a?), Some(b?)]).at(output.offset))
    }

    /// The first kernel whose output differs, or else the first result that does. Also returns how many launches pair up.
    pub fn first_kernel(&self, find: FindOutput, notes: &mut Vec<String>) -> Result<(Option<Difference>, u64)> {
        let (mut launches, result) = (pairing::launches(self.sources, &self.works), odd_result(&self.works));
        let paired = launches.len() as u64;
        ensure!(
            paired > 0 || self.count() > 0 || result.is_some(),
            "there is nothing to compare: the traces have no launch and no result in common"
        );
        if let Some(odd) = self.odd_among(|work| &work.queued) {
            notes.push(format!("the GPU was not given the same work: {}", self.describe("call", odd)?.summary()));
        }
        let [a, b] = self.works.each_ref().map(|work| work.checksums);
        let is_unread = |pair: &[&Launch; 2]| Some(pair[0].seq) > self.last_result(0);
        if result.is_none() && self.count() > 0 && (a == b || a == 0 || b == 0) {
            let unread = launches.iter().filter(|pair| is_unread(pair)).count() as u64;
            notes.extend(
                (unread > 0).then(|| format!("nothing was read back after the last {}", counted(unread, "kernel"))),
            );
            return Ok((None, paired));
        }
        // A kernel that comes after a result cannot be its cause.
        if let Some((_, odd)) = result {
            launches.retain(|pair| (0..2).all(|side| odd[side].is_none_or(|item| pair[side].seq <= item.seq)));
        }
        let result = result.map(|(what, odd)| self.describe(what, odd)).transpose()?;
        if let Some(odd) = odd_ones(self.works.each_ref().map(|work| &work.uploads[..])) {
            notes.push(format!("the first input that differs is {}", self.describe("upload", odd)?.summary()));
        }
        let pairs: Vec<Pair> = launches.iter().map(|pair| pair.map(|it| (it.seq, it.described_by))).collect();
        match if pairs.is_empty() { Ok(None) } else { find(&pairs) } {
            Ok(Some(output)) => {
                notes.push(format!("of what it wrote to {}, {} differ", output.buffer, counted(output.differing_bytes, "byte")));
                notes.extend(output.has_company.then(|| "another kernel ran at the same time, and may be to blame".into()));
                notes.extend(result.map(|result| format!("the first result that differs is {}", result.summary())));
                return Ok((Some(self.blame(launches[output.pair], &output)?), paired));
            }
            Ok(None) if result.is_some() => notes.push(
                "replayed here, the kernels before that write the same in both: look for a race, or replay one trace with --checksums on each machine".into(),
            ),
            Ok(None) => {}
            Err(error) if result.is_some() => notes.push(format!("the kernel could not be found: {error:#}")),
            Err(error) => return Err(error.context("what was read back shows no difference, and the kernels' outputs cannot be compared")),
        }
        Ok((result, paired))
    }
}
