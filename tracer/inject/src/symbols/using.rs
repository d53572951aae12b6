//! Finds symbols for a call that is about to use them, which may mean loading their code without the lock.

use super::{Symbol, loading};
use crate::hook::LibraryCopy;
use crate::live::Live;
use crate::outbox::Outbox;
use crate::process::shared;
use std::sync::Arc;

/// As [`super::Symbols::find`], for a call that is about to use the symbol.
pub fn find_loading(address: u64, copy: &LibraryCopy, live: &Live, outbox: &mut Outbox) -> Option<Arc<Symbol>> {
    let found = shared().symbols.look_up(address, live, outbox)?;
    found.map_err(|load| load.run(copy, live)).ok().or_else(|| shared().symbols.find(address, live, outbox))
}

/// Learns what a library holds, if its image does not show that, for a call that is about to use it.
pub fn load_library(library: u64, copy: &LibraryCopy, outbox: &mut Outbox) {
    let code = shared().symbols.modules.get(&library).map(|module| module.code.clone());
    if let Some(code) = code.filter(|code| code.contents().is_none()) {
        code.complete(loading::load_library(copy, library), outbox);
    }
}
