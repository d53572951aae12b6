//! MIOpen's fusion plans.

use super::{Made, Use};
use std::sync::Arc;

pub type Plans = rustc_hash::FxHashMap<u64, ()>;

pub fn follow(_: &mut Arc<Plans>, _: Made) -> Option<Use> {
    None
}
