//! The part of librocm_smi64 that rocblas-bench and RCCL will not start without. The real one asks the kernel driver.

use crate::settings::SETTINGS;
use std::ffi::c_char;

const SUCCESS: u32 = 0;
const NOT_SUPPORTED: u32 = 2;
const LINK_PCIE: u32 = 1;
/// What the driver gives each hop over PCIe.
const PCIE_WEIGHT: u64 = 20;

#[repr(C)]
struct Version {
    numbers: [u32; 3],
    build: *const c_char,
}

/// A device's PCI bus, device and function, which are how a program matches it with HIP's.
pub fn pci_location(device: usize) -> u32 {
    (device as u32 + 1) << 8
}

#[unsafe(no_mangle)]
extern "C" fn rsmi_init(_flags: u64) -> u32 {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn rsmi_num_monitor_devices(count: &mut u32) -> u32 {
    *count = SETTINGS.devices as u32;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn rsmi_dev_pci_id_get(device: u32, location: &mut u64) -> u32 {
    *location = pci_location(device as usize).into();
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn rsmi_version_get(version: &mut Version) -> u32 {
    *version = Version { numbers: [7, 0, 0], build: c"softgpu".as_ptr() };
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn rsmi_dev_firmware_version_get(_device: u32, _block: u32, version: &mut u64) -> u32 {
    *version = 0;
    SUCCESS
}

/// Every two devices are linked through the host.
#[unsafe(no_mangle)]
extern "C" fn rsmi_topo_get_link_type(_from: u32, _to: u32, hops: &mut u64, kind: &mut u32) -> u32 {
    (*hops, *kind) = (2, LINK_PCIE);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn rsmi_topo_get_link_weight(_from: u32, _to: u32, weight: &mut u64) -> u32 {
    *weight = 2 * PCIE_WEIGHT;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn rsmi_status_string(_status: u32, text: &mut *const c_char) -> u32 {
    *text = c"the software GPU has no sensors".as_ptr();
    SUCCESS
}

crate::always! { u32 = NOT_SUPPORTED =>
    rsmi_dev_gpu_clk_freq_get rsmi_dev_gpu_metrics_info_get rsmi_dev_metrics_xcd_counter_get
}
