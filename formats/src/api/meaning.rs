//! What a parameter or member means, beyond its C type.

use super::expr::Expr;
use super::number::Scalar;
use super::types::Type;
use crate::ids::EnumId;

#[derive(Clone, Debug, Default)]
pub struct Meaning {
    pub role: Role,
    pub variation: Variation,
    /// It leads to the program's source code, or to a text that quotes it.
    pub is_source: bool,
    /// It leads to the program's data, such as training labels, and not to settings.
    pub is_data: bool,
    /// It says which property of an object the call sets or gets.
    pub selects: bool,
    /// The sibling that tells which members of this value, or whether this value, are in use.
    pub tag: Option<Expr>,
    /// The enum of that sibling. What a newer library means by a value that this lacks is not known.
    pub tag_type: Option<EnumId>,
    /// The flags whose meaning the model has, where another could change what the call touches.
    pub known_bits: Option<u64>,
    /// The tags for which it is in use; `None` for always.
    pub when: Option<Vec<u64>>,
    /// What it is instead for some values of a sibling. The first that applies counts.
    pub cases: Vec<Case>,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub tag: Expr,
    pub values: Vec<u64>,
    pub ty: Type,
    pub meaning: Meaning,
}

#[derive(Clone, Debug, Default)]
pub enum Role {
    /// Its type says it all. For a pointer: its meaning is not described.
    #[default]
    Plain,
    /// Named bits, or named values.
    Flags(Vec<(String, u64)>),
    /// A handle that the call has just created.
    New,
    /// A handle that the call destroys.
    Destroyed,
    /// A handle whose object the call changes.
    Changed,
    /// Points at a number, or a few. A trace holds them if they lay on the host.
    Scalar(Box<Scalar>),
    /// Opaque bytes by which another process finds an object.
    Token,
    /// A file descriptor by which another process finds an object. Its pointee is the file's device and inode.
    Descriptor,
    /// The size of an allocation, or of a range in one that is given as [`Role::Allocation`].
    Extent,
    /// Points at a string that ends in NUL.
    Text,
    /// Points at `count` elements that the call reads or writes.
    Points { direction: Direction, count: Expr, element: Box<Meaning> },
    /// An address in memory that the GPU can be given. Only the function's effects say what happens there.
    Address,
    /// An address that only identifies the allocation that it lies in.
    Allocation,
    /// The address at which the caller would like a reservation.
    Hint,
    /// A function that HIP calls in stream order, with the sibling at offset `data`. Some get the stream and a status first.
    HostFunction { data: usize, with_status: bool },
    /// A function that HIP calls when an object dies.
    Destructor,
    /// The path of a file that the call writes.
    OutputPath,
    /// Never followed and of no use to another process: user data, reserved members.
    Ignored,
    /// A kernel, by its host stub's address or its handle.
    Kernel,
    /// A device variable, by its host shadow's address.
    Variable,
    /// A texture reference that HIP binds. It finds the device's copy by this one's address.
    Texture,
    /// The value of a linker option: a number, or a pointer to a log or to a list of strings.
    OptionValue,
    /// The name of a kernel or a variable in a module.
    SymbolName { module: Expr },
    /// Points at a code object or a bundle.
    Code,
    /// Points at `size` bytes of code in any form, for the linker.
    LinkInput { size: Expr },
    /// The path of a code object or a bundle.
    CodeFile,
    /// Points at one pointer for each argument of a kernel.
    KernelParams { kernel: Expr },
    /// Points at `size` bytes of the next launch's arguments.
    KernelBytes { size: Expr },
    /// Points at a `HIP_LAUNCH_PARAM_*` list that holds a kernel's arguments in one buffer.
    KernelExtra { kernel: Expr },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    In,
    Out,
    InOut,
}

impl Direction {
    pub fn is_read(self) -> bool {
        self != Self::Out
    }

    pub fn is_written(self) -> bool {
        self != Self::In
    }
}

/// How an output may differ between two faithful runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variation {
    #[default]
    Exact,
    /// It describes the machine or the library, not what the program computed.
    Machine,
    /// It varies by nature: a time, free memory.
    Free,
}
