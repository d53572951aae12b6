//! The calls of HIP's that a checkpoint makes. None is recorded.

use crate::hook::LibraryCopy;
use std::ffi::CStr;
use std::ops::Range;

const NULL_STREAM: u64 = 0;
const DISABLE_TIMING: u64 = 2;
const LOCATION_DEVICE: u32 = 1;
const HOST_MEMORY: u64 = 1;
const ARRAY_MEMORY: u64 = 10;

#[derive(Clone, Copy)]
pub struct Hip(pub &'static LibraryCopy);

fn place<T>(value: &mut T) -> u64 {
    std::ptr::from_mut(value) as u64
}

impl Hip {
    /// The callers give it places of the right sizes, and handles that the gate keeps alive.
    fn ask(self, name: &str, args: &[u64]) -> bool {
        // SAFETY: as above.
        unsafe { self.0.probe(name, args) }
    }

    pub fn choose(self, device: u32) -> bool {
        self.ask("hipSetDevice", &[device.into()])
    }

    pub fn is_idle(self, stream: u64) -> bool {
        self.ask("hipStreamQuery", &[stream])
    }

    /// A new event, behind the work of a stream of the current device.
    pub fn mark(self, stream: u64) -> Option<u64> {
        let mut event = 0;
        self.ask("hipEventCreateWithFlags", &[place(&mut event), DISABLE_TIMING]).then_some(())?;
        self.ask("hipEventRecord", &[event, stream]).then_some(event).or_else(|| {
            self.destroy(event);
            None
        })
    }

    pub fn mark_null_stream(self) -> Option<u64> {
        self.mark(NULL_STREAM)
    }

    pub fn has_passed(self, event: u64) -> bool {
        self.ask("hipEventQuery", &[event])
    }

    pub fn destroy(self, event: u64) {
        self.ask("hipEventDestroy", &[event]);
    }

    /// The allocation or mapping that HIP has at an address.
    pub fn range_at(self, address: u64) -> Option<Range<u64>> {
        let (mut start, mut size) = (0u64, 0u64);
        self.ask("hipMemGetAddressRange", &[place(&mut start), place(&mut size), address]).then_some(())?;
        Some(start..start + size).filter(|range| range.contains(&address))
    }

    pub fn can_read_mapping(self, device: u32, address: u64) -> bool {
        let mut flags = 0u64;
        self.ask("hipMemGetAccess", &[place(&mut flags), place(&mut [LOCATION_DEVICE, device]), address]) && flags != 0
    }

    pub fn locate_registered(self, variable: u64) -> Option<u64> {
        let mut address = 0;
        self.ask("hipGetSymbolAddress", &[place(&mut address), variable]).then_some(address)
    }

    pub fn locate_in_module(self, module: u64, is_library: bool, name: &CStr) -> Option<u64> {
        let (function, mut address) = (if is_library { "hipLibraryGetGlobal" } else { "hipModuleGetGlobal" }, 0);
        self.ask(function, &[place(&mut address), place(&mut 0u64), module, name.as_ptr() as u64]).then_some(address)
    }

    /// The width, height and depth, each at least 1. A whole mipmap has none.
    pub fn extent_of(self, array: u64) -> Option<[u64; 3]> {
        let mut descriptor = [0u64; 5];
        let is_known = self.ask("hipArray3DGetDescriptor", &[place(&mut descriptor), array]);
        is_known.then(|| [0, 1, 2].map(|index| descriptor[index].max(1)))
    }

    /// HIP must have the memory, or it takes the address for the host's.
    pub fn read(self, address: u64, out: &mut [u8]) -> bool {
        self.ask("hipMemcpyDtoH", &[out.as_mut_ptr() as u64, address, out.len() as u64])
    }

    /// Fills `out` with whole rows.
    pub fn read_rows(self, array: u64, [row, layer]: [u64; 2], row_bytes: u64, out: &mut [u8]) -> bool {
        let rows = out.len() as u64 / row_bytes;
        // A `HIP_MEMCPY3D`: each side's x, y, z, level, kind, three kinds of pointer, pitch and height; then the extent.
        let source = [0, row, layer, 0, ARRAY_MEMORY, 0, 0, array, 0, 0];
        let target = [0, 0, 0, 0, HOST_MEMORY, out.as_mut_ptr() as u64, 0, 0, row_bytes, rows];
        self.ask("hipDrvMemcpy3D", &[[&source[..], &target, &[row_bytes, rows, 1]].concat().as_ptr() as u64])
    }
}
