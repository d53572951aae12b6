//! The recorded addresses, and where they are in a replay of any kind.

pub mod addresses;
pub mod kind;
mod moved;
pub mod named;
pub mod pages;
pub mod plan;
pub mod twin;
