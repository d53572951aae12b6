//! How the machines of two traces differ, and what else differs that is no difference in itself.

use super::side::Side;
use crate::report::info::command_line;
use crate::units;
use hiptape_formats::trace::Process;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub what: String,
    pub values: [Option<String>; 2],
}

fn machine(process: &Process) -> BTreeMap<String, String> {
    let devices = process.devices.iter().enumerate().map(|(index, device)| {
        let (name, target, memory) = (&device.name, &device.target, units::size(device.memory));
        (format!("device {index}"), format!("{name}, {target}, {memory}, {} CUs", device.compute_units))
    });
    let versions = process.versions.iter().map(|(library, version)| (library.name().into(), version.clone()));
    devices.chain(versions).chain(process.environment.clone()).collect()
}

fn differing([a, b]: [BTreeMap<String, String>; 2]) -> Vec<Setting> {
    let names: BTreeSet<_> = a.keys().chain(b.keys()).filter(|name| a.get(*name) != b.get(*name)).collect();
    names
        .into_iter()
        .map(|name| Setting { what: name.clone(), values: [&a, &b].map(|of| of.get(name).cloned()) })
        .collect()
}

/// Devices, the libraries' versions, and ROCm's variables.
pub fn machines(sides: &[Side; 2]) -> Vec<Setting> {
    let [a, b] = sides.each_ref().map(|side| {
        side.threads.processes.iter().map(|process| machine(&side.source.trace.facts.processes[process.index()]))
    });
    let mut seen = BTreeSet::new();
    let all = a.zip(b).flat_map(|(a, b)| differing([a, b]));
    all.filter(|setting| seen.insert((setting.what.clone(), setting.values.clone()))).collect()
}

/// The command, the host, and the code.
pub fn circumstances(sides: &[Side; 2]) -> Vec<Setting> {
    let has_code = sides.iter().all(|side| side.source.trace.facts.codes.values().any(|code| !code.blobs.is_empty()));
    differing(sides.each_ref().map(|side| {
        let (trace, mut blobs) = (&side.source.trace, side.source.trace.blobs());
        let mut all = BTreeMap::from(
            [("command", command_line(&trace.header.command)), ("host", trace.header.host.clone())]
                .map(|(what, value)| (what.to_string(), value)),
        );
        let codes = trace.facts.codes.values().filter(|_| has_code);
        let ids: BTreeSet<_> = codes.flat_map(|code| &code.blobs).collect();
        let hashes: BTreeSet<_> =
            ids.into_iter().map(|&id| blobs.blob(id).ok().map(xxhash_rust::xxh3::xxh3_64)).collect();
        all.insert("code".into(), format!("digest {:016x}", super::token::digest(hashes)));
        all
    }))
}
