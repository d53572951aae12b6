//! Tells which executable or library a call came from.

use crate::install::GENERATION;
use crate::loaded::for_each_object;
use hiptape_channel::{Notice, Sender};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

const PAGE: u64 = 4096;

#[derive(Default)]
pub struct Callers {
    known: Vec<(Range<u64>, u32)>,
    generation: u64,
    announced: u32,
}

impl Callers {
    /// The number by which this thread's messages name the code at `address`.
    #[inline]
    pub fn find(&mut self, address: u64, sender: &mut Sender) -> u32 {
        if std::mem::replace(&mut self.generation, GENERATION.load(Relaxed)) != self.generation {
            self.known.clear();
        }
        match self.known.iter().find(|(code, _)| code.contains(&address)) {
            Some(&(_, number)) => number,
            None => self.announce(address, sender),
        }
    }

    #[cold]
    fn announce(&mut self, address: u64, sender: &mut Sender) -> u32 {
        let page = address - address % PAGE;
        let (mut code, mut path) = (page..page + PAGE, "generated code".to_string());
        for_each_object(|object| {
            if let Some(found) = object.code().find(|code| code.contains(&address)) {
                (code, path) = (found, object.path());
            }
        });
        if path.is_empty() {
            path = std::env::current_exe().unwrap_or_default().display().to_string();
        }
        sender.notice(&Notice::Caller { path });
        self.known.push((code, self.announced));
        self.announced += 1;
        self.announced - 1
    }
}
