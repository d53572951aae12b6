//! Traces of a release that is yet to come, made as docs/format.md tells it to.

use crate::*;
use hiptape_formats::api::{Declarations, Library};
use hiptape_formats::ids::{CallerId, FunctionId, ProcessId, ThreadId};
use hiptape_formats::trace::{Blocks, BlocksBuf, Content, End, Entry, Fact, Header, Outcome, Thread, Writer};
use hiptape_reduce::strip::strip;
use serde_json::{Value, json};

/// Kind 200 at address 8, with three bytes.
const NEW_BLOCK: &[u8] = b"\xc8\x08\0\0\0\0\0\0\0\x03new";

fn library(name: &str, function: &str) -> Declarations {
    let functions = json!([{"name": function, "returns": "void", "params": []}]);
    let library = json!({"name": name, "version": "9", "handles": [], "constants": {}, "enums": [], "structs": [],
        "functions": functions});
    serde_json::from_value(library).unwrap()
}

/// One call of each of these functions, each with these blocks and then a known one.
fn frames(schema: Vec<Declarations>, functions: &[u32], blocks: &[u8]) -> Vec<Frame> {
    let (mut file, mut inputs) = (Vec::new(), BlocksBuf::new());
    inputs.extend(Blocks(blocks));
    inputs.push(16, Content::Pointee(b"old"));
    let mut writer = Writer::new(&mut file, &Header { schema: schema.into(), ..Header::default() }).unwrap();
    writer.fact(Fact::Process { pid: 1, parent_pid: 0, command: Vec::new() });
    writer.fact(Fact::Thread(Thread { process: ProcessId(0), tid: 1, name: String::new() }));
    writer.fact(Fact::Caller { path: String::new() });
    for (&function, start_ns) in functions.iter().zip(1..) {
        let (function, thread, caller) = (FunctionId(function), ThreadId(0), CallerId(0));
        writer
            .enter(&Entry { function, thread, depth: 0, caller, start_ns, args: &[], inputs: inputs.blocks() })
            .unwrap();
        writer.flush().unwrap();
    }
    writer.fact(Fact::End(End { time_ns: 9, outcome: Outcome::Exited(0) }));
    writer.flush().unwrap();
    drop(writer);
    frames_of(&file)
}

fn open_with(mut frames: Vec<Frame>, facts: Value) -> Trace {
    frames.insert(1, Frame::of(FACTS, message_pack(&facts)));
    open(&frames.iter().flat_map(Frame::encode).collect::<Vec<_>>()).unwrap()
}

fn copy_of(trace: &Trace) -> Trace {
    let mut file = Vec::new();
    strip(trace, &mut file, &Default::default()).unwrap();
    open(&file[20..]).unwrap()
}

fn names_of_calls(trace: &Trace) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    trace.for_each_call(|call| {
        assert_eq!(call.inputs.pointee(16), Some(&b"old"[..]));
        names.push(trace.model[call.function].name.clone());
        Ok(())
    })?;
    Ok(names)
}

#[test]
fn what_is_unknown_is_passed_over_and_named() {
    let mut frames = frames(vec![library("hip", "f")], &[0], NEW_BLOCK);
    frames.insert(2, Frame::of(99, message_pack(&"anything")));
    let facts =
        json!([{"addition": {"name": "block 200"}}, {"tensor": {"shape": [1, 2]}}, {"edit": {"description": "next"}}]);
    let trace = open_with(frames, facts);
    assert!(trace.passed_over().unwrap().ends_with("block 200, fact tensor, frame 99"));
    assert_eq!(
        (trace.shortfall(), &trace.facts.gaps[..], &trace.facts.edits[..]),
        (None, &[][..], &["next".into()][..])
    );
    let copy = copy_of(&trace);
    assert_eq!(copy.passed_over(), None);
    [trace, copy].iter().for_each(|trace| assert_eq!(names_of_calls(trace).unwrap(), ["f"]));
}

#[test]
fn what_a_replay_needs_is_a_gap_in_every_copy() {
    let frames = frames(vec![library("hip", "f")], &[0], NEW_BLOCK);
    let trace = open_with(frames, json!([{"addition": {"name": "block 200", "needed": true}}]));
    for trace in [copy_of(&trace), trace] {
        assert!(matches!(&trace.facts.gaps[..], [gap] if gap.contains("a replay needs the trace's block 200")));
    }
}

#[test]
fn a_block_that_was_not_announced_and_a_known_fact_of_another_form_are_damage() {
    let frames = frames(vec![library("hip", "f")], &[0], NEW_BLOCK);
    assert!(names_of_calls(&open_with(frames.clone(), json!([]))).unwrap_err().to_string().contains("damaged"));
    assert!(open_with(frames, json!([{"gap": 7}])).shortfall().unwrap().contains("damaged"));
}

#[test]
fn only_the_libraries_that_were_used_are_stored() {
    let schema = vec![library("hip", "f"), library("miopen", "g"), library("hipdnn", "h"), library("roctx", "i")];
    let frames = frames(schema, &[3, 1, 3], &[]);
    let stored: Vec<_> = frames.iter().filter(|frame| frame.kind == SCHEMA).map(|frame| frame.numbers[0]).collect();
    assert_eq!(stored, [0, 3, 1]);
    let trace = open_with(frames, json!([{"function": {"name": "j", "library": "hip"}}]));
    for trace in [copy_of(&trace), trace] {
        assert_eq!(names_of_calls(&trace).unwrap(), ["i", "g", "i"]);
        assert_eq!([trace.model.function_named("h"), trace.model.function_named("j")], [None, Some(FunctionId(4))]);
    }
}

#[test]
fn the_calls_of_an_unknown_library_are_still_read() {
    let mut frames = frames(vec![library("hip", "f"), library("miopen", "g"), library("roctx", "i")], &[1, 2], &[]);
    for frame in &mut frames {
        if let Some(at) = frame.raw.windows(6).position(|name| name == b"miopen") {
            frame.raw[at..at + 6].copy_from_slice(b"rocfft");
        }
    }
    let trace = open_with(frames, json!([]));
    assert!(trace.passed_over().unwrap().ends_with("library rocfft"));
    for trace in [copy_of(&trace), trace] {
        assert_eq!(names_of_calls(&trace).unwrap(), ["g", "i"]);
        assert_eq!(trace.model[FunctionId(1)].library, Library::Unknown);
    }
}

#[test]
fn a_header_cannot_list_more_than_a_reader_will_link() {
    let mut frames = frames(vec![library("hip", "f")], &[0], &[]);
    let mut header: Value = rmp_serde::from_slice(&frames[0].raw).unwrap();
    header["libraries"][0]["functions"] = json!(1u64 << 40);
    frames[0].raw = message_pack(&header);
    assert!(format!("{:#}", open(&frames[0].encode()).unwrap_err()).contains("more than 65536 functions"));
}
