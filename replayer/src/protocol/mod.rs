//! All that the controller and its workers say to each other, and the memory that they share.

pub mod any_path;
pub mod board;
pub mod conditions;
pub mod difference;
pub mod event;
pub mod failure;
pub mod fault;
pub mod job;
pub mod level;
pub mod options;
pub mod tolerance;
