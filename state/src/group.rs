//! When one thread's collectives are launched: each at once, or all together when the outermost group ends.

use hiptape_formats::api::{Function, Purpose};

#[derive(Clone, Debug)]
pub struct Group<T> {
    depth: u32,
    waiting: Vec<T>,
}

impl<T> Default for Group<T> {
    fn default() -> Self {
        Self { depth: 0, waiting: Vec::new() }
    }
}

impl<T> Group<T> {
    pub fn is_open(&self) -> bool {
        self.depth > 0
    }

    /// Takes one of the program's calls of RCCL's, with its collective if it has one. Returns those that the call
    /// launches. If it fails or only simulates, they never run.
    pub fn take(&mut self, function: &Function, collective: Option<T>) -> Vec<T> {
        self.waiting.extend(collective);
        match function.traits.purpose {
            Purpose::StartsGroup => self.depth += 1,
            Purpose::EndsGroup | Purpose::DropsGroup => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        if self.is_open() { Vec::new() } else { std::mem::take(&mut self.waiting) }
    }

    pub fn waiting(&self) -> &[T] {
        &self.waiting
    }
}
