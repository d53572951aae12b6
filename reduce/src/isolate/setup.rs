//! Finds the earlier calls that one depends on: those of the living history that its handles need.

use crate::calls::for_each_in;
use anyhow::Result;
use hiptape_formats::api::{Action, Library, Purpose};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::rewrite::Draft;
use hiptape_formats::trace::{Call, Content, Trace};
use hiptape_state::history::History;

pub(super) fn find(trace: &Trace, process: ProcessId, nest: &[Draft]) -> Result<Vec<Draft>> {
    let (model, chosen) = (&trace.model, nest[0].view());
    let (mut history, mut configuration) = (History::default(), Vec::new());
    for_each_in(trace, Seq(0)..chosen.seq, |call| {
        if trace.facts.threads[call.thread.index()].process == process {
            history.take(model, &call);
        }
        // Such a launch takes its arguments from the calls before it.
        if model[chosen.function].traits.as_configured && call.thread == chosen.thread {
            let function = &model[call.function];
            let begins = function.does(|action| *action == Action::ConfiguresLaunch);
            configuration.retain(|_| !begins);
            configuration.extend((begins || function.is(Purpose::AddsArgument)).then_some(call.seq));
        }
        Ok(())
    })?;
    let mut needed = history.needed_by(model, nest, |call| is_candidate(trace, &chosen, call));
    needed.extend(configuration);
    let mut setup = Vec::new();
    for_each_in(trace, needed.first().copied().unwrap_or(chosen.seq)..chosen.seq, |call| {
        setup.extend(needed.contains(&call.seq).then(|| Draft::from(call)));
        Ok(())
    })?;
    Ok(setup)
}

fn is_candidate(trace: &Trace, chosen: &Call, call: &Call) -> bool {
    let (function, own) = (&trace.model[chosen.function], &trace.model[call.function]);
    let handle = |call: &Call| trace.model[call.function].word("handle", call.args);
    // MIOpen runs a convolution only after a search for the same problem.
    let is_its_search = || {
        function.search == Some(call.function)
            && handle(call) == handle(chosen)
            && descriptions(call) == descriptions(chosen)
    };
    (own.library == Library::Hip || function.library != Library::Hip || own.library.is_networked())
        // A call of hipBLAS's stands for the call of rocBLAS's inside it.
        && ([Library::Hip, function.library].contains(&own.library) || call.depth <= chosen.depth)
        && (!own.is(Purpose::FindsAlgorithms) || is_its_search())
        && !own.does(|action| *action == Action::ResetsDevice)
}

fn descriptions<'a>(call: &Call<'a>) -> Vec<&'a [u8]> {
    let blocks = call.inputs.iter();
    let mut all: Vec<_> = blocks
        .filter_map(|block| if let Content::Description(bytes) = block.content { Some(bytes) } else { None })
        .collect();
    all.sort();
    all.dedup();
    all
}
