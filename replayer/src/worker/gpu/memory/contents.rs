//! Reads and writes device memory for the replayer itself, on a stream that waits for none of the program's work.

use super::Memory;
use crate::worker::host_bytes::device::Device;
use crate::worker::memory::addresses::Addresses;
use anyhow::{Context, Result};

const COPY_DEFAULT: u64 = 4;

impl Device for Memory {
    fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    fn addresses_mut(&mut self) -> &mut Addresses {
        &mut self.addresses
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let (live, device) = self.locate(address, bytes.len())?;
        self.read_live(live, bytes, device)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let (live, device) = self.locate(address, bytes.len())?;
        self.copy(live, bytes.as_ptr() as u64, bytes.len(), device)
    }
}

impl Memory {
    /// By its address here.
    pub fn read_live(&mut self, live: u64, bytes: &mut [u8], device: u32) -> Result<()> {
        self.copy(bytes.as_mut_ptr() as u64, live, bytes.len(), device)
    }

    fn locate(&self, address: u64, len: usize) -> Result<(u64, u32)> {
        let found = self.addresses.find(address).filter(|found| len as u64 <= found.recorded.end - address);
        let found = found.context("it holds bytes for memory that the program did not have")?;
        Ok((found.live + (address - found.recorded.start), found.device))
    }

    fn copy(&mut self, to: u64, from: u64, len: usize, device: u32) -> Result<()> {
        let (runtime, stream) = (self.runtime, self.filler.stream(device));
        // SAFETY: the host's side has room, and outlives the wait. HIP checks device addresses itself.
        Ok(runtime.aside(device, move || unsafe {
            runtime.check("hipMemcpyAsync", &[to, from, len as u64, COPY_DEFAULT, stream])?;
            runtime.check("hipStreamSynchronize", &[stream])
        })?)
    }
}
