//! Finds the model's libraries among the loaded objects, by the symbols that they define, and hooks them.

use crate::device::activity::Activity;
use crate::device::handlers;
use crate::device::streams::hook_destructor;
use crate::exit::hook_exit;
use crate::fork::follow_forks;
use crate::hook::{LazyHook, LibraryCopy};
use crate::loaded::{Export, GENERATION, Object, for_each_object};
use crate::patch::{Patch, Patcher, keep};
use crate::{arena, faults, prologue, session, thread};
use anyhow::Result;
use hiptape_formats::api::{Library, Model};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

/// What an object can hold. One can hold two: HIP 6 has a copy of hiprtc in it.
#[derive(Clone, Copy, PartialEq)]
enum Hooked {
    Library(Library),
    Hsa,
    HsaHandlers,
}

struct Installed {
    patches: Vec<(Hooked, Patch, Option<&'static Activity>)>,
    /// Code that could not be patched, which is not tried again.
    refused: Vec<Range<u64>>,
}

static INSTALLED: Mutex<Installed> = Mutex::new(Installed { patches: Vec::new(), refused: Vec::new() });

/// `is_early` says that no constructor has run since the last time, so that nothing has called the new libraries.
pub fn hook_new_libraries(is_early: bool) {
    let mut gaps = Vec::new();
    thread::shielded(|| {
        let mut is_news = None;
        // The lock is taken inside the loader's, as it is on every path, so the two cannot deadlock.
        for_each_object(|object| {
            if *is_news.get_or_insert_with(|| GENERATION.swap(object.generation(), Relaxed) != object.generation()) {
                examine(&object, is_early, &mut gaps);
            }
        });
    });
    gaps.into_iter().for_each(thread::report_gap);
}

fn follow_process() {
    follow_forks();
    // Without it, the doctor does not know which calls came too late.
    _ = hook_exit();
}

fn examine(object: &Object, is_early: bool, gaps: &mut Vec<String>) {
    if faults::is_runtime(object)
        && session::join(follow_process).is_some()
        && let Ok(mut installed) = INSTALLED.lock()
        && !installed.has(Hooked::Hsa, object)
    {
        // Without it, a trace lacks only the address of a fault.
        installed.patches.extend(faults::hook(object).map(|patch| (Hooked::Hsa, patch, None)));
    }
    if handlers::is_runtime(object)
        && session::join(follow_process).is_some_and(|session| session.options().device_times)
        && let Ok(mut installed) = INSTALLED.lock()
        && !installed.has(Hooked::HsaHandlers, object)
    {
        // Without it, nothing is timed.
        installed.patches.extend(handlers::hook(object).map(|patch| (Hooked::HsaHandlers, patch, None)));
    }
    for library in Library::ALL {
        let mut markers = library.manifest().markers.iter().map(|name| object.export(name));
        let Some(marker) = markers.next().flatten().filter(|_| markers.all(|it| it.is_some())) else { continue };
        let (Ok(mut installed), Some(session)) = (INSTALLED.lock(), session::join(follow_process)) else { return };
        if installed.refused.contains(&marker.code) || installed.has(Hooked::Library(library), object) {
            continue;
        }
        installed.forget_unloaded();
        // A profiler that has registered unseen must keep HIP's one callback.
        let is_timed = library == Library::Hip && session.options().device_times && is_early;
        match arena::lasting(|| hook_library(object, library, is_timed, marker.code.start, gaps)) {
            Ok((patch, activity)) => installed.patches.push((Hooked::Library(library), patch, activity)),
            Err(error) => {
                gaps.push(format!("hooks could not be installed in {}: {error}", object.path()));
                installed.refused.push(marker.code);
            }
        }
    }
}

impl Installed {
    fn has(&self, hooked: Hooked, object: &Object) -> bool {
        self.patches.iter().any(|(of, patch, _)| *of == hooked && object.code().any(|code| patch.is_in(&code)))
    }

    fn forget_unloaded(&mut self) {
        let unloaded = self.patches.extract_if(.., |(_, patch, _)| !patch.is_loaded());
        unloaded.filter_map(|(.., activity)| activity).for_each(Activity::release);
    }
}

fn hook_library(
    object: &Object,
    library: Library,
    is_timed: bool,
    near: u64,
    gaps: &mut Vec<String>,
) -> Result<(Patch, Option<&'static Activity>)> {
    if !library.is_catalogued() {
        // Made now, it lies in the arena.
        Model::builtin();
    }
    let declared: FxHashMap<_, _> = library.symbols(|name| object.export(name).is_some()).collect();
    let wants_mangled = library.has_mangled_entry_points();
    let exports = object.exports(|start| wants_mangled || start != *b"_Z");
    let exports = exports.filter(|export| library.names_entry_point(export.name));
    let mut exports: Vec<_> = exports.map(|export| (declared.get(export.name).copied(), export)).collect();
    // Names that share their code get one hook, under the best-known name.
    exports.sort_by_key(|(id, export)| (export.code.start, id.is_none(), export.name.len()));
    exports.dedup_by_key(|(_, export)| export.code.start);

    let mut patcher = Patcher::new(near, exports.len() + 1)?;
    let activity = (is_timed && hook_destructor(object, &mut patcher).is_ok()).then(Activity::claim).flatten();
    let copy = keep(LibraryCopy::new(library, object.path(), activity));
    let mut hooks = Vec::with_capacity(exports.len());
    for (id, Export { name, code }) in exports {
        let hook = keep(LazyHook::new((name, id), [code.start, patcher.next_trampoline()].map(|at| at as usize), copy));
        match patcher.add(&code, prologue::entry as *const () as u64, std::ptr::from_ref(hook) as u64) {
            Ok(()) => hooks.push(hook),
            Err(error) => gaps.push(format!("{name} could not be hooked: {error}")),
        }
    }
    hooks.sort_by_key(|hook| hook.id);
    _ = copy.hooks.set(hooks);
    Ok((patcher.commit()?, activity))
}
