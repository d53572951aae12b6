//! Records the libraries, the devices and the environment, each at a moment when asking changes nothing.

use crate::device::activity::REGISTER_CALLBACK;
use crate::hook::{Hook, LibraryCopy};
use crate::loaded::for_each_object;
use crate::outbox::Outbox;
use crate::{process, session};
use hiptape_formats::api::{Field, Function, Library, Purpose, Role, Type};
use hiptape_formats::bytes::until_nul;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::machine::{describe_devices, is_rocm_variable, launch_limits, version};
use hiptape_formats::trace::{Circumstance, Content, Fact};
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The collector fills it in.
const THIS_PROCESS: ProcessId = ProcessId(0);
/// The first errors are the ones that matter.
const MAX_LOG: usize = 1 << 20;

fn is_first(sent_by: &AtomicU32) -> bool {
    sent_by.load(Relaxed) != session::key() && sent_by.swap(session::key(), Relaxed) != session::key()
}

pub fn before_call(hook: &Hook, outbox: &mut Outbox) {
    let LibraryCopy { library, path, introduction, activity, .. } = hook.copy;
    if is_first(&introduction.path) {
        let path = std::fs::canonicalize(path).map_or(path.clone(), |path| path.display().to_string());
        outbox.fact(Fact::Library { process: THIS_PROCESS, library: *library, path });
    }
    if !crate::window::is_outside() && is_first(&introduction.timing) {
        // SAFETY: the callback has the signature that HIP expects, and stays loaded.
        activity.inspect(|activity| _ = unsafe { hook.copy.probe(REGISTER_CALLBACK, &[activity.callback()]) });
    }
    // HIP starts, and reads its variables, in the first call that can fail. Programs set them until then.
    if *library == Library::Hip && hook.function.returns_status && is_first(&introduction.environment) {
        session::note_use_of_hip();
        // Only a process in which HIP had started can have left its key there.
        if ![0, session::key()].contains(&introduction.version.load(Relaxed)) {
            outbox.circumstance(Circumstance::ForkedAfterStart {});
        }
        let variables =
            std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        let variables = variables.filter(|(name, _): &(String, _)| is_rocm_variable(name)).collect();
        outbox.fact(Fact::Environment { process: THIS_PROCESS, variables });
    }
}

/// After a call that succeeded, the library has started, and more calls that succeed leave its last error as it is.
pub fn after_success(hook: &Hook, outbox: &mut Outbox) {
    let copy = hook.copy;
    if !hook.function.returns_status || !is_first(&copy.introduction.version) {
        return;
    }
    // SAFETY: `version` and `describe_devices` pass valid arguments.
    let ask = |name: &str, args: &[u64]| unsafe { copy.probe(name, args) };
    // SAFETY: it is the library itself that answers.
    if let Some(version) = unsafe { version(copy.library, &ask) } {
        outbox.fact(Fact::Version { process: THIS_PROCESS, library: copy.library, version });
    }
    if copy.library == Library::Hip {
        let devices = describe_devices(&ask);
        let large_bars =
            (0..).zip(&devices).filter(|(_, device)| device.large_bar && !outbox.light).map(|(number, _)| number);
        process::shared().host.note_large_bars(large_bars.collect());
        outbox.fact(Fact::Devices { process: THIS_PROCESS, devices });
        for (device, limits) in (0..).zip(launch_limits(&ask)) {
            limits.into_iter().for_each(|limits| outbox.circumstance(Circumstance::Limits { device, limits }));
        }
    }
}

/// The size of memory that HIP has just mapped at `address`.
pub fn size_at(copy: &LibraryCopy, address: u64) -> Option<u64> {
    let (mut base, mut size) = (0u64, 0u64);
    // SAFETY: both places take a word.
    let found =
        unsafe { copy.probe("hipMemGetAddressRange", &[(&raw mut base) as u64, (&raw mut size) as u64, address]) };
    found.then(|| (base + size).saturating_sub(address))
}

/// How many kernels a library has, which HIP has just listed.
pub fn kernel_count(copy: &LibraryCopy, library: u64) -> u64 {
    let mut count = 0u32;
    // SAFETY: the place takes the count.
    unsafe { copy.probe("hipLibraryGetKernelCount", &[(&raw mut count) as u64, library]) };
    count.into()
}

/// The name of one of those kernels.
pub fn kernel_name(copy: &LibraryCopy, kernel: u64) -> Option<String> {
    let mut name: *const c_char = std::ptr::null();
    // SAFETY: the place takes a pointer, to a string that lives as long as the library.
    unsafe {
        (copy.probe("hipKernelGetName", &[(&raw mut name) as u64, kernel]) && !name.is_null())
            .then(|| CStr::from_ptr(name).to_string_lossy().into())
    }
}

/// Whether what a parameter leads to is stored as the call begins. A log's buffer holds nothing yet.
#[inline]
pub fn is_input_kept(function: &Function, param: &Field, light: bool, return_address: u64) -> bool {
    match param.meaning.role {
        _ if !function.holds_source(param) => true,
        // MIOpen passes the same megabytes of its own headers to every compilation.
        Role::Points { .. } => !light && !is_in_miopen(return_address),
        _ => !light && matches!(param.ty, Type::Pointer { constant: true, .. }),
    }
}

fn is_in_miopen(address: u64) -> bool {
    let mut found = false;
    for_each_object(|object| {
        found |= object.code().any(|code| code.contains(&address)) && object.export("miopenCreate").is_some();
    });
    found
}

/// Stores hiprtc's log, whether or not the program asks for it. A compilation has it at the program's handle.
pub fn compiler_log(hook: &Hook, args: &[u8], outbox: &mut Outbox) -> Option<()> {
    let function = Some(hook.function).filter(|function| function.library == Library::Hiprtc && !outbox.light)?;
    let program = function.word("prog", args).filter(|&program| program != 0)?;
    let place = if function.is(Purpose::Compiles) { program } else { function.word("log", args)? };
    let mut size = 0usize;
    // SAFETY: hiprtc has just used this program, and the place takes a size.
    unsafe { hook.copy.probe("hiprtcGetProgramLogSize", &[program, (&raw mut size) as u64]) }.then_some(())?;
    let mut log = vec![0; size + 1];
    // SAFETY: the buffer has room for the log, and for a NUL that its size may leave out.
    unsafe { hook.copy.probe("hiprtcGetProgramLog", &[program, log.as_mut_ptr() as u64]) }.then_some(())?;
    let log = until_nul(&log);
    outbox.blocks.push(place, Content::Pointee(&log[..log.len().min(MAX_LOG)]));
    Some(())
}
