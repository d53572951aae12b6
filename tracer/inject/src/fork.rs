//! Gives a forked child locks that are free, and a ring and a key of its own.

use crate::checkpoint::schedule::begin_forked_child;
use crate::library::objects::{Objects, objects};
use crate::loaded::WALKS;
use crate::process::{Shared, shared};
use crate::{session, thread, window};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{LockResult, MutexGuard, RwLockWriteGuard};

/// In the order in which any thread takes them.
type Locks = (LockResult<RwLockWriteGuard<'static, ()>>, MutexGuard<'static, Objects>, MutexGuard<'static, Shared>);

thread_local! {
    static HELD: Cell<Option<ManuallyDrop<Locks>>> = const { Cell::new(None) };
}

pub fn follow_forks() {
    // SAFETY: the handlers stay loaded, as a preloaded library does.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after_in_child)) };
}

extern "C" fn before() {
    thread::shielded(|| HELD.set(Some(ManuallyDrop::new((WALKS.write(), objects(), shared())))));
}

extern "C" fn after() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn after_in_child() {
    after();
    session::joined().into_iter().for_each(session::take_new_key);
    thread::forget_parents_ring();
    window::steered().into_iter().for_each(begin_forked_child);
}
