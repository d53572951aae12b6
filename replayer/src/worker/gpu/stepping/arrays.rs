//! Reads arrays, whose bytes have no address.

use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::runtime::place;
use anyhow::{Context, Result};
use hiptape_formats::checkpoint::Place;
use hiptape_state::history::restore::{Way, array_copy};

/// Those that are alive. A mipmap's levels are arrays too, once the program has asked for them.
pub fn list(engine: &Engine) -> Vec<Place> {
    let described = |(array, element_size, device)| {
        let (live, runtime) = (engine.handles.named("hipArray_t", array)?, engine.runtime);
        let [width, height, depth, ..] = runtime
            .aside(device, move || {
                let mut descriptor = [0u64; 5];
                // SAFETY: the place has room for a HIP_ARRAY3D_DESCRIPTOR, and the array is alive.
                unsafe { runtime.check("hipArray3DGetDescriptor", &[place(&mut descriptor[0]), live]) }
                    .map(|()| descriptor)
            })
            .ok()?
            .map(|side| side.max(1));
        Some(Place::Array { array, device, element_size, width, height, depth })
    };
    engine.follower.state.arrays().filter_map(described).collect()
}

/// `bytes` are one of [`Place::pieces_of_array`].
pub fn read(engine: &Engine, from: Place, offset: u64, bytes: &mut [u8]) -> Result<()> {
    let Place::Array { array, device, .. } = from else { anyhow::bail!("that is no array") };
    let (live, runtime) =
        (engine.handles.named("hipArray_t", array).context("there is no such array")?, engine.runtime);
    let copy = array_copy(from, (live, offset), (bytes.as_mut_ptr() as u64, bytes.len() as u64), Way::FromArray);
    // SAFETY: the copy fits `bytes`, and has finished when the call returns.
    Ok(runtime.aside(device, move || unsafe { runtime.check("hipMemcpy3D", &[copy.as_ptr() as u64]) })?)
}
