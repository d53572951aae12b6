//! The shape of an array, as a user types it.

use crate::api::Element;
use anyhow::{Context, Error, Result, ensure};
use std::str::FromStr;

/// What NumPy 1 takes.
const MAX_DIMENSIONS: usize = 32;

/// One side can be left open, and is then as long as the buffer allows.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape(Vec<Option<u64>>);

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let side = |side: &str| match side.trim() {
            "-1" => Ok(None),
            side => side
                .parse()
                .ok()
                .filter(|&len| len > 0)
                .map(Some)
                .with_context(|| format!("{text} is no shape, such as 64x32")),
        };
        let sides = text.trim_matches(['(', ')', '[', ']', ',', ' ']).split(['x', 'X', ',']).map(side);
        let sides = sides.collect::<Result<Vec<_>>>()?;
        ensure!(sides.iter().filter(|side| side.is_none()).count() <= 1, "only one side of a shape can be -1");
        ensure!(sides.len() <= MAX_DIMENSIONS, "a shape has at most {MAX_DIMENSIONS} sides");
        Ok(Self(sides))
    }
}

impl Shape {
    /// With no sides given, it is one row.
    pub fn of(sides: Option<&[u64]>) -> Self {
        let sides = sides.filter(|sides| sides.len() <= MAX_DIMENSIONS);
        Self(sides.map_or(vec![None], |sides| sides.iter().copied().map(Some).collect()))
    }

    fn known_bytes(&self, element: Element) -> u64 {
        self.0.iter().flatten().fold(element.size() as u64, |bytes, &side| bytes.saturating_mul(side))
    }

    /// `None` if a side is open.
    pub fn bytes(&self, element: Element) -> Option<u64> {
        (!self.0.contains(&None)).then(|| self.known_bytes(element))
    }

    /// Its sides in a buffer of `size` bytes.
    pub fn fitted(&self, element: Element, size: u64) -> Result<Vec<u64>> {
        let needed = self.known_bytes(element);
        ensure!(needed <= size, "that type and shape take {needed} bytes, and it has {size}");
        Ok(self.0.iter().map(|side| side.unwrap_or(size / needed)).collect())
    }
}
