//! A workspace that a call is given, and the function that tells how large it must be.

use crate::ids::FunctionId;

#[derive(Clone, Debug)]
pub struct Need {
    /// The indices of the parameters that give the workspace and its size.
    pub pointer: usize,
    pub size: usize,
    /// It carries data from one call to the next.
    pub is_kept: bool,
    pub query: FunctionId,
    /// One for each of the query's parameters.
    pub operands: Vec<QueryOperand>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueryOperand {
    /// The call's own argument, by its index.
    Argument(usize),
    Number(u64),
    /// Where the size goes.
    Answer,
    /// Where another size goes.
    Unused,
}
