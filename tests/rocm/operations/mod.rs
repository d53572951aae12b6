//! Operation graphs, ranges and compilations.
