//! What is known of each hooked function, and of its library.

use crate::device::activity::Activity;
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
}

impl Introduction {
    /// Whether no call has any more to add.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.version.load(Relaxed) == session::key()
    }
}

/// One loaded copy of a library. A process can hold several of HIP.
pub struct LibraryCopy {
    pub library: Library,
    pub path: String,
    /// By the function's id in the built-in model.
    pub hooks: OnceLock<Vec<Option<&'static Hook>>>,
    /// Those of the catalogue's functions, and of those that the model lacks.
    pub lazy_hooks: OnceLock<Vec<&'static LazyHook>>,
    pub introduction: Introduction,
    /// `None` unless it is HIP and device times are recorded.
    pub activity: Option<&'static Activity>,
}

impl LibraryCopy {
    pub fn new(library: Library, path: String, activity: Option<&'static Activity>) -> Self {
        let (hooks, lazy_hooks, introduction) = Default::default();
        Self { library, path, hooks, lazy_hooks, introduction, activity }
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
        let lazy =
            || Some(self.lazy_hooks.get()?.iter().find(|lazy| lazy.symbol == Model::builtin()[id].symbol)?.get());
        self.hooks.get().and_then(|hooks| *hooks.get(id.index())?).or_else(lazy).is_some_and(|hook| {
            // SAFETY: the trampoline has this function's signature, and the caller vouches for the arguments.
            hook.function.status(&unsafe { hook.convention.call(hook.original, &from_words(args)) }) == 0
        })
    }

    /// As [`Self::probe`], through the hook. It is recorded unless our own code is running.
    ///
    /// # Safety
    /// As for [`Self::probe`].
    pub unsafe fn call_recorded(&self, name: &str, args: &[u64]) -> bool {
        let hook = Model::builtin().function_named(name).and_then(|id| self.hooks.get()?[id.index()]);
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

/// A hook that is worked out at its function's first call. The math libraries have thousands that never get one.
pub struct LazyHook {
    symbol: String,
    original: usize,
    copy: &'static LibraryCopy,
    hook: OnceLock<Box<Hook>>,
}

impl LazyHook {
    pub fn new(symbol: &str, original: usize, copy: &'static LibraryCopy) -> Self {
        Self { symbol: symbol.into(), original, copy, hook: OnceLock::new() }
    }

    pub fn get(&self) -> &Hook {
        self.hook.get_or_init(|| {
            let (model, original, copy) = (Model::builtin(), self.original, self.copy);
            let known = model.function_named(&self.symbol).map(|id| &model[id]).filter(|it| it.library == copy.library);
            let function = known.unwrap_or_else(|| Box::leak(Box::new(model.undeclared(&self.symbol, copy.library))));
            let (convention, has_line) = (Convention::of(model, function), stacks::has_line(function));
            Hook {
                function,
                id: None,
                convention,
                shortcut: None,
                has_line,
                original,
                entry: 0,
                copy,
                registers_profiler: false,
            }
            .into()
        })
    }
}
