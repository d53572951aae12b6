//! What acting on blocks needs from whatever runs the program's work.

use crate::worker::memory::addresses::Addresses;
use anyhow::Result;

pub enum Advance {
    /// Nothing is left that runs only when asked.
    Done,
    More,
    /// What is left waits for the CPU.
    Stuck,
}

pub trait Device {
    fn addresses(&self) -> &Addresses;
    fn addresses_mut(&mut self) -> &mut Addresses;

    /// Device memory, by its recorded address.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()>;
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Runs a little of the queued work, unless that runs by itself.
    fn advance(&mut self) -> Advance {
        Advance::Done
    }

    /// Likewise, all that the program has waited for.
    fn catch_up(&mut self) {}

    /// Why the byte at this recorded address may differ here, with no fault of the program's.
    fn excuse(&self, _address: u64) -> Option<String> {
        None
    }
}
