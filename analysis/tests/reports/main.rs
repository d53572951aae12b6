//! Filters, text forms and exports, on scripted traces. One test binary, since each takes long to link.

mod exports;
mod filters;
mod folds;
mod lines;
mod steps;
mod texts;
