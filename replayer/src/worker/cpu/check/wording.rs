//! Puts what the checks find in the user's terms.

use super::lines::Lines;
use super::place::Place;
use super::races::{Race, Side};
use crate::worker::cpu::code::Codes;
use crate::worker::cpu::work::{Kind, Work};
use hiptape_emulator::checks::{Effect, Finding, Mistake, Region};
use hiptape_emulator::{Cause, Failure, Place as Thread, Wait};
use hiptape_formats::ids::Seq;
use hiptape_formats::observation::{Inside, Mistake as Sort, Observation, Part};
use hiptape_formats::signature::Signature;
use hiptape_formats::trace::{StackFrame, Trace};
use hiptape_formats::whereabouts::Whereabouts;
use std::sync::Arc;

pub struct Wording {
    trace: &'static Trace,
    lines: Lines,
}

/// One thread at one instruction.
struct Spot {
    inside: Inside,
    /// ` at add.hip:7`, or nothing.
    at_line: String,
    details: Vec<String>,
}

fn size_of(region: &Region) -> u64 {
    region.range.end - region.range.start
}

/// `offset 16 of dev3`
fn address(address: u64, region: Option<&Arc<Region>>) -> String {
    match region.filter(|region| region.made_at.is_some()) {
        Some(region) => format!("offset {} of {}", address.wrapping_sub(region.range.start) as i64, region.name),
        None => format!("{address:#x}"),
    }
}

fn triple([x, y, z]: [u32; 3]) -> String {
    format!("({x}, {y}, {z})")
}

fn verb(writes: bool) -> &'static str {
    if writes { "writes" } else { "reads" }
}

fn life_of(region: &Region) -> impl Iterator<Item = (Part, Seq)> + use<> {
    let calls = [(Part::Freed, region.freed_at), (Part::Allocated, region.made_at)];
    calls.into_iter().filter_map(|(part, time)| Some((part, Seq(time?))))
}

fn calls_of(part: Part, seq: Seq, work: &Work) -> impl Iterator<Item = (Part, Seq)> + use<> {
    [(part, seq)].into_iter().chain((work.described_by != seq).then_some((Part::SetNode, work.described_by)))
}

impl Wording {
    pub fn new(trace: &'static Trace) -> Self {
        Self { trace, lines: Lines::default() }
    }

    fn signature(&self, work: &Work) -> Option<Signature> {
        Some(Signature::of(&self.trace.facts.symbols.get(&work.dispatch()?.kernel)?.name))
    }

    /// `kernel add (#7)`
    fn name(&self, work: &Work, seq: Seq) -> String {
        let what = match (self.signature(work), &work.kind) {
            (Some(signature), _) => format!("kernel {}", signature.short),
            (None, Kind::Fill(..)) => "a fill".into(),
            _ => "a copy".into(),
        };
        match work.described_by {
            node if node != seq => format!("{what} (#{seq}, the node from #{node})"),
            _ => format!("{what} (#{seq})"),
        }
    }

    /// `subject` begins its first line of details.
    fn spot(&mut self, codes: &mut Codes, place: &Place, thread: Thread, subject: &str) -> Spot {
        let (code, frames) = (&place.loaded.code, self.lines.frames(codes, &place.loaded, thread.pc));
        let ((function, offset), kernel) = (code.symbol_before(thread.pc), self.signature(&place.work));
        let (group, own) = (triple(thread.group), triple(thread.thread));
        let function = Signature::of(function).short;
        let first = format!(
            "{subject} thread {own} of workgroup {group}, at {function}+{offset:#x}: {}",
            code.describe(thread.pc)
        );
        let line = |(index, frame): (usize, &StackFrame)| {
            let function = frame.function.as_ref().map(|name| format!(" in {}", Signature::of(name).short));
            Some(format!(
                "  {} {}{}",
                if index == 0 { "at" } else { "inlined at" },
                frame.place()?,
                function.unwrap_or_default()
            ))
        };
        let details = [first].into_iter().chain(frames.iter().enumerate().filter_map(line)).collect();
        let own = frames.iter().find(|frame| frame.is_own()).or(frames.iter().rfind(|frame| frame.line.is_some()));
        let at_line = Whereabouts { function: None, ..Whereabouts::new(own, Vec::new()) }.line();
        let inside = Inside {
            kernel: kernel.map(|signature| signature.full).unwrap_or_default(),
            workgroup: thread.group,
            thread: thread.thread,
            file: own.and_then(|frame| frame.file.clone()),
            line: own.and_then(|frame| frame.line),
        };
        Spot { inside, at_line: at_line.map(|line| format!(" at {line}")).unwrap_or_default(), details }
    }

    /// `predicate` is what the kernel does, as the rest of a sentence.
    fn observation(
        &self,
        mistake: Sort,
        place: &Place,
        spot: Option<Spot>,
        predicate: String,
        next: &str,
    ) -> Observation {
        let (inside, at_line, details) =
            spot.map_or_else(Default::default, |it| (Some(it.inside), it.at_line, it.details));
        let message = format!("{}{at_line} {predicate}", self.name(&place.work, place.seq));
        let calls = calls_of(Part::Launched, place.seq, &place.work).collect();
        Observation {
            mistake,
            is_proved: true,
            seq: place.seq,
            message,
            details,
            calls,
            next: next.into(),
            count: 1,
            inside,
        }
    }

    /// Without `is_confirmed`, nothing is known to have come of it.
    pub fn finding(&mut self, codes: &mut Codes, place: &Place, finding: &Finding, is_confirmed: bool) -> Observation {
        // A race shows from both of its sides, and is told from the later instruction.
        if let Mistake::Race { other, other_writes } = finding.mistake
            && other.pc > finding.place.pc
        {
            let mistake = Mistake::Race { other: finding.place, other_writes: finding.is_write };
            let turned = Finding { mistake, place: other, is_write: other_writes, ..finding.clone() };
            return self.finding(codes, place, &turned, is_confirmed);
        }
        let Finding { address: at, bytes, is_shared, region, .. } = finding;
        let mut spot = self.spot(codes, place, finding.place, "First in");
        let access = |target: String| {
            format!("{} {bytes} byte{} at {target}", verb(finding.is_write), if *bytes == 1 { "" } else { "s" })
        };
        let here =
            access(if *is_shared { format!("offset {at} of shared memory") } else { address(*at, region.as_ref()) });
        let (mut about, mut is_proved) = (region.as_deref(), is_confirmed);
        let (sort, predicate, next) = match &finding.mistake {
            Mistake::OutOfBounds { pointer, wrapped } => {
                let own = pointer.as_ref().or(wrapped.as_ref().map(|(region, _)| region));
                about = own.map(|own| &**own);
                let mut text = match own {
                    Some(own) => format!("{}, which has {} bytes.", access(address(*at, Some(own))), size_of(own)),
                    None => format!("{here}, which lies in no allocation."),
                };
                if let Some(other) =
                    region.as_ref().filter(|&other| own != Some(other) && other.made_at.is_some() && own.is_some())
                {
                    text += &format!(" That is {}.", address(*at, Some(other)));
                }
                match wrapped {
                    Some((own, meant)) => {
                        text += &format!(
                            " A 32-bit index has wrapped: with 64 bits it would be {}.",
                            address(*meant, Some(own))
                        );
                        (Sort::OutOfBounds, text, "Compute the index in 64 bits.")
                    }
                    None => (
                        Sort::OutOfBounds,
                        text,
                        "Bound the index, or make the buffer as large as the kernel takes it to be.",
                    ),
                }
            }
            Mistake::OutsideShared(size) => (
                Sort::OutOfBounds,
                format!("{here}, and the launch has {size} bytes."),
                "Bound the index, or give the launch more shared memory.",
            ),
            Mistake::OutsideScratch => {
                about = None;
                (
                    Sort::OutOfBounds,
                    format!("{}, which is outside it.", access(format!("offset {at} of its thread's stack"))),
                    "Bound the index of the local array, or raise hipLimitStackSize.",
                )
            }
            Mistake::UseAfterFree(freed) => {
                about = Some(freed);
                let heir = region.as_ref().filter(|heir| {
                    heir.made_at != freed.made_at && heir.freed_at.is_none() && heir.is_tensor == freed.is_tensor
                });
                let mut text = format!("{}, which had been freed.", access(address(*at, Some(freed))));
                text.extend(heir.map(|heir| format!(" The bytes now belong to {}.", heir.name)));
                if heir.is_some_and(|heir| heir.range == freed.range && heir.is_tensor) {
                    (text, is_proved) = (text + " The program may count on getting the same bytes again.", false);
                }
                (Sort::UseAfterFree, text, "Free it only after its last use, or pass the allocation that replaced it.")
            }
            Mistake::UnwrittenRead(effect) => {
                let earlier = region.as_ref().and_then(|region| region.earlier.as_ref());
                let state = earlier.map_or("which nothing has written".into(), |name| {
                    format!("which nothing has written since {name} had those bytes")
                });
                let effect = match effect {
                    Effect::Stored if !is_confirmed => {
                        "It stores results that depend on them, but the program never read those back.".into()
                    }
                    Effect::Stored => "It stores results that depend on them.".into(),
                    Effect::ReadBack(seq) => format!("Results that depend on them were read back at #{seq}."),
                    Effect::Address => "They decide where it stores.".into(),
                    Effect::Control => "They decide whether it goes on.".into(),
                };
                (
                    Sort::UnwrittenRead,
                    format!("{here}, {state}. {effect}"),
                    "Write or clear those bytes first. Even 0 times them is a NaN if they hold one.",
                )
            }
            Mistake::Race { other, other_writes } => {
                let rival = self.spot(codes, place, *other, "The other is");
                spot.details.extend(rival.details);
                let who = if other.group == finding.place.group { "another wave" } else { "another workgroup" };
                let text = format!("{here}, and {who} {} them{}", verb(*other_writes), rival.at_line);
                match is_shared {
                    true => (
                        Sort::SharedRace,
                        text + ", with no barrier between.",
                        "Put a __syncthreads() between the two.",
                    ),
                    false => (
                        Sort::KernelRace,
                        text + ", with nothing to order the two.",
                        "Use an atomic, or order the two with a barrier, or with a fence and a flag.",
                    ),
                }
            }
            Mistake::Barrier(other) => {
                let rival = self.spot(codes, place, *other, "The other is");
                spot.details.extend(rival.details);
                (
                    Sort::Barrier,
                    format!("has a wave at one barrier, and another at a different one{}.", rival.at_line),
                    "Have all threads of a workgroup reach the same __syncthreads().",
                )
            }
        };
        let mut observation = self.observation(sort, place, Some(spot), predicate, next);
        if let Mistake::UnwrittenRead(Effect::ReadBack(seq)) = finding.mistake {
            observation.calls.push((Part::ReadBack, Seq(seq)));
        }
        observation.calls.extend(about.into_iter().flat_map(life_of));
        Observation { is_proved, count: finding.count.max(1), ..observation }
    }

    pub fn failure(&mut self, codes: &mut Codes, place: &Place, failure: Failure, is_as_recorded: bool) -> Observation {
        let spot = failure.place.map(|thread| self.spot(codes, place, thread, "It is"));
        let (what, next) = match failure.cause {
            Cause::Fault(fault) => (
                format!("touches {:#x}, where there is no memory", fault.address),
                "See where that pointer comes from.",
            ),
            Cause::Aperture => ("leaves its shared memory or its stack".into(), "Bound the index."),
            _ => ("traps, as after a failed assert".into(), "See why that thread gets there."),
        };
        let recorded =
            if is_as_recorded { "" } else { " The recording has no such fault, so this may be the emulator's doing." };
        Observation {
            is_proved: is_as_recorded,
            ..self.observation(Sort::GpuFault, place, spot, format!("{what}.{recorded}"), next)
        }
    }

    pub fn hang(
        &mut self,
        codes: &mut Codes,
        place: &Place,
        wait: Option<Wait>,
        region: Option<&Arc<Region>>,
    ) -> Observation {
        let spot = wait.map(|wait| self.spot(codes, place, wait.place, "It is"));
        let predicate = match wait.map(|wait| wait.word) {
            Some(Some(word)) => {
                let at = if word.is_shared {
                    format!("offset {} of shared memory", word.address)
                } else {
                    address(word.address, region)
                };
                format!(
                    "waits for ever for the word at {at}, which holds {:#x}, and which nothing will change.",
                    word.value
                )
            }
            Some(None) => "is in a loop, or at a barrier, that can never end.".into(),
            None => "does not end, here or in the recording. It never repeats itself, so it may only be slow.".into(),
        };
        let mut observation = self.observation(
            Sort::Hang,
            place,
            spot,
            predicate,
            "See what was meant to end that loop, and whether it can run meanwhile.",
        );
        observation.calls.extend(region.into_iter().flat_map(|region| life_of(region)));
        Observation { is_proved: wait.is_some(), ..observation }
    }

    pub fn stream_race(&self, Race { sides, bytes, doubt }: &Race, region: Option<&Arc<Region>>) -> Observation {
        let [first, second] =
            sides.each_ref().map(|Side { seq, work, writes }| format!("{} {}", self.name(work, *seq), verb(*writes)));
        let (size, at) = (bytes.end - bytes.start, address(bytes.start, region));
        let (lack, next) = match sides[0].seq == sides[1].seq {
            true => ("No edge orders the two nodes.", "Add the missing dependency."),
            false => (
                "No event or wait orders them.",
                "Put both in one stream, or record an event after the first and have the second's stream wait for it.",
            ),
        };
        let message = format!("{first} {size} bytes at {at}, and {second} them. {lack} {}", doubt.unwrap_or_default());
        let calls = [Part::First, Part::Second]
            .into_iter()
            .zip(sides)
            .flat_map(|(part, side)| calls_of(part, side.seq, &side.work));
        let kernel = sides.iter().rev().find_map(|side| self.signature(&side.work));
        Observation {
            mistake: Sort::StreamRace,
            is_proved: doubt.is_none(),
            seq: sides[1].seq,
            message: message.trim_end().into(),
            details: Vec::new(),
            calls: calls.chain(region.into_iter().flat_map(|region| life_of(region))).collect(),
            next: next.into(),
            count: 1,
            inside: kernel.map(|signature| Inside { kernel: signature.full, ..Inside::default() }),
        }
    }
}
