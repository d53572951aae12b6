//! MIOpen and hipDNN, which share one design of descriptors.

pub mod backend;
pub mod convolution;
pub mod descriptors;
pub mod engines;
pub mod saved;
pub mod solutions;
pub mod workspaces;
