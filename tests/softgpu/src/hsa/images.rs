//! The image extension. A handle is the address of a descriptor, which both HIP and kernels read.

use super::agents::Agent;
use super::*;
use crate::memory::{Devices, heap::HostPages};
use hiptape_emulator::texture::{Image, Sampler, TexelFormat};
use std::collections::BTreeMap;
use std::sync::Mutex;

pub const PITCH_ALIGNMENT: u32 = 256;
pub const MAX_EXTENT: [u32; 3] = [16384, 16384, 8192];
const BUFFER: u32 = 5;

#[repr(C)]
struct Shape {
    geometry: u32,
    extent: [u64; 3],
    layers: u64,
    channel_type: u32,
    channel_order: u32,
}

impl Shape {
    /// A pitch of zero is chosen here.
    fn image(&self, address: u64, row_pitch: u64, slice_pitch: u64) -> Result<Image, Status> {
        let format = TexelFormat::new(self.channel_type, self.channel_order).ok_or(IMAGE_FORMAT_UNSUPPORTED)?;
        let [width, height, depth] = self.extent;
        let size = match self.geometry {
            0 | BUFFER => [width, 1, 1],
            1 => [width, height, 1],
            2 => [width, height, depth],
            3 => [width, 1, self.layers],
            4 => [width, height, self.layers],
            _ => return Err(IMAGE_FORMAT_UNSUPPORTED),
        }
        .map(|extent| extent.max(1));
        let limits = if self.geometry == BUFFER { [u32::MAX; 3] } else { MAX_EXTENT };
        if size.iter().zip(limits).any(|(&extent, limit)| extent > limit.into()) {
            return Err(IMAGE_SIZE_UNSUPPORTED);
        }
        let row_pitch =
            if row_pitch > 0 { row_pitch } else { (size[0] * format.bytes()).next_multiple_of(PITCH_ALIGNMENT.into()) };
        let slice_pitch = if slice_pitch > 0 { slice_pitch } else { row_pitch * size[1] };
        Ok(Image { address, format, size: size.map(|extent| extent as u32), row_pitch, slice_pitch })
    }
}

static DESCRIPTORS: Mutex<BTreeMap<u64, HostPages>> = Mutex::new(BTreeMap::new());

fn publish<const WORDS: usize>(descriptor: [u32; WORDS], handle: &mut u64) -> Status {
    let Some(pages) = HostPages::new(size_of_val(&descriptor) as u64, Devices::ALL) else { return OUT_OF_RESOURCES };
    *handle = pages.address();
    // SAFETY: the pages are new, and large enough.
    unsafe { (*handle as *mut [u32; WORDS]).write(descriptor) };
    DESCRIPTORS.lock().unwrap().insert(*handle, pages);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_image_data_get_info(
    _: Agent,
    shape: &Shape,
    _access: u32,
    size_and_alignment: &mut [u64; 2],
) -> Status {
    match shape.image(0, 0, 0) {
        Ok(image) => *size_and_alignment = [image.slice_pitch * u64::from(image.size[2]), PITCH_ALIGNMENT.into()],
        Err(status) => return status,
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_image_create(agent: Agent, shape: &Shape, address: u64, access: u32, handle: &mut u64) -> Status {
    hsa_ext_image_create_with_layout(agent, shape, address, access, 0, 0, 0, handle)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_image_create_with_layout(
    _agent: Agent,
    shape: &Shape,
    address: u64,
    _access: u32,
    _layout: u32,
    row_pitch: u64,
    slice_pitch: u64,
    handle: &mut u64,
) -> Status {
    match shape.image(address, row_pitch, slice_pitch) {
        Ok(image) => publish(image.descriptor(shape.geometry == BUFFER), handle),
        Err(status) => status,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_image_destroy(_agent: Agent, handle: u64) -> Status {
    DESCRIPTORS.lock().unwrap().remove(&handle).map_or(INVALID_ARGUMENT, |_| SUCCESS)
}

#[repr(C)]
struct ShapeWithLevels(Shape, u64);

impl ShapeWithLevels {
    fn only_level(&self) -> Option<&Shape> {
        (self.1 <= 1).then_some(&self.0)
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_image_data_get_info_v2(
    agent: Agent,
    shape: &ShapeWithLevels,
    access: u32,
    size_and_alignment: &mut [u64; 2],
) -> Status {
    shape
        .only_level()
        .map_or(NOT_SUPPORTED, |shape| hsa_ext_image_data_get_info(agent, shape, access, size_and_alignment))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_image_create_v2(
    agent: Agent,
    shape: &ShapeWithLevels,
    address: u64,
    access: u32,
    handle: &mut u64,
) -> Status {
    shape.only_level().map_or(NOT_SUPPORTED, |shape| hsa_ext_image_create(agent, shape, address, access, handle))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_image_destroy_v2(agent: Agent, handle: u64) -> Status {
    hsa_ext_image_destroy(agent, handle)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_sampler_create(
    _agent: Agent,
    &[coordinates, filter, mode]: &[u32; 3],
    handle: &mut u64,
) -> Status {
    sampler(coordinates, filter, [mode; 3], handle)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_sampler_create_v2(_agent: Agent, modes: Array<u32>, handle: &mut u64) -> Status {
    // A filter between levels went into the middle of this struct, and the function kept its name.
    match *modes.take(if hip_has_mipmaps() { 6 } else { 5 }) {
        [coordinates, filter, .., x, y, z] => sampler(coordinates, filter, [x, y, z], handle),
        _ => INVALID_ARGUMENT,
    }
}

fn hip_has_mipmaps() -> bool {
    // SAFETY: both names are C strings, and nothing new is loaded.
    unsafe {
        let hip = libc::dlopen(c"libamdhip64.so.7".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        !hip.is_null() && !libc::dlsym(hip, c"hipMipmappedArrayGetMemoryRequirements".as_ptr()).is_null()
    }
}

fn sampler(coordinates: u32, filter: u32, addressing: [u32; 3], handle: &mut u64) -> Status {
    publish(Sampler { addressing, normalized: coordinates == 1, linear: filter == 1 }.descriptor(), handle)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_sampler_destroy(agent: Agent, handle: u64) -> Status {
    hsa_ext_image_destroy(agent, handle)
}
