//! A graph that the program has given a library, and what a call does with it.

use hiptape_formats::ids::Seq;
use hiptape_formats::operations::Graph;
use std::sync::Arc;

/// A graph as the program gave it.
#[derive(Debug)]
pub struct Defined {
    /// Or why it could not be decoded.
    pub graph: Result<Graph, String>,
    /// As `hipDNN graph`.
    pub kind: &'static str,
    pub by: Seq,
}

/// What a call does with a graph.
#[derive(Clone, Debug)]
pub enum Use {
    Defines(Arc<Defined>),
    /// It finalizes a graph that an earlier call deserialized.
    Finalizes(Arc<Defined>),
    Executes(Arc<Defined>),
}

impl Use {
    pub fn defined(&self) -> &Arc<Defined> {
        let (Self::Defines(defined) | Self::Finalizes(defined) | Self::Executes(defined)) = self;
        defined
    }
}
