//! The ways in which ranks exchange data.

use serde::Deserialize;

/// A note gives it as `collective(WORD)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exchange {
    AllReduce,
    Reduce,
    Broadcast,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AllToAll,
    UnevenAllToAll,
    Send,
    Receive,
}

impl Exchange {
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all-reduce",
            Self::Reduce => "reduce",
            Self::Broadcast => "broadcast",
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::AllToAll => "all-to-all",
            Self::UnevenAllToAll => "all-to-all-v",
            Self::Send => "send",
            Self::Receive => "receive",
        }
    }

    /// Only two ranks take part.
    pub fn is_pairwise(self) -> bool {
        matches!(self, Self::Send | Self::Receive)
    }

    /// It ends on no rank before all have begun it.
    pub fn is_barrier(self) -> bool {
        matches!(self, Self::AllReduce | Self::AllGather | Self::ReduceScatter | Self::AllToAll)
    }
}
