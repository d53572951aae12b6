//! The API, described once as data: declarations extracted from the headers, and notes that say what they mean.
//! Capturing, printing, translating and checking all interpret these tables.

pub mod abi;
mod action;
pub mod backend;
mod build;
mod declarations;
mod descriptor;
mod effect;
mod element;
mod expr;
mod library;
mod link;
mod meaning;
mod model;
mod need;
mod notes;
mod plain;
mod purpose;
mod resolve;
mod tensor;
mod transfer;
mod types;
mod value;

pub use action::{Action, Condition, MemoryKind, NewTensor, NodeTarget, Nodes, Wait};
pub use declarations::Declarations;
pub use descriptor::{Caller, Description, Descriptor, Member};
pub use effect::Effect;
pub use element::Element;
pub use expr::{Expr, Memory};
pub use library::{Library, Manifest, VersionForm};
pub use meaning::{Case, Direction, Meaning, Role, Variation};
pub use model::{Field, Function, Lifetimes, Model, Struct, Traits};
pub use need::{Need, QueryOperand};
pub use plain::{FixedOutput, Plain, PlainLaunch};
pub use purpose::{Pass, Purpose};
pub use tensor::{Layout, Tensor};
pub use transfer::{Region, Transfer};
pub use types::{Enum, Type};
pub use value::Value;
