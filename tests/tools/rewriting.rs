use hiptape_formats::ids::Seq;
use hiptape_formats::rewrite::{Draft, Rewriter};
use hiptape_formats::trace::{Call, Content, Data, Trace};

fn sample() -> Trace {
    Trace::open(&crate::sample()).unwrap()
}

fn rewritten(trace: &Trace, mut each: impl FnMut(&mut Rewriter<&std::fs::File>, Call)) -> Trace {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut rewriter = Rewriter::new(trace, file.as_file(), &trace.header, &trace.facts).unwrap();
    trace
        .for_each_call(|call| {
            each(&mut rewriter, call);
            Ok(())
        })
        .unwrap();
    rewriter.finish().unwrap();
    Trace::open(file.path()).unwrap()
}

/// With their contents inline, since blob ids differ.
fn calls(trace: &Trace) -> Vec<Draft> {
    let (mut calls, mut blobs) = (Vec::new(), trace.blobs());
    trace
        .for_each_call(|call| {
            calls.push(Draft::from(call));
            Ok(())
        })
        .unwrap();
    for call in &mut calls {
        call.edit_blocks(|block, out| {
            let bytes = block.content.data().map(|data| blobs.read(data).unwrap()).unwrap_or_default();
            let mut content = block.content;
            content.data_mut().into_iter().for_each(|data| *data = Data::inline(&bytes));
            out.push(block.address, content);
        });
    }
    calls
}

#[test]
fn a_plain_copy_holds_the_same() {
    let trace = sample();
    let copy = rewritten(&trace, |rewriter, call| _ = rewriter.copy(call).unwrap());
    assert!(calls(&copy) == calls(&trace));
    let all = Seq(0)..Seq(trace.call_count());
    assert_eq!(copy.spans_of(all.clone()).unwrap(), trace.spans_of(all).unwrap());
    let [old, new] = [&trace, &copy].map(|trace| {
        let mut facts = trace.facts.clone();
        let images: Vec<_> = facts.codes.values().map(|code| trace.blobs().code(code).unwrap()).collect();
        facts.codes.values_mut().for_each(|code| code.blobs.clear());
        (facts, images)
    });
    assert!(old == new);
}

#[test]
fn spans_follow_their_calls_and_new_contents_are_stored() {
    let trace = sample();
    let spans = trace.spans_of(Seq(0)..Seq(trace.call_count())).unwrap();
    let (last, bytes) = (spans.last().unwrap(), vec![7; 600_000]);
    let copy = rewritten(&trace, |rewriter, call| {
        if call.seq == last.seq {
            let mut draft = Draft::from(call);
            draft.inputs.push(4096, Content::Upload(Data::inline(&bytes)));
            rewriter.copy(draft.view()).unwrap();
        }
    });
    assert_eq!(copy.spans_of(Seq(0)..Seq(1)).unwrap().last().unwrap().end_ns, last.end_ns);
    let [call] = &calls(&copy)[..] else { panic!("one call was kept") };
    assert!(call.inputs.blocks().iter().last().unwrap().content == Content::Upload(Data::inline(&bytes)));
}
