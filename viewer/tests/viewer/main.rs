//! One test binary, since each takes long to link.

mod damage;
mod driver;
mod exports;
mod filters;
mod generated;
mod habits;
mod reports;
mod screens;
mod script;
mod traces;
