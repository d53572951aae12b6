//! A kernel or a module has no code for the GPU.

use crate::doctor::check::{Check, Known};
use crate::doctor::failures::{Aftermath, Failures};
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use hiptape_formats::code::runs_on;
use hiptape_formats::ids::CodeId;
use hiptape_formats::status::is_gpu_fault;
use hiptape_formats::trace::{Content, Device};
use std::collections::BTreeMap;

pub const KIND: Kind = Kind("wrong-architecture");

const MAX_CODES: usize = 64;

#[derive(Clone)]
struct Misfit {
    /// An error if the code was to run, and a warning if it was only to load.
    finding: Finding,
    /// The last call that failed so, if it returned.
    last: Option<Site>,
}

#[derive(Clone, Default)]
pub struct Architectures {
    /// By code and device.
    misfits: BTreeMap<(CodeId, usize), Misfit>,
}

/// What HIP says when it finds no code: an invalid function, symbol or image, or no binary for the GPU.
fn blames_code(status: u64) -> bool {
    matches!(status, 13 | 98 | 200 | 209 | 218)
}

impl Check for Architectures {
    fn hip_call(&mut self, visit: &Visit, _: &Known, _: &mut Findings) {
        if !visit.succeeded() && !visit.status.is_some_and(is_gpu_fault) {
            self.examine_failure(visit);
        }
    }

    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let Known { failures, .. } = known;
        for misfit in self.misfits.values() {
            let severity = misfit.severity(end, failures);
            let finding = Finding { severity, ..misfit.finding.clone() };
            found.push(match severity {
                Severity::Error => finding,
                _ => finding.and("The program went on, so it may have other code to fall back on."),
            });
        }
    }
}

impl Architectures {
    fn examine_failure(&mut self, visit: &Visit) -> Option<()> {
        let (seen, source) = (visit.seen, visit.source());
        let (facts, streams) = (&source.trace.facts, &seen.process.state.streams);
        let id = seen.call.inputs.iter().find_map(|block| match block.content {
            Content::Code(id) => Some(id),
            Content::Symbol(symbol) => facts.symbols.get(&symbol).map(|symbol| symbol.code),
            _ => None,
        })?;
        let targets = &facts.codes.get(&id).filter(|code| !code.targets.is_empty())?.targets;
        let process = facts.process_of(seen.call.thread);
        let lacks_code = |device: &Device| {
            !device.target.is_empty() && !targets.iter().any(|target| runs_on(target, &device.target))
        };
        let used =
            seen.steps.first().map_or(streams.current_device(seen.call.thread), |step| streams.device_of(step.stream));
        let index = match lacks_code(process.devices.get(used as usize)?) {
            true => used as usize,
            // HIP loads a bundle for all devices at once, and fails if one has no code in it.
            false => process.devices.iter().position(lacks_code).filter(|_| visit.status.is_some_and(blames_code))?,
        };
        let severity = Severity::error_if(visit.launches_kernel() || visit.status.is_none());
        let last = visit.status.map(|_| visit.site);
        if let Some(known) = self.misfits.get_mut(&(id, index)).filter(|known| known.finding.severity <= severity) {
            (known.finding.count, known.last) = (known.finding.count + 1, last);
            return None;
        }
        let (target, built_for) = (&process.devices[index].target, targets.join(", "));
        let chip = target.split(':').next().unwrap_or_default();
        let subject = if visit.site.symbol.is_some() {
            visit.site.name(source)
        } else {
            format!("The module of {}", visit.site.call(source))
        };
        let message = format!("{subject} has code for {built_for}, but device {index} is {target}.");
        let devices = process.devices.iter().enumerate().map(|(index, device)| {
            format!(
                "device {index}: {}, {}: {}",
                device.name,
                device.target,
                if lacks_code(device) { "no code" } else { "has code" }
            )
        });
        let fitting: Vec<_> = (0..)
            .zip(&process.devices)
            .filter(|(_, device)| !lacks_code(device))
            .map(|(index, _): (u32, _)| index.to_string())
            .collect();
        let or_hide =
            match fitting.is_empty() || process.environment.keys().any(|name| name.ends_with("VISIBLE_DEVICES")) {
                true => String::new(),
                false => format!(", or run with HIP_VISIBLE_DEVICES={}", fitting.join(",")),
            };
        let overridden = process.environment.get("HSA_OVERRIDE_GFX_VERSION");
        let finding = Finding::new(KIND, severity, visit.site.seq, message)
            .and(if index == used as usize {
                ""
            } else {
                "HIP wants code for every visible device, even one that the call does not use."
            })
            .details([visit.outcome()].into_iter().chain(devices))
            .details(
                overridden
                    .map(|version| format!("HSA_OVERRIDE_GFX_VERSION={version} decides what the devices claim to be.")),
            )
            .call("needed by", visit.site)
            .next(format!("Build it with --offload-arch={chip}{or_hide}."))
            .command("info");
        (self.misfits.len() < MAX_CODES).then(|| _ = self.misfits.insert((id, index), Misfit { finding, last }))
    }
}

impl Misfit {
    fn severity(&self, end: &Finish, failures: &Failures) -> Severity {
        let Some(last) = &self.last else { return Severity::Error };
        let (aftermath, has_launched) = (failures.aftermath(last, end), failures.has_launched_since(last));
        let was_to_run = self.finding.severity == Severity::Error;
        match failures.get(last).filter(|_| was_to_run) {
            Some(launch) if !launch.is_checked => Severity::Error,
            Some(launch) if !has_launched && (launch.is_worded || end.gave_up()) => Severity::Error,
            // It said that one of its kernels did not run, which the others may not make up for.
            Some(launch) if launch.is_worded => Severity::Warning,
            _ if aftermath == Aftermath::Fatal => Severity::Error,
            _ if end.has_succeeded() && (has_launched || aftermath == Aftermath::Handled) => Severity::Note,
            _ => Severity::Warning,
        }
    }
}
