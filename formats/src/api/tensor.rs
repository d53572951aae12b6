//! MIOpen's tensors, as people write them.

use super::descriptor::Description;
use super::element::Element;
use super::model::Model;
use super::types::Type;

impl Element {
    pub fn of_miopen(data_type: u64) -> Option<Self> {
        Self::in_enum("miopenDataType_t", data_type)
    }

    pub fn of_hipdnn(data_type: u64) -> Option<Self> {
        Self::in_enum("hipdnnDataType_t", data_type)
    }

    fn in_enum(name: &str, value: u64) -> Option<Self> {
        let Type::Enum(id) = Model::builtin().type_named(name)? else { return None };
        Self::named(Model::builtin()[*id].name_of(value)?)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub element: Element,
    pub dims: Vec<u64>,
    pub strides: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// With no gaps, and the last dimension innermost, as NCHW is.
    Packed,
    /// With no gaps, and the second dimension innermost, as NHWC is.
    ChannelsLast,
    Other,
}

impl Tensor {
    /// `None` for another kind of descriptor.
    pub fn of(description: Description) -> Option<Self> {
        description.descriptor.position("dims")?;
        let element = Element::of_miopen(description.number("dataType")?)?;
        Some(Self { element, dims: description.numbers("dims"), strides: description.numbers("strides") })
    }

    pub fn layout(&self) -> Layout {
        let rank = self.dims.len();
        let is_packed_in = |order: Vec<usize>| {
            let mut stride = 1u64;
            order.into_iter().all(|axis| {
                let fits = self.dims[axis] == 1 || self.strides.get(axis) == Some(&stride);
                stride = stride.saturating_mul(self.dims[axis]);
                fits
            })
        };
        match rank {
            _ if is_packed_in((0..rank).rev().collect()) => Layout::Packed,
            4 | 5 if is_packed_in([1].into_iter().chain((2..rank).rev()).chain([0]).collect()) => Layout::ChannelsLast,
            _ => Layout::Other,
        }
    }

    /// MIOpen's name for a layout of four or five dimensions.
    pub fn layout_name(&self) -> Option<&'static str> {
        match (self.layout(), self.dims.len()) {
            (Layout::Packed, 4) => Some("NCHW"),
            (Layout::Packed, 5) => Some("NCDHW"),
            (Layout::ChannelsLast, 4) => Some("NHWC"),
            (Layout::ChannelsLast, _) => Some("NDHWC"),
            _ => None,
        }
    }
}

/// `f16[32,64,56,56]`, and then its layout or its strides unless it is packed.
impl std::fmt::Display for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let list = |numbers: &[u64]| numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        write!(f, "{}[{}]", self.element.name, list(&self.dims))?;
        match (self.layout(), self.layout_name()) {
            (Layout::Packed, _) => Ok(()),
            (_, Some(name)) => write!(f, ":{name}"),
            _ => write!(f, ":strides[{}]", list(&self.strides)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tensor_shows_its_layout_unless_it_is_packed() {
        let shown = |strides: [u64; 4]| {
            Tensor { element: Element::HALF, dims: vec![2, 3, 4, 5], strides: strides.into() }.to_string()
        };
        assert_eq!(shown([60, 20, 5, 1]), "f16[2,3,4,5]");
        assert_eq!(shown([60, 1, 15, 3]), "f16[2,3,4,5]:NHWC");
        assert_eq!(shown([96, 32, 8, 1]), "f16[2,3,4,5]:strides[96,32,8,1]");
    }
}
