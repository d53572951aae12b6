//! Makes an access in both worlds, and marks the bytes that then differ.

use super::inspect::Act;
use super::notes::{GroupNotes, Watch};
use crate::bits::ones;
use crate::checks::finding::{Effect, Mistake};
use crate::checks::marks::{Cause, Mark, other_byte};
use crate::checks::origins::Origin;
use crate::checks::twin::Twin;
use crate::group::Stage;
use crate::isa::access::{Access, Space, WIDEST};
use crate::isa::operand::Location;
use crate::isa::step::{Step, perform};
use crate::isa::transfer::Transfer;
use crate::isa::wave::{LANES, Outcome, Wave, mask_of};

/// What one lane's place holds in the second world after an access.
struct Left<'a> {
    access: &'a Access,
    lane: usize,
    bytes: [u8; WIDEST],
    /// Of what it held before, if the twin has not overwritten that.
    cause: Cause,
}

fn has_memory(access: &Access) -> bool {
    !matches!(access.space, Space::Scratch | Space::Nowhere)
}

/// The lanes of both that have different addresses.
fn lanes_apart(one: &Access, other: &Access) -> u32 {
    let differs = |lane| one.space != other.space || one.address(lane) != other.address(lane);
    if one.half == other.half { one.lanes & other.lanes & mask_of(differs) } else { 0 }
}

fn data_rows(access: &Access) -> impl Iterator<Item = u16> + use<> {
    let (dwords, inputs) = match access.transfer {
        Transfer::Load { .. } => (0, 0),
        Transfer::Store { bytes, .. } => (bytes.div_ceil(4), 1),
        Transfer::Atomic { bytes, inputs, .. } => (bytes / 4, inputs),
    };
    access.inputs.into_iter().take(inputs as usize).flat_map(move |first| first..first + dwords as u16)
}

fn has_same_data(access: &Access, wave: &Wave, twin: &Wave) -> bool {
    let [own, other] = [wave, twin].map(|it| it.bank(access.half));
    data_rows(access).all(|row| access.lanes & mask_of(|lane| own[row][lane] != other[row][lane]) == 0)
}

impl Watch<'_> {
    /// `accesses` are the wave's, which has been inspected, and the twin's. `cause` is why they or their data may differ.
    #[inline(never)]
    pub fn in_both_worlds(
        &mut self,
        notes: &mut GroupNotes,
        stage: &mut Stage,
        step: &Step,
        accesses: [Option<&Access>; 2],
        cause: Cause,
    ) -> Outcome {
        let mut twin = notes.waves[stage.index].twin.take().expect("it has one");
        if accesses[0].is_none() {
            self.launch.poisoned.clear();
        }
        let outcome = self.with_twin(notes, stage, (step, &mut twin), accesses, cause);
        notes.waves[stage.index].twin = Some(twin);
        outcome
    }

    fn with_twin(
        &mut self,
        notes: &mut GroupNotes,
        stage: &mut Stage,
        (step, twin): (&Step, &mut Twin),
        [own, other]: [Option<&Access>; 2],
        mut cause: Cause,
    ) -> Outcome {
        let (mut left, mut is_alike) = (Vec::new(), false);
        if let Some((own, other)) = own.zip(other) {
            let apart = lanes_apart(own, other);
            if apart != 0 && own.transfer.writes() && own.space == Space::Global {
                self.checker.confirm(cause.or(twin.last).suspect, Effect::Address);
            }
            let reads_marks = self.launch.troubles.iter().any(|trouble| trouble.earlier.is_none());
            is_alike = (apart, own.half, own.lanes) == (0, other.half, other.lanes)
                && !reads_marks
                && self.launch.poisoned.is_empty()
                && has_same_data(own, stage.wave, &twin.wave)
                && !matches!(own.transfer, Transfer::Atomic { .. });
            cause =
                data_rows(own).fold(cause, |cause, row| cause.or(twin.of_register(stage.wave, Location::Vector(row))));
        }
        for access in own.filter(|own| own.transfer.writes() && has_memory(own)).into_iter() {
            for lane in ones(access.lanes) {
                let act = Act::new(notes, stage, step, access, Origin::default());
                match is_alike {
                    true => act.bytes(lane).for_each(|address| self.set_mark(notes, access, address, Mark::Clean)),
                    false => {
                        let (bytes, cause) = self.other_bytes(notes, stage, act, lane, false);
                        left.push(Left { access, lane, bytes, cause });
                    }
                }
            }
        }
        match other {
            Some(other) if other.space == Space::Scratch => {
                cause = if other.transfer.reads() { cause.or(twin.scratch) } else { cause };
                twin.scratch = if is_alike || !other.transfer.writes() { twin.scratch } else { cause.or(twin.last) };
                _ = perform(other, &mut twin.wave, stage.port, stage.lds);
            }
            Some(other) if !has_memory(other) || is_alike && !other.transfer.writes() => {
                _ = perform(other, &mut twin.wave, stage.port, stage.lds)
            }
            Some(other) if !is_alike => {
                cause = self.in_second_world(notes, stage, (step, twin), other, &mut left, cause)
            }
            None if own.is_some_and(|own| own.space == Space::Scratch && own.transfer.writes()) => twin.scratch = cause,
            _ => {}
        }
        let outcome = own.map_or(Ok(()), |own| perform(own, stage.wave, stage.port, stage.lds));
        twin.last = cause.or(twin.last);
        for access in [own, other].into_iter().flatten() {
            match access.result {
                Location::Vector(first) => (0..access.transfer.bytes().div_ceil(4) as u16)
                    .for_each(|dword| twin.compare_row(stage.wave, first + dword, cause)),
                Location::Scalar(_) => twin.compare_scalars(stage.wave, cause),
                _ => {}
            }
        }
        outcome?;
        self.mark_differences(notes, stage, left, cause.or(twin.last));
        Ok(())
    }

    /// Runs the twin's access lane by lane. Returns why what it read or wrote differs.
    fn in_second_world<'a>(
        &mut self,
        notes: &mut GroupNotes,
        stage: &mut Stage,
        (step, twin): (&Step, &mut Twin),
        access: &'a Access,
        left: &mut Vec<Left<'a>>,
        cause: Cause,
    ) -> Cause {
        let (mut read, transfer) = (Cause::default(), access.transfer);
        for lane in ones(access.lanes) {
            let act = Act::new(notes, stage, step, access, Origin::default());
            let (mut bytes, own) =
                if transfer.reads() { self.other_bytes(notes, stage, act, lane, true) } else { Default::default() };
            read = if own.is_computed { own } else { read.or(own) };
            // An earlier lane of an atomic may have changed the same word.
            let same =
                |it: &&Left| it.access.address(it.lane) == access.address(lane) && std::ptr::eq(it.access, access);
            bytes = left.iter().rfind(same).filter(|_| transfer.reads()).map_or(bytes, |it| it.bytes);
            if access.on_copy(&mut twin.wave, lane, &mut bytes).is_ok() && transfer.writes() {
                left.push(Left { access, lane, bytes, cause: Cause::default() });
            }
        }
        match transfer {
            Transfer::Atomic { .. } => read.or(cause).computed(),
            _ => cause.or(read),
        }
    }

    fn mark(&self, notes: &GroupNotes, access: &Access, address: u64) -> Mark {
        if access.space == Space::Global {
            self.checker.marks.get(address)
        } else {
            notes.lds_marks.get(address as usize)
        }
    }

    fn set_mark(&mut self, notes: &mut GroupNotes, access: &Access, address: u64, mark: Mark) {
        match access.space {
            Space::Global => self.checker.marks.set_in_page(address..address.saturating_add(1), mark),
            _ => notes.lds_marks.set(address as usize, mark),
        }
    }

    /// What a lane's place holds in the second world, and why that differs. With `is_read`, unwritten bytes are suspect.
    fn other_bytes(
        &mut self,
        notes: &GroupNotes,
        stage: &mut Stage,
        act: Act,
        lane: usize,
        is_read: bool,
    ) -> ([u8; WIDEST], Cause) {
        let mut bytes = act.access.peek(lane, stage.port, stage.lds).unwrap_or([0xff; WIDEST]);
        let (mut cause, mut is_unwritten) = (Cause::default(), false);
        let poisoned: Vec<_> = self
            .launch
            .poisoned
            .iter()
            .filter(|(range, _)| range.start < act.bytes(lane).end && act.bytes(lane).start < range.end)
            .collect();
        for (address, byte) in act.bytes(lane).zip(&mut bytes) {
            match (poisoned.iter().find(|(range, _)| range.contains(&address)), self.mark(notes, act.access, address)) {
                (Some(&&(_, suspect)), _) => {
                    (*byte, cause) = (other_byte(address, *byte), Cause { suspect, is_computed: false })
                }
                (_, Mark::Unwritten) => (*byte, is_unwritten) = (other_byte(address, *byte), true),
                // What has been reported needs no more following.
                (_, Mark::Depends(bits, own))
                    if self.checker.suspects.get(&own.suspect).is_some_and(|it| !it.is_confirmed) =>
                {
                    (*byte, cause) = (*byte ^ bits, cause.or(own))
                }
                _ => {}
            }
        }
        if is_unwritten && is_read {
            let suspect = self.suspect_lane(act, lane % LANES, Mistake::UnwrittenRead(Effect::Stored));
            cause = cause.or(Cause { suspect, is_computed: false });
        }
        (bytes, cause)
    }

    /// A difference in global memory that comes of a stray or racing read confirms that.
    fn mark_differences(&mut self, notes: &mut GroupNotes, stage: &mut Stage, left: Vec<Left>, cause: Cause) {
        // The twin's stores come after what the wave's own left, and take their place.
        let mut marks = Vec::new();
        for Left { access, lane, bytes, cause: own } in left {
            let Ok(actual) = access.peek(lane, stage.port, stage.lds) else { continue };
            let pairs = actual.into_iter().zip(bytes).take(access.transfer.bytes() as usize);
            let place = |offset| (access.space == Space::Global, access.address(lane).wrapping_add(offset));
            marks
                .extend((0..).zip(pairs).map(|(offset, (actual, other))| (place(offset), access, actual ^ other, own)));
        }
        marks.reverse();
        marks.sort_by_key(|(place, ..)| *place);
        marks.dedup_by_key(|(place, ..)| *place);
        for ((is_global, address), access, bits, own) in marks {
            let cause = if cause.is_some() { cause } else { own };
            let suspect = self.checker.suspects.get_mut(&cause.suspect).filter(|it| bits != 0 && !it.is_confirmed);
            let mark = match suspect {
                None => Mark::Clean,
                Some(_) if !is_global => Mark::Depends(bits, cause),
                Some(suspect) if !matches!(suspect.finding.mistake, Mistake::UnwrittenRead(_)) => {
                    suspect.is_confirmed = true;
                    Mark::Clean
                }
                Some(_) if !cause.is_computed => Mark::Unwritten,
                Some(suspect) => {
                    suspect.is_stored = true;
                    Mark::Depends(bits, cause)
                }
            };
            self.set_mark(notes, access, address, mark);
        }
    }
}
