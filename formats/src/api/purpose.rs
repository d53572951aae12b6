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
    /// Changes which calls the thread may make while a stream is captured.
    SetsCaptureMode,
    /// Undoes an `enables_peer`.
    DisablesPeer,
    /// These two count the references to physical memory.
    RetainsMemory,
    ReleasesMemory,
    /// Gives a library the program's callbacks for device memory.
    SetsAllocator,
    /// Says how many bytes something needs.
    GivesSize,

    // Convolutions. Those that go one way also have a [`Pass`].
    /// Tries algorithms out on the buffers that it is given, and lists them.
    FindsAlgorithms,
    ConvolvesByAlgorithm,
    ListsSolvers,
    CompilesSolver,
    ConvolvesBySolver,
    ConvolvesWithActivation,

    // Problems, and the solutions that are found for them.
    CreatesConvolutionProblem,
    SetsProblemTensor,
    FusesProblems,
    /// Tries solvers out, and hands out a solution for each.
    FindsSolutions,
    SavesSolution,
    LoadsSolution,
    RunsSolution,

    // Matrix products.
    ListsAlgorithms,
    MultipliesByAlgorithm,

    // Fusion plans.
    CreatesFusionPlan,
    FusesConvolution,
    FusesBias,
    FusesActivation,
    FusesActivationBackward,
    FusesBatchnorm,
    FusesBatchnormBackward,
    FusesBatchnormInference,
    CompilesFusionPlan,
    ExecutesFusionPlan,
    DestroysFusionPlan,

    // A run-time compiler.
    TakesSource,
    Compiles,

    // Labels.
    Marks,
    PushesRange,
    PopsRange,
    StartsRange,
    StopsRange,
    /// The program asks a profiler to begin, or to end.
    StartsProfile,
    StopsProfile,

    // Backend descriptors.
    CreatesDescriptor,
    SetsAttribute,
    GetsAttribute,
    Finalizes,
    Executes,
    DestroysDescriptor,
    ReadsFlatbufferGraph,
    ReadsJsonGraph,
    /// The last two parameters of these three are where the size goes, and the buffer.
    SavesGraph,
    SavesPlan,
    SavesGraphAndPlan,
    LoadsPlan,

    // Communicators, and groups of collectives.
    JoinsCommunicator,
    /// Makes every rank of one at once.
    CreatesCommunicator,
    SplitsCommunicator,
    ShrinksCommunicator,
    /// Asks whether one has failed, or is still busy with an earlier call.
    PollsCommunicator,
    LeavesCommunicator,
    AbortsCommunicator,
    StartsGroup,
    EndsGroup,
    /// Ends a group, and runs none of it.
    DropsGroup,
    /// Allocates or frees memory for the program, so the HIP calls inside it are the program's.
    LendsMemory,
}

impl Purpose {
    pub fn searches(self) -> bool {
        matches!(self, Self::FindsAlgorithms | Self::FindsSolutions)
    }
}

/// Which of its tensors a convolution computes, in the order of `miopenProblemDirection_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    Forward,
    BackwardData,
    BackwardWeights,
}

/// The purpose or the pass that a note's word stands for.
pub(super) fn named<'a, T: Deserialize<'a>>(word: &'a str) -> Result<T, serde::de::value::Error> {
    T::deserialize(word.into_deserializer())
}
