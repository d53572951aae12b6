//! The type and shape that a buffer's bytes are read with.

use anyhow::{Context, Result};
use hiptape_formats::api::Element;
use hiptape_formats::shape::Shape;
use std::fmt;

/// Its sides are in the order of memory, and the last is the innermost.
#[derive(Clone, Debug, PartialEq)]
pub struct Form {
    pub element: Element,
    pub sides: Vec<u64>,
    /// In elements.
    strides: Vec<u64>,
}

impl Form {
    pub fn packed(element: Element, sides: &[u64]) -> Self {
        let sides = if sides.is_empty() { vec![1] } else { sides.to_vec() };
        let product = |sides: &[u64]| sides.iter().fold(1u64, |product, side| product.saturating_mul(*side));
        Self { element, strides: (1..=sides.len()).map(|next| product(&sides[next..])).collect(), sides }
    }

    /// From each axis's side and stride, in any order. `None` unless each element has bytes of its own.
    pub fn strided(element: Element, axes: impl Iterator<Item = (u64, u64)>) -> Option<Self> {
        let mut axes: Vec<_> = axes.filter(|(_, stride)| *stride > 0).collect();
        axes.sort_by_key(|&(_, stride)| std::cmp::Reverse(stride));
        let apart = |reach: u64, &(side, stride): &(u64, u64)| {
            side.checked_sub(1)?.checked_mul(stride)?.checked_add(reach).filter(|_| side == 1 || stride >= reach)
        };
        axes.iter().rev().try_fold(1, apart).filter(|_| !axes.is_empty() && element.decoder().is_some())?;
        let (sides, strides) = axes.into_iter().unzip();
        Some(Self { element, sides, strides })
    }

    /// As many elements as fit into so many bytes, in one row.
    pub fn row(element: Element, len: u64) -> Self {
        Self::packed(element, &[len / element.size() as u64])
    }

    pub fn count(&self) -> u64 {
        self.sides.iter().fold(1, |count, side| count.saturating_mul(*side))
    }

    /// The bytes from its first element to the end of its last.
    pub fn span(&self) -> u64 {
        self.count().checked_sub(1).map_or(0, |last| self.offset(last).saturating_add(self.element.size() as u64))
    }

    /// An element's place along each side.
    pub fn place(&self, mut index: u64) -> Vec<u64> {
        let mut place = self.sides.clone();
        for side in place.iter_mut().rev() {
            (index, *side) = (index / (*side).max(1), index % (*side).max(1));
        }
        place
    }

    /// The reverse. One number counts through all of it.
    pub fn index(&self, place: &[u64]) -> Option<u64> {
        let sides = if place.len() == 1 { &[self.count()][..] } else { &self.sides };
        let step = |index: u64, (at, side): (&u64, &u64)| (at < side).then(|| index * side + at);
        place.iter().zip(sides).try_fold(0, step).filter(|_| place.len() == sides.len())
    }

    /// In bytes.
    pub fn offset(&self, index: u64) -> u64 {
        let steps = self.place(index).into_iter().zip(&self.strides).map(|(at, stride)| at.saturating_mul(*stride));
        steps.fold(0, u64::saturating_add).saturating_mul(self.element.size() as u64)
    }

    /// How many elements lie side by side with no gap.
    pub fn run(&self) -> u64 {
        let axes = self.sides.iter().zip(&self.strides).rev().filter(|(side, _)| **side != 1);
        let grow = |run: u64, (side, stride): (&u64, &u64)| if *stride == run { Ok(run * side) } else { Err(run) };
        axes.into_iter().try_fold(1, grow).unwrap_or_else(|run| run).max(1)
    }

    /// How many of its elements lie within so many bytes.
    pub fn count_within(&self, len: u64) -> u64 {
        let (mut fits, mut fails) = (0, self.count().saturating_add(1));
        while fails - fits > 1 {
            let count = fits + (fails - fits) / 2;
            *if self.offset(count - 1).saturating_add(self.element.size() as u64) <= len {
                &mut fits
            } else {
                &mut fails
            } = count;
        }
        fits
    }

    /// The length of a row, if it has more than one side to speak of.
    pub fn columns(&self) -> Option<u64> {
        self.sides.iter().copied().rfind(|side| *side > 1).filter(|side| *side < self.count())
    }
}

/// `f16[8,32]`
impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.element.name, bracketed(&self.sides))
    }
}

pub fn bracketed(numbers: &[u64]) -> String {
    format!("[{}]", Vec::from_iter(numbers.iter().map(u64::to_string)).join(","))
}

/// What the user has typed: a type, a shape, or both.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    element: Option<Element>,
    shape: Option<Shape>,
}

impl std::str::FromStr for Choice {
    type Err = anyhow::Error;

    /// `f16`, `64x32`, `f16 64x32`, `f16:64x-1` or `float16[64, 32]`
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let name_len = text.find([' ', ':', '[', '(', ',']).unwrap_or(text.len());
        let (name, shape) = text.split_at(if text.starts_with(char::is_alphabetic) { name_len } else { 0 });
        let element = |name| {
            let element = Element::named(name).filter(|element| element.decoder().is_some());
            element.with_context(|| format!("{name} is not one of f16, bf16, f32, f64, f8e4m3, i8 to i64, u8 to u64"))
        };
        let given = |text: &&str| !text.is_empty();
        Ok(Self {
            element: Some(name).filter(given).map(element).transpose()?,
            shape: Some(shape.trim_start_matches([' ', ':'])).filter(given).map(str::parse).transpose()?,
        })
    }
}

impl Choice {
    /// Whether it says how long the buffer is.
    pub fn is_sized(&self) -> bool {
        self.shape.as_ref().is_some_and(|shape| shape.bytes(Element::BYTE).is_some())
    }

    /// `usual` fills in what was left out. `room` is how many bytes there are.
    pub fn form(&self, usual: &Form, room: u64) -> Result<Form> {
        let element = self.element.unwrap_or(usual.element);
        let shape = match &self.shape {
            None if element.size() == usual.element.size() => return Ok(Form { element, ..usual.clone() }),
            None => &Shape::of(None),
            Some(shape) => shape,
        };
        let len = if shape.bytes(element).is_some() { room } else { usual.span() };
        Ok(Form::packed(element, &shape.fitted(element, len)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_matrix_with_gaps_is_read_in_the_order_of_memory() {
        let form = Form::strided(Element::FLOAT, [(3, 1), (4, 5), (2, 40)].into_iter()).unwrap();
        assert_eq!((form.to_string().as_str(), form.run(), form.span()), ("f32[2,4,3]", 3, 4 * 58));
        assert_eq!((form.place(16), form.index(&[1, 1, 1]), form.offset(16)), (vec![1, 1, 1], Some(16), 4 * 46));
        assert_eq!([0, 4 * 6, 4 * 58].map(|len| form.count_within(len)), [0, 4, 24]);
        assert_eq!(Form::strided(Element::FLOAT, [(3, 1), (4, 2)].into_iter()), None);
    }

    #[test]
    fn a_choice_has_many_spellings() {
        let usual = Form::packed(Element::FLOAT, &[4, 8]);
        let form = |text: &str| Ok::<_, anyhow::Error>(text.parse::<Choice>()?.form(&usual, 256)?.to_string());
        for text in ["f16 8x8", "F16:8X8", " float16[8, 8]", "half (8,-1)"] {
            assert_eq!(form(text).unwrap(), "f16[8,8]", "{text}");
        }
        assert_eq!(["i32", "u8", "2x32"].map(|text| form(text).unwrap()), ["i32[4,8]", "u8[128]", "f32[2,32]"]);
        assert!(["f33", "4x", "65", "f4e2m1"].iter().all(|text| form(text).is_err()));
    }
}
