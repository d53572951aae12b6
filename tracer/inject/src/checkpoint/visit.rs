//! What each call passes through in a recording that has `--start`, `--stop` or `--keep`.

use super::moments;
use super::schedule::{Chance, offer};
use crate::gate::{self, Pass};
use crate::hook::Hook;
use crate::inventory::leaves_nothing_behind;
use crate::process::{Shared, shared};
use crate::thread::{is_shielded, shielded, with_thread};
use crate::window::{Phase, Steered, is_outside};
use hiptape_formats::api::abi::Registers;
use hiptape_formats::api::{Action, Function, Library, Model, Plain, Purpose, Role, Type};
use hiptape_state::Step;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// What is worked out once for each function.
#[derive(Clone, Copy)]
struct Traits(u8);

impl Traits {
    const IS_KNOWN: u8 = 1;
    /// It only asks something, or hands a launch its shape.
    const IS_QUESTION: u8 = 2;
    const WAITS: u8 = 4;
    /// It begins something that a later call of the thread's ends, or it is that call. No checkpoint may come between.
    const BEGINS: u8 = 8;
    const ENDS: u8 = 16;
    /// Its steps say whether a checkpoint can need a call of it.
    const MAY_BE_WORK: u8 = 32;

    #[inline(always)]
    fn of(hook: &Hook) -> Self {
        static BY_ID: [AtomicU8; 4096] = [const { AtomicU8::new(0) }; _];
        let known = hook.id.and_then(|id| BY_ID.get(id as usize));
        match known.map_or(0, |known| known.load(Relaxed)) {
            0 => {
                let traits = shielded(|| Self::work_out(hook.function)).unwrap_or(Self(0));
                known.inspect(|known| known.store(traits.0, Relaxed));
                traits
            }
            bits => Self(bits),
        }
    }

    #[cold]
    fn work_out(function: &Function) -> Self {
        // Code counts as used once a call has named one of its variables.
        let names_variable = function.params.iter().any(|param| matches!(param.meaning.role, Role::Variable));
        let (is, configures) = (|purpose| function.is(purpose), function.does(|it| *it == Action::ConfiguresLaunch));
        let only_answers = matches!(Plain::of(Model::builtin(), function), Some(Plain::Outputs { outputs, .. })
            if !outputs.is_empty() && outputs.iter().all(|it| !matches!(it.ty, Type::Handle(_) | Type::Pointer { .. })));
        let all = [
            (Self::IS_QUESTION, only_answers || function.traits.reports_last_error),
            (Self::IS_QUESTION, is(Purpose::PushesConfiguration) || is(Purpose::PopsConfiguration)),
            (Self::MAY_BE_WORK, function.library == Library::Hip && function.acts && !names_variable),
            (Self::WAITS, function.does(|action| matches!(action, Action::Waits(_)))),
            (Self::BEGINS, is(Purpose::PushesConfiguration) || is(Purpose::StartsGroup) || configures),
            (Self::ENDS, [Purpose::PopsConfiguration, Purpose::EndsGroup, Purpose::DropsGroup].into_iter().any(is)),
            (Self::ENDS, function.traits.as_configured),
        ];
        Self(all.iter().filter(|(_, has)| *has).fold(Self::IS_KNOWN, |bits, (bit, _)| bits | bit))
    }

    #[inline(always)]
    fn has(self, bit: u8) -> bool {
        self.0 & bit != 0
    }
}

pub struct Visit {
    steered: &'static Steered,
    hook: &'static Hook,
    traits: Traits,
    pass: Pass,
}

impl Visit {
    /// `None` for a call of our own.
    #[inline(always)]
    pub fn begin(steered: &'static Steered, hook: &'static Hook, first_argument: u64) -> Option<Self> {
        if is_shielded() {
            return None;
        }
        let (function, is_outermost) = (hook.function, !gate::is_inside());
        let closes = moments::may_be_one(steered, function)
            && moments::notice(steered, function, first_argument, !gate::is_in_call())
            || steered.steering.has_stopped();
        if is_outermost && !closes && steered.owes_checkpoint() {
            offer(steered, if function.traits.registers { Chance::BeforeRegistration } else { Chance::BeforeCall });
        }
        let pass = Pass::new(steered);
        if closes {
            moments::close(steered, is_outermost);
        }
        Some(Self { steered, hook, traits: Traits::of(hook), pass })
    }

    #[inline(always)]
    pub fn end(self, status: u64) {
        let (Self { steered, hook, traits, pass }, has_succeeded) = (self, status as u32 == 0);
        if traits.has(Traits::BEGINS) && has_succeeded {
            pass.begin_sequence();
        } else if traits.has(Traits::ENDS) {
            pass.end_sequence();
        }
        drop(pass);
        // A job that hangs can go on polling, and its last work must stay in the trace.
        let has_waited = traits.has(Traits::WAITS) && has_succeeded && !hook.function.traits.polls;
        if has_waited && !gate::is_inside() && steered.owes_checkpoint() {
            offer(steered, Chance::AfterWait);
        }
    }

    /// Whether a call that has no effects need not be recorded.
    #[inline(always)]
    pub fn skips_question(&self) -> bool {
        is_outside() && self.traits.has(Traits::IS_QUESTION)
    }

    /// The same for a launch that records no event. It notes the launch's stream either way.
    #[inline(always)]
    pub fn skips_launch(&self, kernel: u64, stream: u64) -> bool {
        let skips = with_thread(|thread| {
            let Shared { state, symbols, inventory, .. } = &mut *shared();
            let stream = state.streams.resolve(thread.id, stream, self.hook.function.per_thread);
            inventory.note_work(stream, state);
            is_outside() && !state.streams.is_any_captured() && symbols.known(kernel).is_some()
        });
        skips == Some(true)
    }

    /// The same for any call.
    pub fn skips(&self, registers: &Registers, stack: &[u64]) -> bool {
        let (function, convention) = (self.hook.function, &self.hook.convention);
        // Once work has been timed, a query must know of each wait to answer as it would have.
        let follows_timing = self.traits.has(Traits::WAITS) && self.steered.phase() == Phase::After;
        if !is_outside() || !self.traits.has(Traits::MAY_BE_WORK) || follows_timing || function.traits.as_configured {
            return self.skips_question();
        }
        let skips = with_thread(|thread| {
            let mut args = Vec::new();
            convention.read_args(registers, stack, &mut args);
            let Shared { state, symbols, inventory, .. } = &mut *shared();
            let steps = state.steps(thread.id, Model::builtin(), function, &args, &thread.live());
            let is_needed = |step: &Step| match step.action {
                Action::Launches { kernel } => symbols.known(kernel).is_none(),
                // Its collectives are counted.
                Action::LaunchesGraph { .. } => !inventory.networks.is_empty(),
                Action::RecordsEvent { .. } => true,
                _ => !leaves_nothing_behind(step),
            };
            let skips = !state.streams.is_any_captured() && !steps.is_empty() && !steps.iter().any(is_needed);
            if skips {
                inventory.enter(function, &steps, state);
            }
            skips
        });
        skips == Some(true)
    }
}
