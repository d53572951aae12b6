//! What the user can choose about a replay.

use super::level::Level;
use super::tolerance::Tolerance;
use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::str::FromStr;
use std::time::{Duration, Instant};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// Kernels run in the emulator, and ROCm is not used.
    pub cpu: bool,
    pub tolerance: Option<Tolerance>,
    /// Leave out of the comparison the bytes that nothing wrote.
    pub ignore_unwritten: bool,
    pub device_map: DeviceMap,
    /// How long a call that never returned must make no progress here to count as the same hang.
    pub hang_timeout: Duration,
    pub hip_library: Option<OsString>,
    /// Without one, it is `hip` where the recorded code fits this machine's GPUs.
    pub level: Option<Level>,
    /// What new device memory holds, if the user has chosen that.
    pub fill: Option<u8>,
    /// Replay only the process with this pid.
    pub pid: Option<u32>,
    /// After a difference, replay again to see what it depends on.
    pub diagnoses: bool,
    /// The replay ends as incomplete then, or once it is plain that it would take far longer.
    #[serde(skip)]
    pub deadline: Option<Instant>,
    /// What kernels and the runtime print is thrown away.
    pub is_quiet: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cpu: false,
            tolerance: None,
            ignore_unwritten: false,
            device_map: DeviceMap::default(),
            hang_timeout: Duration::from_secs(10),
            hip_library: None,
            level: None,
            fill: None,
            pid: None,
            diagnoses: false,
            deadline: None,
            is_quiet: false,
        }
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
    fn a_device_map_is_a_permutation() {
        assert_eq!("0=2".parse::<DeviceMap>().unwrap().order(3), Some(vec![2, 0, 1]));
        assert!("0=1,1=1".parse::<DeviceMap>().unwrap_err().to_string().contains("given twice"));
    }
}
