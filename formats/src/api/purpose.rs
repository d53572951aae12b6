//! What a function is for, where code must treat it apart and no effect says so. A note gives it as `is(WORD)`.

use serde::Deserialize;
use serde::de::IntoDeserializer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    #[default]
    Ordinary,

    // The compiler's start-up code.
    RegistersBundle,
    UnregistersBundle,
    RegistersKernel,
    RegistersVariable,
    RegistersManaged,
    RegistersTexture,

    // The steps of a launch.
    PushesConfiguration,
    PopsConfiguration,
    AddsArgument,

    /// Returns the last error, and clears it.
    TakesLastError,
    /// Its failure on the null stream is only an answer.
    AsksAboutCapture,
    /// What it hands out ends with the object that it was given.
    HandsOutPart,
    /// Copies from a device variable, and not to it.
    ReadsVariable,
    /// Changes how a kernel is launched from now on.
    TunesKernel,
    /// Changes a limit of the current device's.
    SetsLimit,
    /// Tries algorithms out on the buffers that it is given.
    Searches,
    /// Says how many bytes something needs.
    GivesSize,
    /// Writes an object out as bytes.
    Saves,

    // A run-time compiler.
    TakesSource,
    Compiles,

    // Labels.
    Marks,
    PushesRange,
    PopsRange,
    StartsRange,
    StopsRange,

    // Backend descriptors.
    SetsAttribute,
    GetsAttribute,
    Finalizes,
    Executes,
    DestroysDescriptor,
    ReadsFlatbufferGraph,
    ReadsJsonGraph,
}

impl Purpose {
    pub(super) fn named(word: &str) -> Result<Self, serde::de::value::Error> {
        Self::deserialize(word.into_deserializer())
    }
}
