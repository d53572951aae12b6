//! Memory as the devices see it.
//!
//! Without a large BAR, a device address is inaccessible to the CPU. Its bytes live elsewhere in the process, in a
//! `Backing`, and only the page table leads there. Host memory is in that table too, but only while it is pinned.

pub mod backing;
pub mod heap;
pub mod mapping;
pub mod page_table;

pub use hiptape_emulator::Fault;
pub use page_table::{Access, Devices};

pub const PAGE: u64 = 4096;

/// The bytes from `address` to the end of its page.
pub fn rest_of_page(address: u64) -> usize {
    (PAGE - address % PAGE) as usize
}

/// Visits the pieces of a range that each lie in one page, with their offset, host address and length.
fn pieces(
    address: u64,
    size: usize,
    access: Access,
    mut visit: impl FnMut(usize, *mut u8, usize),
) -> Result<(), Fault> {
    let mut done = 0;
    while done < size {
        let next = address.wrapping_add(done as u64);
        let length = rest_of_page(next).min(size - done);
        visit(done, page_table::translate(next, access)?, length);
        done += length;
    }
    Ok(())
}

/// Reads as one of `devices` would. The caller holds `page_table::pin`, or owns the memory.
pub fn read(devices: Devices, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
    pieces(address, bytes.len(), devices.read(), |offset, host, length| {
        // SAFETY: the page table leads to a live page, and the piece lies inside both it and `bytes`.
        unsafe { host.copy_to(bytes[offset..].as_mut_ptr(), length) }
    })
}

/// Writes as one of `devices` would. The caller holds `page_table::pin`, or owns the memory.
pub fn write(devices: Devices, address: u64, bytes: &[u8]) -> Result<(), Fault> {
    pieces(address, bytes.len(), devices.write(), |offset, host, length| {
        // SAFETY: as in `read`.
        unsafe { host.copy_from(bytes[offset..].as_ptr(), length) }
    })
}

/// A copy engine's transfer.
pub fn copy(destination: u64, source: u64, size: u64) -> Result<(), Fault> {
    let mut buffer = [0; PAGE as usize];
    for offset in (0..size).step_by(buffer.len()) {
        let piece = &mut buffer[..(size - offset).min(PAGE) as usize];
        let _pinned = page_table::pin();
        read(Devices::ALL, source + offset, piece)?;
        write(Devices::ALL, destination + offset, piece)?;
    }
    Ok(())
}
