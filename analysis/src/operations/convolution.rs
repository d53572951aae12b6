//! One of MIOpen's convolutions, with its tensors.

use crate::arguments::by_name::Arguments;
use hiptape_formats::api::{Description, Pass, Tensor};
use std::fmt;

const TRANSPOSE: u64 = 1;

#[derive(Clone)]
pub struct Convolution {
    pub pads: Vec<u64>,
    pub strides: Vec<u64>,
    pub dilations: Vec<u64>,
    pub groups: u64,
    pub is_transposed: bool,
}

impl Convolution {
    pub fn of(description: Description) -> Option<Self> {
        let [pads, strides, dilations] = ["pads", "strides", "dilations"].map(|name| description.numbers(name));
        let (groups, is_transposed) = (description.number("groups")?, description.number("mode")? == TRANSPOSE);
        Some(Self { pads, strides, dilations, groups, is_transposed })
    }
}

pub struct Convolved {
    pub convolution: Convolution,
    /// x, w and y, whichever of them it computes.
    pub tensors: [Tensor; 3],
    pub pass: Pass,
}

impl Convolved {
    /// For a call that is given all four descriptors.
    pub fn of(arguments: Arguments) -> Option<Self> {
        let convolution = Convolution::of(arguments.description("convDesc")?)?;
        let [x, w, y] = ["x", "w", "y"]
            .map(|name| arguments.tensor(&format!("{name}Desc")).or_else(|| arguments.tensor(&format!("d{name}Desc"))));
        Some(Self { convolution, tensors: [x?, w?, y?], pass: arguments.function.traits.pass.unwrap_or(Pass::Forward) })
    }

    /// By the direct method, which is the same for each pass.
    pub fn flops(&self) -> f64 {
        let [x, w, y] = &self.tensors;
        let sizes = if self.convolution.is_transposed { x } else { y }.dims.iter().chain(w.dims.iter().skip(1));
        sizes.fold(2.0, |flops, &size| flops * size as f64)
    }
}

/// `f32[1,4,8,8] * f32[4,4,3,3] -> f32[1,4,4,4], pad 1x1, stride 2x2`
impl fmt::Display for Convolved {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ([x, w, y], Convolution { pads, strides, dilations, groups, is_transposed }) =
            (&self.tensors, &self.convolution);
        write!(f, "{x} * {w} -> {y}")?;
        let settings =
            [("pad", &pads[..], 0), ("stride", strides, 1), ("dilation", dilations, 1), ("groups", &[*groups], 1)];
        for (name, values, _) in settings.iter().filter(|(_, values, usual)| values.iter().any(|value| value != usual))
        {
            write!(f, ", {name} {}", Vec::from_iter(values.iter().map(u64::to_string)).join("x"))?;
        }
        f.write_str(if *is_transposed { ", transposed" } else { "" })?;
        f.write_str(["", ", backward data", ", backward weights"][self.pass as usize])
    }
}
