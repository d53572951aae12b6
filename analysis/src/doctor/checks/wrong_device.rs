//! A call failed, and what it was given belongs to different devices. Each object is of the device that was current when
//! it was made.

use crate::doctor::check::{Check, Known};
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::refusals::Refusals;
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use crate::follow::Ending;
use hiptape_formats::api::Action;
use hiptape_state::handles::{HandleUse, prefix};
use hiptape_state::{Step, Stream};
use rustc_hash::FxHashMap;

pub const KIND: Kind = Kind("wrong-device");

/// An invalid device function, device, context and handle, and a context that is destroyed.
const STATUSES: [u64; 5] = [98, 101, 201, 400, 709];
const MODULE: &str = "hipModule_t";
const BOUND_TYPES: [&str; 4] = ["hipStream_t", "hipEvent_t", MODULE, "hipGraphExec_t"];
/// With more kernels of modules, all are forgotten.
const MAX_KERNELS: usize = 1 << 14;

/// Something that belongs to one device.
#[derive(Clone)]
struct Bound {
    name: String,
    device: u32,
    made: Option<Site>,
    is_module: bool,
}

#[derive(Clone, Default)]
pub struct WrongDevices {
    refusals: Refusals,
    /// The module of each kernel's handle.
    modules: FxHashMap<u64, Bound>,
}

fn handles_of(visit: &Visit, known: &Known) -> Vec<Bound> {
    let (seen, model, mut all) = (visit.seen, visit.seen.model(), Vec::new());
    model.for_each_reference(seen.function, seen.call.args, &seen.call.inputs, &mut |value, direction| {
        if let Some((ty, HandleUse::Uses | HandleUse::Changes)) = HandleUse::of(value, direction)
            && BOUND_TYPES.contains(&model[ty].as_str())
            && let Some((made, device)) = known.handles.origin((ty, value.word()))
            && let Some(handle) = seen.process.handles.get(ty, value.word(), u64::MAX)
        {
            // A stream of an execution context is that context's.
            let own = seen.steps.iter().find(|step| step.stream == Stream::Created { handle: value.word() });
            let device = own.map_or(device, |step| seen.process.state.streams.device_of(step.stream));
            let name = format!("{}{}", prefix(&model[ty]), handle.number);
            all.push(Bound { name, device, made: Some(made), is_module: model[ty] == MODULE });
        }
    });
    all
}

impl Check for WrongDevices {
    fn hip_call(&mut self, visit: &Visit, known: &Known, _: &mut Findings) {
        let (seen, site) = (visit.seen, visit.site);
        if let [Step { action: Action::NamesKernel { handle }, .. }] = seen.steps
            && visit.succeeded()
        {
            if self.modules.len() == MAX_KERNELS {
                self.modules.clear();
            }
            self.modules.remove(handle);
            self.modules.extend(handles_of(visit, known).pop().map(|module| (*handle, module)));
        }
        let Ending::Failed(status) = seen.ending else { return };
        // A stream may wait for another device's event.
        let may_cross = seen.steps.iter().any(|step| matches!(step.action, Action::WaitsForEvent { .. }));
        if visit.is_absorbed || may_cross || !STATUSES.contains(&status) {
            return;
        }
        let (mut all, current) = (handles_of(visit, known), seen.process.state.streams.current_device(site.thread));
        for step in seen.steps {
            let Action::Launches { kernel } = step.action else { continue };
            all.extend(
                self.modules.get(&kernel).map(|it| Bound { name: format!("a kernel of {}", it.name), ..it.clone() }),
            );
        }
        let is_default = |step: &Step| step.action.is_work() && !matches!(step.stream, Stream::Created { .. });
        let needs_current =
            visit.launches_kernel() || seen.steps.iter().any(is_default) || all.iter().any(|it| it.is_module);
        let (first, rival) = match all.iter().find(|it| it.device != current).filter(|_| needs_current) {
            Some(first) => (first, None),
            None if let Some(rival) = all.iter().find(|it| it.device != all[0].device) => (&all[0], Some(rival)),
            None => return,
        };
        let other = rival.map_or(format!("but the thread's device was {current}"), |it| {
            format!("and {} of device {}", it.name, it.device)
        });
        let message =
            format!("{} was given {} of device {}, {other}.", site.call(visit.source()), first.name, first.device);
        let finding = Finding::new(KIND, Severity::Error, site.seq, message)
            .and(visit.outcome())
            .call("used by", site)
            .call("created by", first.made)
            .call("created by", rival.and_then(|it| it.made))
            .next("Call hipSetDevice before you create a stream, an event or a module, and again before you use it. Each belongs to the device that was current.");
        self.refusals.add(site, finding);
    }

    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        self.refusals.weighed(end, &known.failures).for_each(|finding| found.push(finding));
    }
}
