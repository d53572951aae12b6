//! Records our own wait for the GPU as calls, if it has results for the host that the trace must have.

use super::hip::Hip;
use crate::call::OpenCall;
use crate::hook::Hook;
use crate::patch::keep;
use crate::process::shared;
use crate::thread::shielded;
use hiptape_formats::api::Model;
use hiptape_formats::api::abi::{Convention, Registers};
use std::sync::OnceLock;

/// The GPU is idle, and this thread is outside the shield.
pub fn record_wait(hip: Hip) -> Option<()> {
    static HOOKS: OnceLock<Option<[&Hook; 2]>> = OnceLock::new();
    shielded(|| shared().host.has_outstanding_work().then_some(()))??;
    let hooks = || Some([without_line(hip, "hipSetDevice")?, without_line(hip, "hipDeviceSynchronize")?]);
    let [choose, wait] = shielded(|| *HOOKS.get_or_init(hooks))??;
    for device in shielded(|| shared().inventory.devices.clone())? {
        record(choose, device.into())?;
        record(wait, 0)?;
    }
    Some(())
}

fn without_line(hip: Hip, name: &str) -> Option<&'static Hook> {
    let hook = hip.0.hook(Model::builtin().function_named(name)?)?;
    let convention = Convention::of(Model::builtin(), hook.function);
    Some(keep(Hook { has_line: false, shortcut: None, convention, ..*hook }))
}

/// Making the call for real would have pools give their free memory back.
fn record(hook: &'static Hook, argument: u64) -> Option<()> {
    let mut registers = Registers::default();
    registers.args[0] = argument;
    let call = OpenCall::enter(hook, &mut registers, &mut [], record_wait as *const () as u64)?;
    call.leave(&registers);
    Some(())
}
