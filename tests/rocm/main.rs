//! The tests that need ROCm and a GPU. `tests/run` runs them; docs/testing.md describes them.

mod build;
mod cheap_recording;
mod clients;
mod device_times;
mod doctor;
mod experiments;
mod harness;
mod invisible;
mod libraries;
mod model;
mod mutate;
mod nothing_lost;
mod operations;
mod programs;
mod real_clients;
mod recording;
mod replaying;
mod tools;
mod whole_api;
