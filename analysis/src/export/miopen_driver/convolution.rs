//! The commands for convolutions, alone and fused.

use super::types::type_suffix;
use crate::arguments::Arguments;
use hiptape_formats::api::{Description, Layout, Purpose, Tensor};

/// The values of `-F`, in the order of `miopenProblemDirection_t`.
pub(super) const DIRECTIONS: [u8; 3] = [1, 2, 4];
const TRANSPOSE: u64 = 1;

#[derive(Clone)]
pub(super) struct Convolution {
    pads: Vec<u64>,
    strides: Vec<u64>,
    dilations: Vec<u64>,
    groups: u64,
    is_transposed: bool,
}

impl Convolution {
    pub fn of(description: Description) -> Option<Self> {
        let [pads, strides, dilations] = ["pads", "strides", "dilations"].map(|name| description.numbers(name));
        let (groups, is_transposed) = (description.number("groups")?, description.number("mode")? == TRANSPOSE);
        Some(Self { pads, strides, dilations, groups, is_transposed })
    }

    /// The options that `conv` and `CBAInfer` share.
    pub fn options(&self, x: &Tensor, w: &Tensor) -> Option<String> {
        // Depth, height and width, of which a convolution has the last two or all.
        let each = |flags: [&str; 3], values: &[u64]| {
            let flags = flags.get(3usize.checked_sub(values.len())?..).filter(|flags| flags.len() >= 2)?;
            Some(flags.iter().zip(values).map(|(flag, value)| format!(" {flag} {value}")).collect::<String>())
        };
        let filters = if self.is_transposed { w.dims.get(1)?.checked_mul(self.groups)? } else { *w.dims.first()? };
        let mut options = format!("-n {} -c {}", x.dims.first()?, x.dims.get(1)?);
        options += &each(["--in_d", "-H", "-W"], &x.dims[2..])?;
        options += &format!(" -k {filters}");
        options += &each(["--fil_d", "-y", "-x"], w.dims.get(2..)?)?;
        options += &each(["--pad_d", "-p", "-q"], &self.pads)?;
        options += &each(["--conv_stride_d", "-u", "-v"], &self.strides)?;
        options += &each(["--dilation_d", "-l", "-j"], &self.dilations)?;
        options += if self.pads.len() == 3 { " --spatial_dim 3" } else { "" };
        Some(format!("{options} -g {}", self.groups))
    }

    pub fn command(&self, [x, w, y]: [&Tensor; 3], direction: u8) -> Option<String> {
        let mode = if self.is_transposed { "trans" } else { "conv" };
        let mut command = format!("conv{} {} -m {mode}", type_suffix(x)?, self.options(x, w)?);
        // A filter of 1x1 is in both layouts, and MIOpen takes it to be in its input's.
        let is_channels_last = [x, w, y].iter().any(|tensor| tensor.layout() == Layout::ChannelsLast);
        for flag in ["in", "fil", "out"].iter().filter(|_| is_channels_last) {
            command += &format!(" --{flag}_layout {}", if self.pads.len() == 3 { "NDHWC" } else { "NHWC" });
        }
        // No getter gives the padding of a transposed convolution's output, but its size does.
        for (axis, flag) in (0..self.pads.len()).rev().zip(["w", "h", "d"]).filter(|_| self.is_transposed) {
            let [x, w, y] = [x, w, y].map(|tensor| tensor.dims.get(axis + 2).map(|&dim| i128::from(dim)));
            let [pad, stride, dilation] =
                [&self.pads, &self.strides, &self.dilations].map(|all| all.get(axis).map(|&n| i128::from(n)));
            let extra = y? - ((x? - 1) * stride? - 2 * pad? + dilation? * (w? - 1) + 1);
            command.extend((extra > 0).then(|| format!(" --trans_output_pad_{flag} {extra}")));
        }
        Some(format!("{command} -F {direction}"))
    }
}

pub(super) fn of_call(arguments: Arguments) -> Option<String> {
    let traits = arguments.function.traits;
    let convolution = Convolution::of(arguments.description("convDesc")?)?;
    let [x, w, y] = ["x", "w", "y"]
        .map(|name| arguments.tensor(&format!("{name}Desc")).or_else(|| arguments.tensor(&format!("d{name}Desc"))));
    let (x, w, y) = (x?, w?, y?);
    if traits.purpose == Purpose::ConvolvesWithActivation {
        let mode = arguments.description("activationDesc")?.number("mode")?;
        return Some(format!("CBAInfer{} {} -J 4 -m {mode}", type_suffix(&x)?, convolution.options(&x, &w)?));
    }
    let command = convolution.command([&x, &w, &y], DIRECTIONS[traits.pass? as usize])?;
    match traits.purpose {
        Purpose::FindsAlgorithms | Purpose::ConvolvesByAlgorithm => Some(command),
        Purpose::ConvolvesBySolver => Some(format!("{command} -S {}", arguments.word("solution_id")?)),
        _ => None,
    }
}
