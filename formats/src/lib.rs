//! The API model, the trace format and code objects. Knows no process, GPU or terminal.

pub mod api;
pub mod bytes;
pub mod capture;
pub mod checkpoint;
pub mod code;
pub mod ids;
pub mod machine;
pub mod observation;
pub mod operations;
pub mod ranges;
pub mod rewrite;
pub mod secrets;
pub mod shape;
pub mod signature;
pub mod status;
pub mod text;
pub mod trace;
pub mod whereabouts;
