//! What is known of each hooked function, and of its library.

use crate::device::activity::{Activity, REGISTER_CALLBACK};
use crate::shortcut::layout::Shortcut;
use crate::{session, stacks};
use hiptape_formats::api::abi::Convention;
use hiptape_formats::api::{Function, Library, Model};
use hiptape_formats::bytes::from_words;
use hiptape_formats::ids::FunctionId;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// For each fact about a library, the key of the process that has sent it: a forked child must send them again.
#[derive(Default)]
pub struct Introduction {
    pub path: AtomicU32,
    pub environment: AtomicU32,
    pub version: AtomicU32,
    /// HIP has been given our callback. That costs each call something, so it waits for the window.
    pub timing: AtomicU32,
}

impl Introduction {
    /// Whether no call has any more to add.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.version.load(Relaxed) == session::key() && self.timing.load(Relaxed) == session::key()
    }
}

/// One loaded copy of a library. A process can hold several of HIP.
pub struct LibraryCopy {
    pub library: Library,
    pub path: String,
    /// In the order of their ids, and so first those that have none.
    pub hooks: OnceLock<Vec<&'static LazyHook>>,
    pub introduction: Introduction,
    /// `None` unless it is HIP and device times are recorded.
    pub activity: Option<&'static Activity>,
}

impl LibraryCopy {
    pub fn new(library: Library, path: String, activity: Option<&'static Activity>) -> Self {
        Self { library, path, hooks: OnceLock::new(), introduction: Introduction::default(), activity }
    }

    pub fn hook(&self, id: FunctionId) -> Option<&'static Hook> {
        let hooks = self.hooks.get()?;
        let by_symbol = || {
            let symbol = &Model::builtin()[id].symbol;
            hooks.iter().take_while(|lazy| lazy.id.is_none()).position(|lazy| lazy.symbol == symbol)
        };
        Some(hooks[hooks.binary_search_by_key(&Some(id), |lazy| lazy.id).ok().or_else(by_symbol)?].get())
    }

    /// Calls one of its functions, unrecorded. Returns whether it has the function, and the call succeeded.
    ///
    /// # Safety
    /// `args` must be valid for the function, one word for each parameter.
    pub unsafe fn probe(&self, name: &str, args: &[u64]) -> bool {
        // SAFETY: the caller vouches for the arguments.
        Model::builtin().function_named(name).is_some_and(|id| unsafe { self.probe_by_id(id, args) })
    }

    /// # Safety
    /// As for [`Self::probe`].
    pub unsafe fn probe_by_id(&self, id: FunctionId, args: &[u64]) -> bool {
        self.hook(id).is_some_and(|hook| {
            // SAFETY: the trampoline has this function's signature, and the caller vouches for the arguments.
            hook.function.status(&unsafe { hook.convention.call(hook.original, &from_words(args)) }) == 0
        })
    }

    /// As [`Self::probe`], through the hook. It is recorded unless our own code is running.
    ///
    /// # Safety
    /// As for [`Self::probe`].
    pub unsafe fn call_recorded(&self, name: &str, args: &[u64]) -> bool {
        let hook = Model::builtin().function_named(name).and_then(|id| self.hook(id));
        let Some(hook) = hook else { return false };
        // SAFETY: the entry is this function's, and the caller vouches for the arguments.
        hook.function.status(&unsafe { hook.convention.call(hook.entry, &from_words(args)) }) == 0
    }
}

pub struct Hook {
    pub function: &'static Function,
    /// In the built-in model; `None` for a function that a trace's schema lacks.
    pub id: Option<u32>,
    pub convention: Convention,
    pub shortcut: Option<Shortcut>,
    pub has_line: bool,
    pub original: usize,
    /// Where callers enter the function.
    pub entry: usize,
    pub copy: &'static LibraryCopy,
    /// It is the function by which a profiler registers its callback.
    pub registers_profiler: bool,
}

/// A hook that is worked out at its function's first call. Most functions never get one.
pub struct LazyHook {
    /// It lies in the library.
    symbol: &'static str,
    /// `None` for a function of the catalogue, or one that the model lacks.
    pub id: Option<FunctionId>,
    entry: usize,
    original: usize,
    copy: &'static LibraryCopy,
    hook: OnceLock<Box<Hook>>,
}

impl LazyHook {
    pub fn new(
        (symbol, id): (&'static str, Option<FunctionId>),
        [entry, original]: [usize; 2],
        copy: &'static LibraryCopy,
    ) -> Self {
        Self { symbol, id, entry, original, copy, hook: OnceLock::new() }
    }

    #[inline(always)]
    pub fn ready(&self) -> Option<&Hook> {
        self.hook.get().map(Box::as_ref)
    }

    pub fn get(&self) -> &Hook {
        self.hook.get_or_init(|| {
            let (model, &Self { symbol, id, entry, original, copy, .. }) = (Model::builtin(), self);
            let catalogued = || model.function_named(symbol).filter(|_| copy.library.is_catalogued());
            let known = id.or_else(catalogued).map(|id| &model[id]).filter(|it| it.library == copy.library);
            let function = known.unwrap_or_else(|| Box::leak(Box::new(model.undeclared(symbol, copy.library))));
            let convention = Convention::of(model, function);
            Box::new(Hook {
                function,
                id: id.map(|id| id.0),
                shortcut: Shortcut::of(model, function, &convention),
                convention,
                has_line: stacks::has_line(function),
                original,
                entry,
                copy,
                registers_profiler: symbol == REGISTER_CALLBACK,
            })
        })
    }
}
