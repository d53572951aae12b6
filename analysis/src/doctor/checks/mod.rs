//! One file for each kind of finding.

mod architecture;
mod bad_launch;
mod capture;
pub mod crash;
mod destroyed_handle;
mod double_free;
pub mod during_exit;
mod fork;
pub mod gpu_fault;
pub mod hang;
mod host_pointer;
mod host_race;
mod leak;
mod operand;
mod out_of_bounds;
mod out_of_memory;
mod outside_capture;
pub mod race;
pub mod speed;
mod stale_error;
pub mod use_after_free;
mod workspace;
mod wrong_device;

use super::check::{Check, Handed, Known};
use super::finding::{Findings, Kind};
use super::finish::Finish;
use super::visit::Visit;
use hiptape_state::order::Lane;

macro_rules! checks {
    ($($file:ident::$check:ident,)*) => {
        pub const KINDS: &[Kind] = &[$($file::KIND),*];

        #[derive(Clone, Default)]
        pub struct Checks { $($file: $file::$check),* }

        impl Check for Checks {
            fn hip_call(&mut self, visit: &Visit, known: &Known, found: &mut Findings) {
                $(self.$file.hip_call(visit, known, found);)*
            }
            fn library_call(&mut self, visit: &Visit, known: &Known, found: &mut Findings) {
                $(self.$file.library_call(visit, known, found);)*
            }
            fn step(&mut self, visit: &Visit, handed: Handed, known: &Known, found: &mut Findings) {
                $(self.$file.step(visit, handed, known, found);)*
            }
            fn queued(&mut self, visit: &Visit, handed: Handed, lane: Lane, known: &Known, found: &mut Findings) {
                $(self.$file.queued(visit, handed, lane, known, found);)*
            }
            fn after(&mut self, visit: &Visit, known: &Known, found: &mut Findings) {
                $(self.$file.after(visit, known, found);)*
            }
            fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
                $(self.$file.conclude(end, known, found);)*
            }
        }
    };
}

// Among findings of one severity, the likeliest reason for a program's failure comes first.
checks! {
    fork::Forks,
    operand::Operands,
    host_pointer::HostPointers,
    gpu_fault::Faults,
    architecture::Architectures,
    during_exit::LateCalls,
    hang::Hangs,
    use_after_free::UsesAfterFree,
    destroyed_handle::DestroyedHandles,
    double_free::DoubleFrees,
    out_of_bounds::Overruns,
    crash::Crashes,
    bad_launch::BadLaunches,
    wrong_device::WrongDevices,
    capture::Captures,
    outside_capture::Escapes,
    workspace::Workspaces,
    out_of_memory::Shortages,
    stale_error::LastErrors,
    race::Races,
    host_race::HostRaces,
    leak::Leaks,
}
