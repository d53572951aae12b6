//! The side that asks: it starts workers, steers them for a client, and weighs what they report. It loads no ROCm.

pub mod attempts;
pub mod client;
pub mod diagnosis;
pub mod explain;
pub mod fills;
pub mod levels;
pub mod outcome;
pub mod report;
pub mod supervisor;
pub mod survey;
pub mod verdict;
