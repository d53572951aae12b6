//! The tests that need ROCm and a GPU. `tests/run` runs them; docs/testing.md describes them.

mod build;
mod cheap_recording;
mod clients;
mod device_times;
mod harness;
mod model;
mod mutate;
mod programs;
mod real_clients;
mod recording;
mod replaying;
mod whole_api;
