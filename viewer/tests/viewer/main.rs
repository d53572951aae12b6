//! One test binary, since each takes long to link.

mod reports;
mod script;
mod traces;
