//! A launch, as findings name it.

use crate::worker::cpu::code::Loaded;
use crate::worker::cpu::work::Work;
use hiptape_formats::ids::{Seq, SymbolId};
use std::sync::Arc;

pub struct Place {
    pub seq: Seq,
    pub work: Arc<Work>,
    pub loaded: Arc<Loaded>,
}

impl Place {
    pub fn kernel(&self) -> Option<SymbolId> {
        self.work.dispatch().map(|dispatch| dispatch.kernel)
    }
}
