//! Tells which executable or library a call came from.

use crate::loaded::{GENERATION, for_each_object};
use hiptape_channel::{Notice, Sender};
use hiptape_formats::api::{Library, RECORDER};
use hiptape_formats::bytes::PAGE;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

struct Caller {
    code: Range<u64>,
    constants: Range<u64>,
    number: u32,
    is_networked: bool,
}

#[derive(Default)]
pub struct Callers {
    known: Vec<Caller>,
    generation: u64,
    announced: u32,
}

impl Callers {
    /// The number by which this thread's messages name the code at `address`.
    #[inline]
    pub fn find(&mut self, address: u64, sender: &mut Sender) -> u32 {
        match self.at(address) {
            Some(caller) => caller.number,
            None => self.announce(address, sender),
        }
    }

    /// Memory that is readable as long as the code at `address` is loaded.
    pub fn constants(&self, address: u64) -> Range<u64> {
        self.at(address).map_or(0..0, |caller| caller.constants.clone())
    }

    pub fn is_networked(&self, address: u64) -> bool {
        self.at(address).is_some_and(|caller| caller.is_networked)
    }

    #[inline]
    fn at(&self, address: u64) -> Option<&Caller> {
        self.known
            .iter()
            .find(|caller| caller.code.contains(&address))
            .filter(|_| self.generation == GENERATION.load(Relaxed))
    }

    #[cold]
    fn announce(&mut self, address: u64, sender: &mut Sender) -> u32 {
        if std::mem::replace(&mut self.generation, GENERATION.load(Relaxed)) != self.generation {
            self.known.clear();
        }
        let page = address - address % PAGE;
        let (mut code, mut constants, mut path) = (page..page + PAGE, 0..0, "generated code".to_string());
        for_each_object(|object| {
            if let Some(found) = object.code().find(|code| code.contains(&address)) {
                (code, constants, path) = (found, object.constants(), object.path());
            }
        });
        if path.is_empty() {
            path = std::env::current_exe().unwrap_or_default().display().to_string();
        }
        if code.contains(&(Self::announce as *const () as u64)) {
            path = RECORDER.into();
        }
        let is_networked = Library::is_networked_file(&path);
        sender.notice(&Notice::Caller { path });
        self.known.push(Caller { code, constants, number: self.announced, is_networked });
        self.announced += 1;
        self.announced - 1
    }
}
