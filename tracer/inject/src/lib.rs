//! The library that `hiptape record` preloads. It exports no HIP name: it patches each function's entry instead, which
//! catches a call however the program found the function.

mod arguments;
mod call;
mod callers;
mod device;
mod faults;
mod hook;
mod host;
mod host_functions;
mod install;
mod library;
mod live;
mod loaded;
mod machine;
mod outbox;
mod patch;
mod process;
mod shortcut;
mod stacks;
mod symbols;
mod thread;

/// Every ordinary shared object calls this from its init code, after relocation and before its constructors.
#[unsafe(no_mangle)]
pub extern "C" fn __gmon_start__() {
    install::hook_new_libraries(true);
    faults::hook_new_runtimes();
}

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = install::check_trigger;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = host::report_unseen_results;
