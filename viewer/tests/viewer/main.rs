//! One test binary, since each takes long to link.

mod damage;
mod data;
mod dot;
mod driver;
mod findings;
mod folds;
mod habits;
mod operations;
mod ranges;
mod ranks;
mod screens;
mod steps;
mod tensors;
