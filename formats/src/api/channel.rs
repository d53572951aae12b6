//! The sequences in which ranks must agree with each other.

use super::collective::{Collective, Membership};
use super::exchange::Exchange;
use serde::{Deserialize, Serialize};

/// What the ranks of a communicator must do in one order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Channel {
    pub key: u64,
    pub traffic: Traffic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Traffic {
    Collectives,
    /// Sends, and the receives that take them.
    Pair {
        from: u32,
        to: u32,
    },
    /// The parts of uneven all-to-alls.
    Parts {
        from: u32,
        to: u32,
    },
    Splits,
}

impl Channel {
    pub fn of(collective: &Collective) -> Self {
        let (Membership { key, rank, .. }, peer) = (collective.member, collective.peer.unwrap_or(0));
        let traffic = match collective.operation {
            Exchange::Send => Traffic::Pair { from: rank, to: peer },
            Exchange::Receive => Traffic::Pair { from: peer, to: rank },
            _ => Traffic::Collectives,
        };
        Self { key, traffic }
    }

    /// Those of an uneven all-to-all's parts, each with its number of elements. What a rank sends to itself has none.
    pub fn of_parts(collective: &Collective) -> impl Iterator<Item = (Self, u64)> {
        let Membership { key, rank, .. } = collective.member;
        collective.parts.iter().flat_map(|sides| sides.iter().enumerate()).flat_map(move |(side, parts)| {
            (0..).zip(parts).filter(move |(other, _)| *other != rank).map(move |(other, part)| {
                let (from, to) = if side == 0 { (rank, other) } else { (other, rank) };
                (Self { key, traffic: Traffic::Parts { from, to } }, part.end - part.start)
            })
        })
    }
}

/// What one rank counts in one channel. It can both send to itself and receive that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tally {
    pub channel: Channel,
    pub rank: u32,
    pub device: u32,
    pub sends: bool,
}

impl Tally {
    pub fn of(collective: &Collective) -> Self {
        Self { sends: collective.operation == Exchange::Send, ..Self::new(Channel::of(collective), collective.member) }
    }

    pub fn new(channel: Channel, Membership { rank, device, .. }: Membership) -> Self {
        Self { channel, rank, device, sends: false }
    }
}
