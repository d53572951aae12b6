//! All that the controller and its workers say to each other, and the memory that they share.

pub mod any_path;
pub mod board;
pub mod command;
pub mod conditions;
pub mod databases;
pub mod difference;
pub mod event;
pub mod failure;
pub mod fault;
pub mod job;
pub mod level;
pub mod lines;
pub mod options;
pub mod sequence;
pub mod tolerance;
