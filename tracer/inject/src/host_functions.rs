//! Records each run of a host function. HIP is given a wrapper and an id in place of the function and its data.

use crate::gate::Pass;
use crate::live::Live;
use crate::outbox::Outbox;
use crate::process::{Shared, WrappedFunction, shared};
use crate::thread::with_thread;
use crate::window;
use hiptape_formats::api::{Action, Function, Memory, Model, Role, Value};
use hiptape_formats::bytes::{put_word, word};
use hiptape_formats::trace::Content;
use hiptape_state::Step;
use rustc_hash::FxHashMap;

/// The arguments to pass instead, if the call hands HIP a host function. Its step then holds the id.
pub fn substitute(
    by_id: &mut FxHashMap<u64, WrappedFunction>,
    function: &Function,
    args: &[u8],
    steps: &mut [Step],
    live: &Live,
    outbox: &mut Outbox,
    copies: &mut Vec<Vec<u64>>,
) -> Option<Vec<u8>> {
    let step = steps.iter_mut().find(|step| matches!(step.action, Action::CallsHost { function } if function != 0))?;
    let (id, in_graph) = (u64::from(outbox.session.new_id()) + 1, !step.runs());
    step.action = Action::CallsHost { function: id };
    let mut wrap = |value: Value, block: &mut [u8]| {
        let Some((data_at, wrapper)) = slot(value) else { return };
        by_id.insert(id, WrappedFunction { function: value.word(), data: word(&block[data_at..]), in_graph });
        outbox.blocks.push(value.word(), Content::HostFunction(id));
        put_word(block, value.offset, wrapper);
        put_word(block, data_at, id);
    };
    let mut substituted = args.to_vec();
    for (param, value) in Model::builtin().arguments(function, args) {
        wrap(value, &mut substituted);
        let Some(original) = pointee_with_host_function(value, live) else { continue };
        let mut copy = original.to_vec();
        value.pointees(original).for_each(|element| element.for_each_reference(&mut |member| wrap(member, &mut copy)));
        copies.push(copy.chunks(8).map(word).collect());
        put_word(&mut substituted, param.offset, copies.last()?.as_ptr() as u64);
    }
    Some(substituted)
}

/// For a host function, the offset of its data in the same block, and the wrapper of its signature.
fn slot(value: Value) -> Option<(usize, u64)> {
    let &Role::HostFunction { data, with_status } = value.role() else { return None };
    let wrapper = if with_status { run_with_status as *const () } else { run_plain as *const () };
    Some((value.sibling_offset(data), wrapper as u64))
}

fn pointee_with_host_function<'a>(pointer: Value<'a>, live: &'a Live) -> Option<&'a [u8]> {
    let block = live.read(pointer.word(), pointer.pointee_size(live).filter(|_| pointer.points_at_struct())?)?;
    let mut found = false;
    pointer
        .pointees(block)
        .for_each(|element| element.for_each_reference(&mut |member| found |= slot(member).is_some()));
    found.then_some(block)
}

/// Gives the program its own function and data where HIP has returned ours.
pub fn restore(pointer: Value, live: &Live) {
    let is_output = matches!(pointer.role(), Role::Points { direction, .. } if direction.is_written());
    let Some(block) = is_output.then(|| pointee_with_host_function(pointer, live)).flatten().map(<[u8]>::to_vec) else {
        return;
    };
    for element in pointer.pointees(&block) {
        element.for_each_reference(&mut |member| {
            let Some((data_at, _)) = slot(member).filter(|(_, wrapper)| *wrapper == member.word()) else { return };
            let Some(own) = shared().host_functions.get(&word(&block[data_at..])).copied() else { return };
            for (offset, word) in [(member.offset, own.function), (data_at, own.data)] {
                // SAFETY: HIP has just written these very words.
                unsafe { ((pointer.word() + offset as u64) as *mut u64).write_unaligned(word) };
            }
        });
    }
}

extern "C-unwind" fn run_plain(id: u64) {
    // SAFETY: the program gave HIP a function of this signature.
    run(id, |own| unsafe { std::mem::transmute::<u64, extern "C-unwind" fn(u64)>(own.function)(own.data) });
}

extern "C-unwind" fn run_with_status(stream: u64, status: u32, id: u64) {
    // SAFETY: the program gave HIP a function of this signature.
    run(id, |own| unsafe {
        std::mem::transmute::<u64, extern "C-unwind" fn(u64, u32, u64)>(own.function)(stream, status, own.data)
    });
}

fn run(id: u64, call: impl FnOnce(WrappedFunction)) {
    let own = {
        let by_id = &mut shared().host_functions;
        by_id.get(&id).copied().inspect(|own| _ = (!own.in_graph).then(|| by_id.remove(&id)))
    };
    let Some(own) = own else { return };
    let _pass = window::steered().map(Pass::at_once);
    if window::is_outside() {
        return call(own);
    }
    let entered = with_thread(|thread| {
        let (live, outbox) = (thread.live(), &mut thread.outbox);
        let caller = thread.callers.find(own.function, &mut outbox.sender);
        let Shared { state, host, .. } = &mut *shared();
        host.begin_host_function(id, state, &live, outbox);
        thread.enter_callback("hostFunction", caller, id)
    });
    call(own);
    let Some(maker) = entered else { return };
    with_thread(|thread| {
        let Shared { state, host, .. } = &mut *shared();
        host.end_host_function(id, state, &thread.live(), &mut thread.outbox);
        thread.outbox.leave(thread.outbox.clock.ticks(), &[]);
        thread.maker = maker;
    });
}
