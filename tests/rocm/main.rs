//! The tests that need ROCm and a GPU. `tests/run` runs them; docs/testing.md describes them.

mod build;
mod cheap_recording;
mod clients;
mod device_times;
mod doctor;
mod experiments;
mod frameworks;
mod generated;
mod harness;
mod invisible;
mod large_bar;
mod libraries;
mod model;
mod mutate;
mod new_rocm;
mod nothing_lost;
mod operations;
mod placement;
mod programs;
mod real_clients;
mod recording;
mod replaying;
mod tensors;
mod tools;
mod verdicts;
mod whole_api;
