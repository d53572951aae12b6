//! Gives each communicator a key that all its ranks work out alike, and tells which rank each handle is.

use super::pending::Birth;
use super::secret::fingerprint;
use crate::hook::Hook;
use crate::live::Live;
use crate::process::shared;
use hiptape_formats::api::{Membership, Memory, Purpose, Role, Type};
use hiptape_formats::bytes::{from_words, word};
use hiptape_formats::ids::ThreadId;
use hiptape_formats::trace::{BlocksBuf, Content};
use rustc_hash::FxHashMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

const ID_SIZE: usize = 128;
const NO_COLOR: u64 = u32::MAX as u64;

#[derive(Default)]
struct Communicators {
    alive: FxHashMap<u64, Membership>,
    /// RCCL's own threads are still making these.
    unborn: Vec<Birth>,
    /// How many each device has made from each source. With NCCL_COMM_ID, every unique id is the same.
    made: FxHashMap<(u64, u32), u64>,
}

/// Never held across a call of RCCL's.
fn communicators() -> MutexGuard<'static, Communicators> {
    static ALL: LazyLock<Mutex<Communicators>> = LazyLock::new(Mutex::default);
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Communicators {
    fn next_key(&mut self, source: u64, device: u32) -> u64 {
        let made = self.made.entry((source, device)).or_default();
        *made += 1;
        if *made == 1 { source } else { derived(&[source, *made]) }
    }

    fn find(&mut self, handle: u64, live: &Live) -> Option<Membership> {
        if !self.alive.contains_key(&handle) {
            let born = self.unborn.iter().rposition(|birth| handle != 0 && live.word(birth.place) == Some(handle))?;
            self.alive.insert(handle, self.unborn.remove(born).member);
        }
        self.alive.get(&handle).copied()
    }
}

fn derived(words: &[u64]) -> u64 {
    fingerprint(&from_words(words))
}

/// Only RCCL knows the ranks after a split. It takes a question as misuse unless the communicator is ready.
fn completed(handle: u64, mut member: Membership, hook: &Hook) -> Membership {
    let [mut size, mut rank] = [0u32; 2];
    // SAFETY: the communicator is alive, and each place takes an int.
    let ask = |name, place: *mut u32| unsafe { hook.copy.probe(name, &[handle, place as u64]) };
    if member.size == 0 && ask("ncclCommCount", &raw mut size) && ask("ncclCommUserRank", &raw mut rank) {
        (member.size, member.rank) = (size, rank);
        communicators().alive.insert(handle, member);
    }
    member
}

/// Describes the communicator that a call is given, and those that it is to make.
pub fn before_call(hook: &Hook, args: &[u8], thread: ThreadId, live: &Live, blocks: &mut BlocksBuf) -> Vec<Birth> {
    let function = hook.function;
    let given = function.param("comm").filter(|param| matches!(param.ty, Type::Handle(_))).and_then(|param| {
        let handle = word(&args[param.offset..]);
        let mut member = communicators().find(handle, live)?;
        if function.traits.collective.is_some() {
            member = completed(handle, member, hook);
        }
        if matches!(param.meaning.role, Role::Destroyed) {
            communicators().alive.remove(&handle);
        }
        blocks.push(handle, Content::Description(&member.encode()));
        if function.params.iter().any(|param| matches!(param.meaning.role, Role::Points { .. })) {
            blocks.push(handle, Content::FoundSize(member.size.into()));
        }
        Some(member)
    });
    let births = births(hook, args, thread, given, live).unwrap_or_default();
    births.iter().for_each(|birth| blocks.push(birth.place, Content::Description(&birth.member.encode())));
    births
}

fn births(hook: &Hook, args: &[u8], thread: ThreadId, parent: Option<Membership>, live: &Live) -> Option<Vec<Birth>> {
    let function = hook.function;
    let arg = |names: &[&str]| names.iter().find_map(|name| function.word(name, args));
    let ints = |list, count| Some(live.read(arg(&[list])?, 4 * arg(&[count])? as usize)?.chunks(4).map(word));
    let one = |member| Some(vec![Birth { place: arg(&["newcomm", "comm"])?, member }]);
    let child = |key, parent: Membership| one(Membership { key, size: 0, rank: 0, device: parent.device });
    match function.traits.purpose {
        Purpose::JoinsCommunicator => {
            let by_value = function.param("commId").map(|param| &args[param.offset..][..ID_SIZE]);
            let id = fingerprint(by_value.or_else(|| live.read(arg(&["commIds"])?, ID_SIZE))?);
            let device = shared().state.streams.current_device(thread);
            let (size, rank) = (arg(&["nranks"])? as u32, arg(&["rank", "myrank"])? as u32);
            one(Membership { key: communicators().next_key(id, device), size, rank, device })
        }
        Purpose::CreatesCommunicator => {
            let (places, size) = (arg(&["comm"])?, arg(&["ndev"])? as u32);
            live.read(places, 8 * size as usize)?;
            let key = derived(&[std::process::id().into(), thread.0.into(), hiptape_channel::now()]);
            let devices: Vec<u64> = ints("devlist", "ndev").map_or((0..size.into()).collect(), Iterator::collect);
            let birth = |(rank, device): (u32, u64)| Birth {
                place: places + 8 * u64::from(rank),
                member: Membership { key, size, rank, device: device as u32 },
            };
            Some((0..).zip(devices).map(birth).collect())
        }
        Purpose::SplitsCommunicator => {
            let split = communicators().next_key(derived(&[parent?.key]), parent?.device);
            child(derived(&[split, arg(&["color"]).filter(|&color| color != NO_COLOR)?]), parent?)
        }
        Purpose::ShrinksCommunicator => {
            let mut source: Vec<u64> = ints("excludeRanksList", "excludeRanksCount")?.collect();
            source.sort_unstable();
            source.push(parent?.key);
            child(communicators().next_key(derived(&source), parent?.device), parent?)
        }
        _ => None,
    }
}

/// The call that makes these has returned.
pub fn deliver(births: Vec<Birth>, hook: &Hook, are_ready: bool, live: &Live, blocks: &mut BlocksBuf) {
    for birth in births {
        let Some(handle @ 1..) = live.word(birth.place) else {
            communicators().unborn.push(birth);
            continue;
        };
        communicators().alive.insert(handle, birth.member);
        let member = if are_ready { completed(handle, birth.member, hook) } else { birth.member };
        blocks.push(handle, Content::Description(&member.encode()));
    }
}
