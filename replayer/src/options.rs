//! What the user can choose about a replay.

use crate::experiments::Setup;
use crate::library::Level;
use anyhow::{Context, Error, Result, bail, ensure};
use half::{bf16, f16};
use hiptape_formats::bytes::word;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub tolerance: Option<Tolerance>,
    /// Leave out of the comparison the bytes that nothing wrote.
    pub ignore_unwritten: bool,
    pub device_map: DeviceMap,
    /// How long a call that never returned must make no progress here to count as the same hang.
    pub hang_timeout: Duration,
    pub hip_library: Option<PathBuf>,
    /// Without one, it is `hip` where the recorded code fits this machine's GPUs.
    pub level: Option<Level>,
    /// What new device memory holds, if the user has chosen that.
    pub fill: Option<u8>,
    /// Replay only the process with this pid.
    pub pid: Option<u32>,
    /// [`crate::Replay`] fills this in.
    pub setup: Setup,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tolerance: None,
            ignore_unwritten: false,
            device_map: DeviceMap::default(),
            hang_timeout: Duration::from_secs(10),
            hip_library: None,
            level: None,
            fill: None,
            pid: None,
            setup: Setup::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

impl Float {
    pub fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    pub fn value(self, bytes: &[u8]) -> f64 {
        let bits = word(bytes);
        match self {
            Self::F16 => f16::from_bits(bits as u16).into(),
            Self::Bf16 => bf16::from_bits(bits as u16).into(),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
        }
    }

    /// The bits of infinity. All higher ones, but for the sign, are NaNs.
    pub fn infinity(self) -> u64 {
        match self {
            Self::F16 => f16::INFINITY.to_bits().into(),
            Self::Bf16 => bf16::INFINITY.to_bits().into(),
            Self::F32 => f32::INFINITY.to_bits().into(),
            Self::F64 => f64::INFINITY.to_bits(),
        }
    }
}

impl FromStr for Float {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.trim().to_lowercase().as_str() {
            "f16" | "fp16" | "float16" | "half" => Self::F16,
            "bf16" | "bfloat16" => Self::Bf16,
            "f32" | "fp32" | "float32" | "float" => Self::F32,
            "f64" | "fp64" | "float64" | "double" => Self::F64,
            other => bail!("{other} is not one of f16, bf16, f32 and f64"),
        })
    }
}

/// Reads every buffer as one type of float, and lets each number differ a little.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tolerance {
    float: Float,
    limit: f64,
}

impl Tolerance {
    pub fn size(&self) -> usize {
        self.float.size()
    }

    pub fn value(&self, bytes: &[u8]) -> f64 {
        self.float.value(bytes)
    }

    /// The limit is absolute below 1, and relative above.
    pub fn allows(&self, recorded: &[u8], replayed: &[u8]) -> bool {
        let (a, b) = (self.value(recorded), self.value(replayed));
        recorded.len() == self.size()
            && (a.is_nan() && b.is_nan() || a.is_finite() && (a - b).abs() <= self.limit * a.abs().max(1.0))
    }
}

impl FromStr for Tolerance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (float, limit) = text.split_once([':', '=']).context("give a type and a limit, as in f16:1e-3")?;
        let float = float.parse()?;
        let limit: f64 = limit.trim().parse().with_context(|| format!("{limit} is not a number"))?;
        ensure!(limit.is_finite() && limit >= 0.0, "the limit must be finite, and not negative");
        Ok(Self { float, limit })
    }
}

/// From recorded devices to this machine's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeviceMap(BTreeMap<u32, u32>);

impl DeviceMap {
    /// This machine's devices in the order that makes the recorded numbers right. `None` if the order is as it is.
    /// Devices that are not named take the lowest numbers left.
    pub fn order(&self, recorded_count: u32) -> Option<Vec<u32>> {
        let last = *self.0.keys().next_back()?;
        let mut unnamed = (0..).filter(|device| !self.0.values().any(|named| named == device));
        Some(
            (0..recorded_count.max(last + 1))
                .filter_map(|device| self.0.get(&device).copied().or_else(|| unnamed.next()))
                .collect(),
        )
    }
}

impl FromStr for DeviceMap {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut map = BTreeMap::new();
        for pair in text.split(',') {
            let (recorded, here) = pair.split_once(['=', ':']).context("give pairs of devices, as in 0=1,1=0")?;
            let [recorded, here] = [recorded, here]
                .map(|n| n.trim().parse::<u8>().with_context(|| format!("{n} is not a device's number")));
            let (recorded, here) = (u32::from(recorded?), u32::from(here?));
            ensure!(
                !map.values().any(|&taken| taken == here),
                "device {here} is given twice: each recorded device needs its own"
            );
            ensure!(map.insert(recorded, here).is_none(), "recorded device {recorded} is given twice");
        }
        Ok(Self(map))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tolerance_is_absolute_for_small_numbers_and_relative_for_large_ones() {
        let tolerance: Tolerance = "Float32: 1e-3".parse().unwrap();
        let allows = |a: f32, b: f32| tolerance.allows(&a.to_le_bytes(), &b.to_le_bytes());
        assert!(allows(0.0, 0.0009) && allows(1000.0, 1000.9) && allows(f32::NAN, -f32::NAN));
        assert!(!allows(0.0, 0.002) && !allows(1.0, f32::NAN) && !allows(f32::INFINITY, 1.0));
    }

    #[test]
    fn a_device_map_is_a_permutation() {
        assert_eq!("0=2".parse::<DeviceMap>().unwrap().order(3), Some(vec![2, 0, 1]));
        assert!("0=1,1=1".parse::<DeviceMap>().unwrap_err().to_string().contains("given twice"));
    }
}
