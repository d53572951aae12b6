//! What a trace shows: findings, differences, totals, its text forms and its exports. Needs no ROCm and no terminal.

pub mod arguments;
mod cuda;
pub mod diff;
pub mod doctor;
pub mod explain;
pub mod export;
pub mod filter;
pub mod follow;
pub mod groups;
pub mod lanes;
mod names;
pub mod operations;
pub mod pace;
pub mod phrase;
pub mod ranges;
pub mod report;
pub mod source;
pub mod tables;
pub mod totals;
pub mod units;
