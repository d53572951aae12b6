//! One GPU as the emulator sees it: the pages that it may use, and the code that has been loaded.

use crate::memory::{self, Devices, backing::Backing, heap::Block, page_table};
use crate::{cross_check, settings::SETTINGS};
use hiptape_emulator::{Code, Fault, LoadError, Memory, Object, Window};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, RwLock};

/// With the device that each was loaded for.
static BY_START: RwLock<BTreeMap<u64, (Arc<Code>, usize)>> = RwLock::new(BTreeMap::new());

pub struct Device(pub usize);

// SAFETY: a page stays mapped until `unmap` has changed the generation, and has waited for all that hold a pin.
unsafe impl Memory for Device {
    fn window(&self, address: u64, is_write: bool) -> Result<Window, Fault> {
        let devices = Devices::one(self.0);
        page_table::window(address, if is_write { devices.write() } else { devices.read() })
    }

    fn hold(&self, work: &mut dyn FnMut(u64)) {
        let _pinned = page_table::pin();
        work(page_table::generation())
    }
}

impl hiptape_emulator::Device for Device {
    fn code_at(&self, address: u64) -> Option<Arc<Code>> {
        code_around(address).map(|(code, _)| code)
    }
}

/// For an address in any of its segments.
pub fn code_around(address: u64) -> Option<(Arc<Code>, usize)> {
    let all = BY_START.read().unwrap();
    all.range(..=address).next_back().map(|(_, found)| found.clone()).filter(|(code, _)| code.extent.contains(&address))
}

/// Code that is in device memory, until this is dropped.
pub struct Loaded {
    pub code: Arc<Code>,
    _memory: Block,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        BY_START.write().unwrap().remove(&self.code.extent.start);
    }
}

impl Loaded {
    /// `None` if there is no memory for it.
    pub fn new(bytes: &[u8], device: usize, definitions: &HashMap<String, u64>) -> Result<Option<Self>, LoadError> {
        let object = Object::parse(bytes)?;
        (object.target == SETTINGS.target).then_some(()).ok_or(LoadError::OtherTarget)?;
        let Some(block) = Backing::new(Some(device), object.size).and_then(|it| Block::new(it, Devices::ALL)) else {
            return Ok(None);
        };
        let (base, mut image) = (block.address(), vec![0; object.size as usize]);
        let place = |address: u64, part: &[u8]| image[(address - base) as usize..][..part.len()].copy_from_slice(part);
        let code = Arc::new(object.load(base, definitions, place)?);
        let pinned = page_table::pin();
        memory::write(Devices::ALL, base, &image).expect("the block was just mapped");
        drop(pinned);
        if SETTINGS.check_decoder {
            cross_check::check(&code);
        }
        BY_START.write().unwrap().insert(base, (code.clone(), device));
        Ok(Some(Self { code, _memory: block }))
    }
}
