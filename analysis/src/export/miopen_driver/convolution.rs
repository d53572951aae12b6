//! The commands for convolutions, alone and fused.

use super::types::type_suffix;
use crate::arguments::Arguments;
use crate::operations::convolution::{Convolution, Convolved};
use hiptape_formats::api::{Layout, Purpose, Tensor};

/// The values of `-F`, in the order of the passes.
const DIRECTIONS: [u8; 3] = [1, 2, 4];

impl Convolution {
    /// The options that `conv` and `CBAInfer` share.
    pub(super) fn options(&self, x: &Tensor, w: &Tensor) -> Option<String> {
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

    fn command(&self, [x, w, y]: [&Tensor; 3], direction: u8) -> Option<String> {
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

pub(super) fn command(Convolved { convolution, tensors, pass }: &Convolved) -> Option<String> {
    convolution.command(tensors.each_ref(), DIRECTIONS[*pass as usize])
}

pub(super) fn of_call(arguments: Arguments) -> Option<String> {
    let (purpose, convolved) = (arguments.function.traits.purpose, Convolved::of(arguments)?);
    if purpose == Purpose::ConvolvesWithActivation {
        let (mode, [x, w, _]) = (arguments.description("activationDesc")?.number("mode")?, &convolved.tensors);
        return Some(format!("CBAInfer{} {} -J 4 -m {mode}", type_suffix(x)?, convolved.convolution.options(x, w)?));
    }
    let command = command(&convolved)?;
    match purpose {
        Purpose::FindsAlgorithms | Purpose::ConvolvesByAlgorithm => Some(command),
        Purpose::ConvolvesBySolver => Some(format!("{command} -S {}", arguments.word("solution_id")?)),
        _ => None,
    }
}
