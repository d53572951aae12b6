//! Holds this machine against the recorded one, before anything is replayed.

use super::plan::Plan;
use super::runtime::Runtime;
use crate::protocol::command::Machine;
use crate::protocol::databases::Databases;
use crate::protocol::event::Event;
use crate::protocol::options::DeviceMap;
use hiptape_formats::api::Library;
use hiptape_formats::code::runs_on;
use hiptape_formats::machine::{describe_devices, is_rocm_variable};
use hiptape_formats::secrets::Masker;
use hiptape_formats::trace::{Device, Process, Trace};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

/// What to do where no HIP is found. That may be so on the recorded machine too: a Python wheel brings its own.
pub fn no_rocm(recorded: &Process) -> String {
    let missing = "ROCm was not found on this machine (no libamdhip64.so)";
    let usual = "use --cpu, or install it, or set ROCM_PATH, or pass --hip-library";
    match recorded_hip(recorded) {
        Some(path) if Path::new(path).is_file() => {
            format!("{missing}. The program used {path}: if you trust that file, pass --hip-library {}", quoted(path))
        }
        Some(path) => format!("{missing}: {usual} with your copy of the one that the program used, {path}"),
        None => format!("{missing}: {usual}"),
    }
}

fn recorded_hip(recorded: &Process) -> Option<&str> {
    let mut paths = recorded.libraries.iter().filter(|(library, _)| *library == Library::Hip);
    paths.next().map(|(_, path)| path.as_str()).filter(|path| !path.is_empty())
}

fn quoted(path: &str) -> String {
    shlex::try_quote(path).map_or_else(|_| path.into(), String::from)
}

impl Machine {
    pub fn describe(runtime: &'static Runtime) -> Self {
        runtime.aside(0, move || {
            // SAFETY: `describe_devices` passes valid arguments.
            let devices = describe_devices(&|name, args| unsafe { runtime.call(name, args) } == Some(0));
            Self {
                devices,
                hip_version: runtime.version(Library::Hip).unwrap_or_default(),
                variables: rocm_variables(),
            }
        })
    }

    /// What makes a replay here pointless, and what to do about it.
    pub fn obstacles(&self, recorded: &Process, plan: &Plan, map: &DeviceMap) -> Vec<String> {
        // HIP hides every device from the first that does not exist.
        let order = map.order(recorded.devices.len() as u32).unwrap_or_default();
        if let Some(missing) =
            order.get(self.devices.len()).filter(|_| plan.devices.last() >= Some(&(self.devices.len() as u32)))
        {
            return vec![format!("--device-map needs device {missing}, which HIP does not find on this machine")];
        }
        if self.devices.is_empty() && !recorded.devices.is_empty() {
            return vec![
                "HIP finds no GPU on this machine: check the driver, access to /dev/kfd, and HIP_VISIBLE_DEVICES"
                    .into(),
            ];
        }
        if let Some(&highest) = plan
            .devices
            .last()
            .filter(|&&highest| highest as usize >= self.devices.len() && !recorded.devices.is_empty())
        {
            let count = self.devices.len();
            return vec![format!(
                "the program used device {highest}, and this machine has {count}: replay it on one with more GPUs"
            )];
        }
        Vec::new()
    }

    /// The same for code that ran there, and cannot here.
    pub fn misfits(&self, trace: &Trace, recorded: &Process, plan: &Plan) -> Vec<String> {
        let mut obstacles = BTreeSet::new();
        for (code, device) in &plan.code {
            let (Some(code), Some(here)) = (trace.facts.codes.get(code), self.devices.get(*device as usize)) else {
                continue;
            };
            let fits = |device: &Device| code.targets.iter().any(|target| runs_on(target, &device.target));
            if !fits(here) && recorded.devices.get(*device as usize).is_some_and(fits) {
                let advice = match recorded.environment.get("HSA_OVERRIDE_GFX_VERSION") {
                    Some(value) => format!("set HSA_OVERRIDE_GFX_VERSION={value}, as the recording did"),
                    None => format!("replay it on such a GPU, or record a build with --offload-arch={}", here.target),
                };
                obstacles.insert(format!(
                    "the recorded code is for {}, and device {device} is a {}: {advice}",
                    code.targets.join(", "),
                    here.target
                ));
            }
        }
        obstacles.into_iter().collect()
    }

    /// Why the libraries may choose other kernels here than they did there.
    pub fn other_choices(&self, runtime: &Runtime, recorded: &Process, plan: &Plan) -> Vec<String> {
        let versions = recorded.versions.iter().filter_map(|(&library, there)| {
            let here = runtime.version(library).filter(|_| library != Library::Hip)?;
            (*there != here).then(|| format!("{} {here} chooses the kernels, in place of {there}", library.name()))
        });
        let devices = self
            .other_devices(recorded, plan)
            .map(|(_, there, here)| format!("kernels are chosen for a {here}, in place of a {there}"));
        versions.chain(devices.filter(|_| !plan.libraries.is_empty())).collect()
    }

    /// The devices in use that are of another model here: each number, what it was, and what it is.
    pub fn other_devices(&self, recorded: &Process, plan: &Plan) -> impl Iterator<Item = (u32, String, String)> {
        let model = |devices: &[Device], index: u32| {
            devices
                .get(index as usize)
                .map(|device| format!("{} ({}, {} CUs)", device.name, device.target, device.compute_units))
        };
        let both = move |&index| Some((index, model(&recorded.devices, index)?, model(&self.devices, index)?));
        plan.devices.iter().filter_map(both).filter(|(_, there, here)| there != here)
    }

    /// What differs, and may or may not matter.
    pub fn remarks(&self, recorded: &Process, plan: &Plan) -> Vec<Event> {
        let mut notes = Vec::new();
        if let Some(version) = recorded.versions.get(&Library::Hip).filter(|version| **version != self.hip_version) {
            let own = recorded_hip(recorded).filter(|path| Path::new(path).is_file());
            let advice =
                own.map(|path| format!("; the program's own may be the one for --hip-library {}", quoted(path)));
            notes.push(format!(
                "recorded with HIP {version}, replayed with {}{}",
                self.hip_version,
                advice.unwrap_or_default()
            ));
        }
        for (index, there, here) in self.other_devices(recorded, plan) {
            notes.push(format!("device {index} was a {there}, and is a {here}: rounding may differ, see --tolerance"));
        }
        for &index in &plan.devices {
            let Some(here) = self.devices.get(index as usize) else { continue };
            let needed = plan.memory.peak(index);
            if needed > here.memory {
                notes.push(format!(
                    "the program held {} MiB on device {index}, which has {} MiB here",
                    needed >> 20,
                    here.memory >> 20
                ));
            }
        }
        notes.extend(changed_variables(&recorded.environment));
        notes.into_iter().map(Event::Note).collect()
    }
}

/// Those of this process, as a trace may hold them.
fn rocm_variables() -> BTreeMap<String, String> {
    let (masker, text) = (Masker { folder: ".".as_ref() }, |text: OsString| text.to_string_lossy().into_owned());
    let all = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    all.filter(|(name, _)| is_rocm_variable(name))
        .map(|(name, value)| (name.clone(), masker.variable(&name, &value)))
        .collect()
}

fn is_replays_own(variable: &str) -> bool {
    variable.ends_with("VISIBLE_DEVICES") || Databases::is_variable(variable)
}

/// A trace's variables are never set for the user: some name libraries to load.
fn changed_variables(recorded: &BTreeMap<String, String>) -> Option<String> {
    let here = rocm_variables();
    let names: BTreeSet<_> = recorded.keys().chain(here.keys()).collect();
    let show = |value: Option<&String>| value.map_or("unset".into(), |value| format!("{value:?}"));
    let differing = names.into_iter().filter(|name| !is_replays_own(name) && recorded.get(*name) != here.get(*name));
    let changes: Vec<_> = differing
        .map(|name| format!("{name} was {}, and is {}", show(recorded.get(name)), show(here.get(name))))
        .collect();
    (!changes.is_empty()).then(|| format!("ROCm's variables differ: {}", changes.join("; ")))
}
