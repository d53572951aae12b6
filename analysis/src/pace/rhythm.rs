//! Finds the place that begins each step, from how regularly each place recurs. Distances are counted in kernels, so
//! neither a slow step nor a busy machine disturbs it.

use super::places::{PlaceId, Places};

/// Ranges with one of these in their names are steps, whatever else repeats.
const STEP_WORDS: [&str; 3] = ["step", "iter", "batch"];
const MIN_STEPS: u64 = 3;
/// A period counts if one in so many of the regular places has it. Fewer only log or save now and then.
const SUPPORT_PARTS: usize = 8;

#[derive(Clone, Copy, Default)]
struct Recurrence {
    /// Several times with no kernel between them are one.
    count: u64,
    /// How many of those times the start-up used it, too close together to be steps.
    early: u64,
    /// The ranks, among all places' times, of its first time after those and of its last.
    rank: u64,
    last_rank: u64,
    /// How many kernels had run at its first and its last time.
    first: u64,
    last: u64,
    last_interval: u64,
    /// The intervals that were like the one before them: how many, and their sum.
    regular: u64,
    regular_kernels: u64,
}

impl Recurrence {
    fn period(&self) -> u64 {
        self.regular_kernels / self.regular.max(1)
    }

    fn mean_interval(&self) -> u64 {
        (self.last - self.first) / (self.count - 1).max(1)
    }
}

fn is_alike(a: u64, b: u64) -> bool {
    a.abs_diff(b) <= a.max(b) / 4
}

#[derive(Clone, Default)]
pub(super) struct Rhythm {
    /// How many have run.
    pub kernels: u64,
    places: Vec<Recurrence>,
    ranked: u64,
}

impl Rhythm {
    /// Returns which time this is, from 1, unless no kernel has run since the last.
    #[inline]
    pub fn add(&mut self, place: PlaceId) -> Option<u64> {
        if self.places.len() <= place.index() {
            self.places.resize(place.index() + 1, Recurrence::default());
        }
        let known = &mut self.places[place.index()];
        match (known.count, self.kernels - known.last) {
            (0, _) => (known.first, known.rank) = (self.kernels, self.ranked),
            (_, 0) => return None,
            (_, interval) if is_alike(interval, known.last_interval) => {
                (known.regular, known.regular_kernels) = (known.regular + 1, known.regular_kernels + interval);
            }
            (count, interval) if known.regular == 0 && interval > known.last - known.first => {
                (known.early, known.rank) = (count - 1, known.last_rank);
            }
            _ => {}
        }
        known.last_interval = if known.count == 0 { 0 } else { self.kernels - known.last };
        (known.count, known.last, known.last_rank) = (known.count + 1, self.kernels, self.ranked);
        self.ranked += 1;
        Some(known.count)
    }

    /// How many of a place's times were no steps. Every range is one.
    pub fn early(&self, place: PlaceId, places: &Places) -> u64 {
        if places[place].family.is_some() { 0 } else { self.places[place.index()].early }
    }

    /// Whether the place's steps hold at least half of the kernels.
    pub fn spans_run(&self, place: PlaceId) -> bool {
        let known = &self.places[place.index()];
        known.count > 1 && 2 * (known.last - known.first + known.mean_interval()) >= self.kernels
    }

    pub fn beginning(&self, places: &Places) -> Option<PlaceId> {
        let recurring = (0..).map(PlaceId).zip(&self.places).filter(|(id, _)| self.spans_run(*id));
        let (ranges, work): (Vec<_>, Vec<_>) = recurring.partition(|(id, _)| places[*id].family.is_some());
        let has_word = |id: PlaceId, words: &[&str]| {
            let name = places[id].family.as_deref().unwrap_or_default().to_lowercase();
            words.iter().any(|word| name.contains(word))
        };
        // The outermost. Those that began in a step which is not over are one ahead.
        let outermost = |is_wanted: &dyn Fn(PlaceId, &Recurrence) -> bool| {
            let wanted = || ranges.iter().filter(|(id, known)| is_wanted(*id, known));
            let fewest = wanted().map(|(_, known)| known.count).min()?;
            wanted().filter(|(_, known)| known.count <= fewest + 1).min_by_key(|(id, _)| *id).copied()
        };
        if let Some((named, _)) = outermost(&|id, _| has_word(id, &STEP_WORDS)) {
            return Some(named);
        }
        let pattern = self.pattern(work);
        let period = pattern.map(|(_, known)| known.period());
        // One for each layer is too short, and one for each evaluation too long.
        let fits = |known: &Recurrence| period.is_none_or(|period| is_alike(period, known.mean_interval()));
        let range = outermost(&|id, known| known.count >= MIN_STEPS && fits(known) && !has_word(id, &["epoch"]));
        range.or(pattern).map(|(id, _)| id)
    }

    /// The first of the places with the longest period that enough of them share. Layers repeat too, but sooner.
    fn pattern<'a>(&self, mut work: Vec<(PlaceId, &'a Recurrence)>) -> Option<(PlaceId, &'a Recurrence)> {
        work.retain(|(_, it)| it.regular > 0 && 2 * (it.regular_kernels + 2 * it.period()) >= self.kernels);
        work.sort_by_key(|(_, known)| std::cmp::Reverse(known.period()));
        let alike = |from: usize| {
            let period = work[from].1.period();
            &work[from..][..work[from..].partition_point(|(_, known)| is_alike(period, known.period()))]
        };
        let supported = (0..work.len()).map(alike).find(|sharing| sharing.len() * SUPPORT_PARTS >= work.len())?;
        supported.iter().min_by_key(|(_, known)| known.rank).copied()
    }
}
