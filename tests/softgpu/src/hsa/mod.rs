//! The C interface of libhsa-runtime64, as far as HIP uses it.
//!
//! A handle is a structure of one `u64`, which the C ABI passes like the integer. Attributes go by their numbers in
//! the HSA headers, with the name beside each.

mod agents;
mod copies;
mod executables;
mod faults;
mod handlers;
mod images;
mod ipc;
mod pinning;
mod pools;
mod queues;
pub mod signals;
mod unsupported;
mod virtual_memory;

use std::ffi::{CStr, c_char};

#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Status(u32);

macro_rules! statuses {
    ($($name:ident = $value:literal,)*) => {
        $(const $name: Status = Status($value);)*
        const STATUS_NAMES: &[(Status, &str)] = &[$(($name, concat!("HSA status ", stringify!($name), "\0"))),*];
    };
}

statuses! {
    SUCCESS = 0,
    APERTURE_VIOLATION = 41,
    NOT_SUPPORTED = 47,
    ERROR = 0x1000,
    INVALID_ARGUMENT = 0x1001,
    INVALID_ALLOCATION = 0x1003,
    INVALID_AGENT = 0x1004,
    OUT_OF_RESOURCES = 0x1008,
    INCOMPATIBLE_ARGUMENTS = 0x100d,
    INVALID_CODE_OBJECT = 0x1010,
    INVALID_SYMBOL_NAME = 0x1013,
    VARIABLE_UNDEFINED = 0x1015,
    EXCEPTION = 0x1016,
    IMAGE_FORMAT_UNSUPPORTED = 0x3000,
    IMAGE_SIZE_UNSUPPORTED = 0x3001,
}

#[unsafe(no_mangle)]
extern "C" fn hsa_status_string(status: Status, text: &mut *const c_char) -> Status {
    let name = STATUS_NAMES.iter().find(|(known, _)| *known == status);
    give(text, name.map(|(_, name)| name.as_ptr().cast()), INVALID_ARGUMENT)
}

/// Stores a result, if there is one.
fn give<T>(place: &mut T, result: Option<T>, otherwise: Status) -> Status {
    result.map_or(otherwise, |result| {
        *place = result;
        SUCCESS
    })
}

/// Where the caller of a `get_info` function wants the answer, whose type the attribute decides.
#[repr(transparent)]
struct Answer(*mut u8);

impl Answer {
    fn is<T>(self, value: T) -> Status {
        // SAFETY: the caller has room for the attribute's type.
        unsafe { self.0.cast::<T>().write_unaligned(value) };
        SUCCESS
    }

    fn text(self, text: &str) -> Status {
        // SAFETY: the caller has room for the attribute's longest text, and its terminator.
        unsafe {
            self.0.copy_from(text.as_ptr(), text.len());
            self.0.add(text.len()).write(0);
        }
        SUCCESS
    }
}

fn unknown(object: &str, attribute: u32) -> Status {
    eprintln!("softgpu: unknown {object} attribute {attribute:#x}");
    INVALID_ARGUMENT
}

/// An array that the caller passed along with its length.
#[repr(transparent)]
struct Array<'a, T>(*const T, std::marker::PhantomData<&'a T>);

impl<'a, T> Array<'a, T> {
    fn take(self, length: usize) -> &'a [T] {
        // SAFETY: the interface has the caller pass that many elements.
        if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.0, length) } }
    }
}

impl Array<'_, c_char> {
    fn text(self) -> String {
        // SAFETY: the interface has the caller pass a C string.
        unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into_owned()
    }
}

type Visitor = extern "C" fn(handle: u64, data: usize) -> Status;

fn iterate(handles: impl Iterator<Item = u64>, visit: Visitor, data: usize) -> Status {
    handles.map(|handle| visit(handle, data)).find(|&status| status != SUCCESS).unwrap_or(SUCCESS)
}
