//! Tells ordinary memory, which the replayer can supply itself, from the kinds that only the recorded call can make.

use hiptape_formats::api::{Function, MemoryKind, Role};
use hiptape_formats::bytes::word;

/// All pinned memory is so anyway.
const IDLE_FLAGS: [&str; 2] = ["hipHostMallocPortable", "hipHostMallocMapped"];

/// Whether the call allocates managed memory, or has flags that make it fine-grained, uncached, a signal or the like.
pub fn is_special(kind: MemoryKind, function: &Function, args: &[u8]) -> bool {
    kind == MemoryKind::Managed
        || function.params.iter().any(|param| {
            let Role::Flags(names) = &param.meaning.role else { return false };
            let idle = names.iter().filter(|(name, _)| IDLE_FLAGS.contains(&name.as_str()));
            idle.fold(word(&args[param.offset..][..param.size]), |flags, (_, bits)| flags & !bits) != 0
        })
}
