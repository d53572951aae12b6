//! How a machine is described, so that the recorded one and the replaying one can be compared.

use crate::api::{Library, Model, Type, Value, VersionForm};
use crate::bytes::{from_words, until_nul, word};
use crate::trace::{Device, LaunchLimits};
use std::ffi::CStr;

const VARIABLE_PREFIXES: [&str; 15] = [
    "HIP_",
    "HSA_",
    "ROCR_",
    "ROCM_",
    "ROC_",
    "AMD_",
    "GPU_",
    "DEBUG_CLR_",
    "DEBUG_HIP_",
    "MIOPEN_",
    "HIPDNN_",
    "ROCBLAS_",
    "HIPBLASLT_",
    "HIPRTC_",
    "CUDA_VISIBLE_DEVICES",
];

/// Whether a trace may hold this environment variable.
pub fn is_rocm_variable(name: &str) -> bool {
    VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        && !["TOKEN", "KEY", "SECRET", "PASS", "AUTH", "CREDENTIAL"].iter().any(|word| name.contains(word))
}

/// # Safety
/// `ask`, which is as for [`describe_devices`], must call the real library.
pub unsafe fn version(library: Library, ask: &dyn Fn(&str, &[u64]) -> bool) -> Option<String> {
    let mut parts = [0u64; 3];
    let places = parts.each_mut().map(|part| std::ptr::from_mut(part) as u64);
    let ((function, form), model) = (library.manifest().version?, Model::builtin());
    let count = model[model.function_named(function)?].params.len();
    let mut buffer = [0u8; 256];
    let room = [buffer.as_mut_ptr() as u64, buffer.len() as u64];
    ask(function, if let VersionForm::Written = form { &room } else { places.get(..count)? }).then_some(())?;
    match (form, parts[0]) {
        (VersionForm::Packed, number) => {
            Some(format!("{}.{}.{}", number / 10_000_000, number / 100_000 % 100, number % 100_000))
        }
        (VersionForm::Decimal, number) => Some(format!("{}.{}.{}", number / 10_000, number / 100 % 100, number % 100)),
        // SAFETY: the library gives a static string.
        (VersionForm::Text, text) => (text != 0).then(|| unsafe { CStr::from_ptr(text as _) }.to_string_lossy().into()),
        (VersionForm::Written, _) => Some(String::from_utf8_lossy(until_nul(&buffer)).into()),
        (VersionForm::Parts, _) => Some(parts[..count].iter().map(u64::to_string).collect::<Vec<_>>().join(".")),
    }
}

/// `ask` calls a HIP function by name with one word for each parameter, and returns whether it succeeded.
pub fn describe_devices(ask: &dyn Fn(&str, &[u64]) -> bool) -> Vec<Device> {
    for_each_device(ask, device).into_iter().map(Option::unwrap_or_default).collect()
}

/// For each device, if it says. `ask` is as for [`describe_devices`].
pub fn launch_limits(ask: &dyn Fn(&str, &[u64]) -> bool) -> Vec<Option<LaunchLimits>> {
    for_each_device(ask, limits)
}

/// Finds a member of a device's properties by its name.
type Properties<'a> = &'a dyn Fn(&str) -> Option<Value<'a>>;

fn for_each_device<T>(ask: &dyn Fn(&str, &[u64]) -> bool, read: fn(Properties) -> Option<T>) -> Vec<Option<T>> {
    let mut count = 0u32;
    ask("hipGetDeviceCount", &[(&raw mut count) as u64]);
    // Releases before 6.0 have only the second.
    let describe = |device| {
        ["hipGetDevicePropertiesR0600", "hipGetDeviceProperties"]
            .iter()
            .find_map(|name| properties(name, device, ask, read))
    };
    (0..count).map(describe).collect()
}

fn properties<T>(
    function: &str,
    device: u32,
    ask: &dyn Fn(&str, &[u64]) -> bool,
    read: fn(Properties) -> Option<T>,
) -> Option<T> {
    let model = Model::builtin();
    let declared = &model[model.function_named(function)?];
    let Type::Pointer { to, .. } = &declared.params[0].ty else { return None };
    let mut words = vec![0u64; model.size_of(to).div_ceil(8)];
    ask(function, &[words.as_mut_ptr() as u64, device.into()]).then_some(())?;
    let bytes = from_words(&words);
    let (_, pointer) = model.arguments(declared, &[0; 16]).next()?;
    let properties = pointer.pointees(&bytes).next()?;
    read(&|name| properties.members().find(|(field, _)| field.name == name).map(|(_, value)| value))
}

fn limits(member: Properties) -> Option<LaunchLimits> {
    let number = |name| member(name).map(|value| value.word());
    let workgroups: &[[u8; 4]; 3] = member("maxGridSize")?.bytes.as_chunks().0.try_into().ok()?;
    Some(LaunchLimits {
        threads: number("maxThreadsPerBlock")?,
        shared_bytes: number("sharedMemPerBlock")?,
        workgroups: workgroups.map(|count| word(&count)),
        resident_threads: number("maxThreadsPerMultiProcessor")?,
    })
}

fn device(member: Properties) -> Option<Device> {
    let number = |name| member(name).map(|value| value.word());
    let text = |name| Some(String::from_utf8_lossy(until_nul(member(name)?.bytes)).into_owned());
    Some(Device {
        name: text("name")?,
        target: text("gcnArchName")?,
        memory: number("totalGlobalMem")?,
        compute_units: number("multiProcessorCount")? as u32,
        pci: format!("{:04x}:{:02x}:{:02x}", number("pciDomainID")?, number("pciBusID")?, number("pciDeviceID")?),
        large_bar: number("isLargeBar")? != 0,
    })
}

pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}
