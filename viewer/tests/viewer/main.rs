//! One test binary, since each takes long to link.

mod damage;
mod driver;
mod exports;
mod filters;
mod findings;
mod generated;
mod habits;
mod operations;
mod ranges;
mod reports;
mod screens;
mod script;
mod traces;
