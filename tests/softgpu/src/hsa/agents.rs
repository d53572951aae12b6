//! What the machine has: one CPU, and GPUs that describe themselves as an MI250, an MI300X or a Radeon RX 7900 XTX does.

use super::*;
use crate::memory::{Devices, backing, heap};
use crate::settings::SETTINGS;
use hiptape_emulator::{Target, WAVES_PER_COMPUTE_UNIT, clock};

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Agent(pub u64);

impl Agent {
    pub const CPU: Self = Self(1);

    pub fn gpu(device: usize) -> Self {
        Self(device as u64 + 2)
    }

    pub fn device(self) -> Option<usize> {
        (self.0 as usize).checked_sub(2).filter(|&device| device < SETTINGS.devices)
    }
}

pub fn devices_of(agents: &[Agent]) -> Devices {
    agents.iter().filter_map(|agent| agent.device()).map(Devices::one).fold(Devices::default(), Devices::with)
}

fn isa_name() -> String {
    let features = if SETTINGS.target.is_cdna() { ":sramecc+:xnack-" } else { "" };
    format!("amdgcn-amd-amdhsa--{}{features}", SETTINGS.target.name())
}

fn chip_id() -> u32 {
    match SETTINGS.target {
        Target::Gfx90a => 0x740c,
        Target::Gfx942 => 0x74a1,
        Target::Gfx1100 => 0x744c,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_init() -> Status {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(heap::shift_addresses);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_system_get_info(attribute: u32, answer: Answer) -> Status {
    match attribute {
        2 => answer.is(clock::nanoseconds()),        // TIMESTAMP
        3 => answer.is(1_000_000_000u64),            // TIMESTAMP_FREQUENCY
        0x201 | 0x202 | 0x204 => answer.is(false),   // SVM_SUPPORTED, SVM_ACCESSIBLE_BY_DEFAULT, DMABUF_SUPPORTED
        0x205 => answer.is(SETTINGS.virtual_memory), // VIRTUAL_MEM_API_SUPPORTED
        0x209 => answer.is(false),                   // FABRIC_HANDLES_SUPPORTED
        _ => unknown("system", attribute),
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_iterate_agents(visit: Visitor, data: usize) -> Status {
    iterate(Agent::CPU.0..Agent::gpu(SETTINGS.devices).0, visit, data)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_agent_get_info(agent: Agent, attribute: u32, answer: Answer) -> Status {
    let is_cdna = SETTINGS.target.is_cdna();
    const HAS_IMAGES: u8 = 1 << 1;
    let (device, node) = (agent.device(), agent.0 as u32 - 1);
    match attribute {
        0 => answer.text(SETTINGS.target.name()),      // NAME
        4 => answer.is(0u32),                          // PROFILE: base
        6 => answer.is(32u32 << u32::from(is_cdna)),   // WAVEFRONT_SIZE
        7 => answer.is([1024u16; 3]),                  // WORKGROUP_MAX_DIM
        8 => answer.is(1024u32),                       // WORKGROUP_MAX_SIZE
        9 => answer.is([u32::MAX; 3]),                 // GRID_MAX_DIM
        14 => answer.is(131072u32),                    // QUEUE_MAX_SIZE
        17 => answer.is(u32::from(device.is_some())),  // DEVICE
        18 => answer.is([32u32 << 10, 6 << 20, 0, 0]), // CACHE_SIZE
        20 => answer.is::<[u8; 128]>(std::array::from_fn(|byte| if byte == 0 { HAS_IMAGES } else { 0 })), // EXTENSIONS
        21 | 22 => answer.is(1u16),                    // VERSION_MAJOR, VERSION_MINOR
        0x3000 | 0x3001 => answer.is(images::MAX_EXTENT[0]), // IMAGE_1D_MAX_ELEMENTS, and 1DA
        0x3002 => answer.is(u32::MAX),                 // IMAGE_1DB_MAX_ELEMENTS
        0x3003 | 0x3004 => answer.is([images::MAX_EXTENT[0]; 2]), // IMAGE_2D_MAX_ELEMENTS, and 2DA
        0x3007 => answer.is(images::MAX_EXTENT),       // IMAGE_3D_MAX_ELEMENTS
        0x3008 => answer.is(images::MAX_EXTENT[2]),    // IMAGE_ARRAY_MAX_LAYERS
        0x3009..=0x300b => answer.is(if is_cdna { 0 } else { 64u32 }), // the numbers of image and sampler handles
        0x300c => answer.is(images::PITCH_ALIGNMENT),  // IMAGE_LINEAR_ROW_PITCH_ALIGNMENT
        0xa000 => answer.is(chip_id()),                // CHIP_ID
        0xa001 => answer.is(128u32),                   // CACHELINE_SIZE
        0xa002 | 0xa014 => answer.is(SETTINGS.compute_units), // COMPUTE_UNIT_COUNT, and the cooperative one
        0xa003 => answer.is(clock::SHADER_CLOCK_MHZ as u32), // MAX_CLOCK_FREQUENCY
        0xa004 => answer.is(node),                     // DRIVER_NODE_ID
        0xa006 => answer.is(device.map_or(0, crate::smi::pci_location)), // BDFID
        0xa007 => answer.is(384u32),                   // MEMORY_WIDTH
        0xa008 => answer.is(1250u32),                  // MEMORY_MAX_FREQUENCY
        0xa009 => answer.text("Software GPU"),         // PRODUCT_NAME
        0xa00a => answer.is(WAVES_PER_COMPUTE_UNIT),   // MAX_WAVES_PER_CU
        0xa00b => answer.is(2u32 << u32::from(is_cdna)), // NUM_SIMDS_PER_CU
        0xa10a => answer.is(2u32),                     // NUM_SDMA_ENG
        0xa00c => answer.is(1u32),                     // NUM_SHADER_ENGINES
        0xa00e => answer.is([0u64; 2]),                // HDP_FLUSH
        0xa00f | 0xa012 => answer.is(0u32),            // DOMAIN, ASIC_REVISION
        0xa010 => answer.is(true),                     // COOPERATIVE_QUEUES
        0xa011 => answer.text(&format!("GPU-50f7690000000{node:03}")), // UUID
        0xa013 => answer.is(false),                    // SVM_DIRECT_HOST_ACCESS
        0xa015 => answer.is(device.map_or(0, backing::available)), // MEMORY_AVAIL
        0xa016 => answer.is(clock::WALL_CLOCK_HZ),     // TIMESTAMP_FREQUENCY
        0xa111 => answer.is(1u32),                     // NUM_XCC
        0xa114 => answer.is(0u64),                     // MEMORY_PROPERTIES
        0xa116 | 0xa117 => answer.is(256u64 << 20),    // SCRATCH_LIMIT_MAX, SCRATCH_LIMIT_CURRENT
        0xa119 | 0xa11b | 0xa124 => answer.is(false), // PM4_EMULATION, HAS_EXPERT_SCHED_MODE, HOST_ALLOC_DMABUF_SUPPORTED
        0xa11a | 0xa11c | 0xa121 | 0xa123 => INVALID_ARGUMENT, // LUID, CUID, CLUSTER_MAX_SIZE, MAX_DATA_PREFETCH_REGIONS
        _ => unknown("agent", attribute),
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_agent_iterate_isas(agent: Agent, visit: Visitor, data: usize) -> Status {
    iterate(agent.device().map(|_| 1).into_iter(), visit, data)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_isa_get_info_alt(_isa: u64, attribute: u32, answer: Answer) -> Status {
    match attribute {
        0 => answer.is(isa_name().len() as u32 + 1), // NAME_LENGTH
        1 => answer.text(&isa_name()),               // NAME
        _ => unknown("ISA", attribute),
    }
}
