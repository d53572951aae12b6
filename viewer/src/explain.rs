//! What the statuses that programs meet most mean.

use crate::arguments::{Decoded, Shown};
use crate::follow::Ending;

pub fn of_call(call: &Decoded) -> Option<&'static str> {
    match (call.ending, &call.result) {
        (Ending::Failed(_), Some(Shown::Constant(status))) => meaning(status),
        _ => None,
    }
}

fn meaning(status_name: &str) -> Option<&'static str> {
    let bare = ["hipError", "miopenStatus"].iter().find_map(|prefix| status_name.strip_prefix(prefix))?;
    Some(match bare {
        "InvalidValue" | "BadParm" => "An argument is out of range, null, or not what the function expects.",
        "OutOfMemory" | "AllocFailed" => "There was not enough free memory. The Memory screen shows what was alive.",
        "NotInitialized" => "The library could not start, or was used before it had.",
        "Deinitialized" => "The runtime had shut down: this call came from an exit handler or a late destructor.",
        "InvalidConfiguration" => "The grid, the block or the shared memory is zero, or more than this GPU allows.",
        "InvalidPitchValue" => "A pitch is smaller than the width, or larger than the GPU allows.",
        "InvalidSymbol" => "No device variable of this name or address is registered.",
        "InvalidDevicePointer" => "The pointer does not lie in memory that HIP allocated.",
        "InvalidMemcpyDirection" => {
            "The kind of copy is none of the hipMemcpyKind values, or does not fit the pointers."
        }
        "InsufficientDriver" => "The kernel driver is older than this runtime needs.",
        "MissingConfiguration" => "A kernel was launched with no grid and block set before it.",
        "InvalidDeviceFunction" | "NoBinaryForGpu" | "InvalidKernelFile" => {
            "No code for this kernel fits this GPU. Compare --offload-arch with the device's target."
        }
        "NoDevice" => "HIP sees no GPU. Check the access to /dev/kfd, and HIP_VISIBLE_DEVICES.",
        "InvalidDevice" => "No device has this number.",
        "InvalidImage" => "The bytes are no code object, or none for this GPU.",
        "InvalidContext" | "ContextIsDestroyed" => "The stream or context is gone, or belongs to another device.",
        "UnsupportedLimit" => "This GPU has no such limit.",
        "PeerAccessUnsupported" => "These two GPUs cannot reach each other's memory.",
        "PeerAccessAlreadyEnabled" => "Peer access was on already, which is mostly harmless.",
        "PeerAccessNotEnabled" => "Peer access was never turned on between these devices.",
        "FileNotFound" => "The file does not exist or cannot be read.",
        "SharedObjectInitFailed" | "SharedObjectSymbolNotFound" => "A code object failed to load or to link.",
        "InvalidHandle" => "The stream, event or other handle was destroyed, never created, or never recorded.",
        "IllegalState" => "The object is not in a state that allows this, such as a stream that is already capturing.",
        "NotFound" => "The module has no kernel or variable of this name. C++ names must be given mangled.",
        "NotReady" => "The work had not finished yet.",
        "IllegalAddress" => "An earlier kernel touched memory that it does not own. This call only reports that.",
        "LaunchOutOfResources" => "The block needs more registers or shared memory than a compute unit has.",
        "LaunchTimeOut" => "An earlier kernel ran longer than the driver allows.",
        "Assert" => "An assertion failed in an earlier kernel.",
        "LaunchFailure" | "PriorLaunchFailure" => "An earlier kernel failed. This call only reports that.",
        "HostMemoryAlreadyRegistered" => "The range overlaps one that is registered already.",
        "HostMemoryNotRegistered" => "The pointer is not the start of a registered range.",
        "CooperativeLaunchTooLarge" => "A cooperative grid must fit on the GPU all at once, and this one does not.",
        "NotSupported" | "NotImplemented" | "UnsupportedOp" => "This GPU or this release does not support the request.",
        "StreamCaptureUnsupported" => "This call is not allowed while a stream is being captured.",
        "StreamCaptureInvalidated" => "An earlier call broke the capture. Look at the error before this one.",
        "StreamCaptureMerge" | "StreamCaptureIsolation" => "The wait would tie a capture to work outside it.",
        "StreamCaptureUnmatched" => "The capture did not begin in this stream.",
        "StreamCaptureUnjoined" => "A stream that joined the capture was not waited for before it ended.",
        "StreamCaptureImplicit" => "The null stream was used while a blocking stream was being captured.",
        "CapturedEvent" => "The event was last recorded inside a capture, so it cannot be queried or waited for.",
        "StreamCaptureWrongThread" => "The capture must end on the thread that began it.",
        "GraphExecUpdateFailure" => "The new graph differs in shape, or in a way that an update cannot apply.",
        "Unknown" | "UnknownError" | "InternalError" => "The library gives no cause. Its log may (AMD_LOG_LEVEL=3).",
        _ => return None,
    })
}
