//! Executables: code objects that were loaded for a device, and their symbols.

use super::agents::Agent;
use super::*;
use crate::device::Loaded;
use crate::memory::{self, Devices};
use hiptape_emulator::{KernelDescriptor, LoadError, Symbol};
use std::collections::HashMap;
use std::sync::Mutex;

type Reader = Vec<u8>;

#[derive(Default)]
struct Contents {
    objects: Vec<Loaded>,
    /// Addresses that the program gave for symbols that the code leaves undefined.
    definitions: HashMap<String, u64>,
}

type Executable = Mutex<Contents>;

#[unsafe(no_mangle)]
extern "C" fn hsa_code_object_reader_create_from_memory(
    bytes: Array<u8>,
    size: usize,
    reader: &mut *mut Reader,
) -> Status {
    *reader = Box::into_raw(Box::new(bytes.take(size).to_vec()));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_code_object_reader_destroy(reader: Option<Box<Reader>>) -> Status {
    reader.map_or(INVALID_ARGUMENT, |_| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_create_alt(
    _profile: u32,
    _rounding: u32,
    _: usize,
    handle: &mut *mut Executable,
) -> Status {
    *handle = Box::into_raw(Box::default());
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_destroy(executable: Option<Box<Executable>>) -> Status {
    executable.map_or(INVALID_ARGUMENT, |_| SUCCESS)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_agent_global_variable_define(
    executable: &Executable,
    _agent: Agent,
    name: Array<c_char>,
    address: u64,
) -> Status {
    executable.lock().unwrap().definitions.insert(name.text(), address);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_load_agent_code_object(executable: &Executable, agent: Agent, reader: &Reader) -> Status {
    let Some(device) = agent.device() else { return INVALID_AGENT };
    let mut contents = executable.lock().unwrap();
    match Loaded::new(reader, device, &contents.definitions) {
        Ok(Some(loaded)) => contents.objects.push(loaded),
        Ok(None) => return OUT_OF_RESOURCES,
        Err(LoadError::Malformed) => return INVALID_CODE_OBJECT,
        Err(LoadError::OtherTarget) => return INCOMPATIBLE_ARGUMENTS,
        Err(LoadError::UndefinedSymbol(_)) => return VARIABLE_UNDEFINED,
    }
    SUCCESS
}

/// Loading has done all the work.
#[unsafe(no_mangle)]
extern "C" fn hsa_executable_freeze() -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_get_symbol_by_name(
    executable: &Executable,
    name: Array<c_char>,
    _agent: usize,
    symbol: &mut *const Symbol,
) -> Status {
    let (contents, name) = (executable.lock().unwrap(), name.text());
    let found = contents.objects.iter().find_map(|object| object.code.symbols.get(&name));
    give(symbol, found.map(std::ptr::from_ref), INVALID_SYMBOL_NAME)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_executable_symbol_get_info(symbol: &Symbol, attribute: u32, answer: Answer) -> Status {
    let mut bytes = [0; 64];
    let is_kernel = symbol.is_kernel && memory::read(Devices::ALL, symbol.address, &mut bytes).is_ok();
    let kernel = is_kernel.then(|| KernelDescriptor::new(&bytes));
    match (attribute, kernel) {
        (0, _) => answer.is(u32::from(symbol.is_kernel)),            // TYPE
        (9, _) => answer.is(symbol.size as u32),                     // VARIABLE_SIZE
        (21 | 22, _) => answer.is(symbol.address),                   // VARIABLE_ADDRESS, KERNEL_OBJECT
        (11, Some(kernel)) => answer.is(kernel.argument_bytes),      // KERNEL_KERNARG_SEGMENT_SIZE
        (12, Some(_)) => answer.is(16u32),                           // KERNEL_KERNARG_SEGMENT_ALIGNMENT
        (13, Some(kernel)) => answer.is(kernel.lds_bytes),           // KERNEL_GROUP_SEGMENT_SIZE
        (14, Some(kernel)) => answer.is(kernel.scratch_bytes),       // KERNEL_PRIVATE_SEGMENT_SIZE
        (15, Some(kernel)) => answer.is(kernel.has_dynamic_stack()), // KERNEL_DYNAMIC_CALLSTACK
        _ => unknown("symbol", attribute),
    }
}
