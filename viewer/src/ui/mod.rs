//! The terminal viewer. A frame only draws what other threads have read, so it costs what the screen holds.

mod app;
mod axis;
mod calls;
mod canvas;
mod chrome;
mod data;
mod details;
mod graphs;
mod keys;
mod memory;
mod overview;
mod ranks;
mod screen;
mod session;
mod statistics;
mod steps;
mod task;
mod terminal;
mod theme;
mod timeline;

pub use app::App;
pub use overview::write_summary;
pub use terminal::run;
pub use theme::Look;
