//! The library that `hiptape record` preloads. It exports no HIP name: it patches each function's entry instead, which
//! catches a call however the program found the function.

mod arena;
mod arguments;
mod call;
mod callers;
mod collectives;
mod device;
mod dynamic;
mod entry;
mod exec;
mod exit;
mod faults;
mod fork;
mod frames;
mod hook;
mod host;
mod host_functions;
mod imports;
mod install;
mod library;
mod live;
mod loaded;
mod machine;
mod outbox;
mod patch;
mod process;
mod session;
mod shortcut;
mod stacks;
mod static_local;
mod symbols;
mod tensors;
mod thread;
mod trigger;
