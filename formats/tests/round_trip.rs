//! Whatever is written to a trace is read back, and a damaged trace never yields a wrong call.

use hiptape_formats::api::{Declarations, Library};
use hiptape_formats::ids::{CallerId, CodeId, FunctionId, ProcessId, Seq, SymbolId, ThreadId};
use hiptape_formats::trace::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::path::Path;

const THREADS: usize = 3;
/// The sizes of each function's arguments and result in [`header`].
const SHAPES: [(usize, usize); 3] = [(0, 0), (16, 4), (24, 8)];

fn header() -> Header {
    let schema = r#"{"name": "hip", "version": "7", "handles": [], "constants": {"big": 18446744073709551615},
        "enums": [], "structs": [], "functions": [
        {"name": "a", "returns": "void", "params": []},
        {"name": "b", "returns": "i32", "params": [["p", "*void"], ["n", "u8"]]},
        {"name": "c", "symbol": "_Zc", "returns": "f64", "params": [["x", "[3]u64"]]}]}"#;
    let schema: Declarations = serde_json::from_str(schema).unwrap();
    Header { command: vec!["./a b".into()], schema: vec![schema].into(), ..Header::default() }
}

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Pointee(Vec<u8>),
    KernelArgs(Vec<u8>),
    Symbol(u32),
    Code(u32),
    Settled,
    Inline(Vec<u8>),
    Watched(u64),
    /// A byte, repeated.
    Stored(u8, usize),
}

type Pieces = Vec<(u64, Piece)>;

#[derive(Clone, Debug)]
enum Event {
    Enter {
        thread: usize,
        function: usize,
        wait: u64,
        args: Vec<u8>,
        inputs: Pieces,
    },
    Leave {
        thread: usize,
        wait: u64,
        result: Vec<u8>,
        outputs: Pieces,
    },
    /// For one of the calls so far.
    Span(prop::sample::Index, DeviceSpan),
    Flush,
}

#[derive(Clone, Debug, PartialEq)]
struct OwnedCall {
    ids: (Seq, FunctionId, ThreadId, u16),
    start_ns: u64,
    args: Vec<u8>,
    inputs: Pieces,
    exit: Option<(u64, Vec<u8>, Pieces)>,
    spans: Vec<DeviceSpan>,
}

fn pieces() -> impl Strategy<Value = Pieces> {
    let bytes = || vec(any::<u8>(), 0..40);
    let piece = prop_oneof![
        8 => bytes().prop_map(Piece::Pointee),
        4 => bytes().prop_map(Piece::KernelArgs),
        4 => any::<u32>().prop_map(Piece::Symbol),
        2 => any::<u32>().prop_map(Piece::Code),
        2 => Just(Piece::Settled),
        4 => bytes().prop_map(Piece::Inline),
        2 => (0..1u64 << 60).prop_map(Piece::Watched),
        1 => (0..3u8, prop_oneof![1..99usize, BLOB_SIZE - 1..BLOB_SIZE + 2]).prop_map(|(byte, len)| Piece::Stored(byte, len)),
    ];
    vec((0..1u64 << 62, piece), 0..3)
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let wait = || prop_oneof![1..100u64, 1..1u64 << 50];
    let often_equal = |len| prop_oneof![vec(any::<u8>(), len), (0..2u8).prop_map(move |byte| vec![byte; len])];
    let enter = (0..THREADS, 0..SHAPES.len(), wait(), often_equal(24), pieces())
        .prop_map(|(thread, function, wait, args, inputs)| Event::Enter { thread, function, wait, args, inputs });
    let leave = (0..THREADS, wait(), often_equal(8), pieces())
        .prop_map(|(thread, wait, result, outputs)| Event::Leave { thread, wait, result, outputs });
    let span = (any::<(prop::sample::Index, Option<u32>, u32)>(), 0..3usize, any::<u64>(), wait()).prop_map(
        |((call, node, device), kind, start_ns, duration)| {
            let (kind, end_ns) = (SpanKind::ALL[kind], start_ns.saturating_add(duration - 1));
            Event::Span(call, DeviceSpan { seq: Seq(0), node, kind, device, start_ns, end_ns })
        },
    );
    vec(prop_oneof![6 => enter, 6 => leave, 4 => span, 1 => Just(Event::Flush)], 0..60)
}

fn encode(pieces: &Pieces, writer: &mut Writer<&mut Vec<u8>>) -> BlocksBuf {
    let mut blocks = BlocksBuf::new();
    for (address, piece) in pieces {
        let mut ids = Vec::new();
        let content = match piece {
            Piece::Pointee(bytes) => Content::Pointee(bytes),
            Piece::KernelArgs(bytes) => Content::KernelArgs(bytes),
            Piece::Symbol(id) => Content::Symbol(SymbolId(*id)),
            Piece::Code(id) => Content::Code(CodeId(*id)),
            Piece::Settled => Content::Settled,
            Piece::Inline(bytes) => Content::Changed(Data::inline(bytes)),
            Piece::Watched(len) => Content::Watched(*len),
            Piece::Stored(byte, len) => {
                ids.extend(
                    vec![*byte; *len].chunks(BLOB_SIZE).flat_map(|blob| writer.blob(blob).unwrap().0.to_le_bytes()),
                );
                Content::Upload(Data { len: *len as u64, storage: Storage::Blobs(&ids) })
            }
        };
        blocks.push(*address, content);
    }
    blocks
}

fn decode(blocks: Blocks, blobs: &mut BlobReader) -> anyhow::Result<Pieces> {
    let mut piece = |content| {
        anyhow::Ok(match content {
            Content::Pointee(bytes) => Piece::Pointee(bytes.into()),
            Content::KernelArgs(bytes) => Piece::KernelArgs(bytes.into()),
            Content::Symbol(id) => Piece::Symbol(id.0),
            Content::Code(id) => Piece::Code(id.0),
            Content::Settled => Piece::Settled,
            Content::Changed(data) => Piece::Inline(blobs.read(data)?),
            Content::Watched(len) => Piece::Watched(len),
            Content::Upload(data) => {
                let bytes = blobs.read(data)?;
                assert!(bytes == vec![bytes[0]; bytes.len()]);
                Piece::Stored(bytes[0], bytes.len())
            }
            other => panic!("{other:?} was never written"),
        })
    };
    blocks.iter().map(|block| Ok((block.address, piece(block.content)?))).collect()
}

/// The file's bytes, and the calls that it should hold.
fn write(events: &[Event]) -> (Vec<u8>, Vec<OwnedCall>) {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, &header()).unwrap();
    writer.fact(Fact::Process { pid: 7, parent_pid: 1, command: Vec::new() });
    writer.fact(Fact::Caller { path: "a.out".into() });
    writer.fact(Fact::Function(AddedFunction { name: "hipNovel".into(), library: Library::Hip, declaration: None }));
    (0..THREADS)
        .for_each(|tid| writer.fact(Fact::Thread(Thread { process: ProcessId(0), tid: tid as u32, name: "t".into() })));
    let (mut calls, mut open, mut time_ns) = (Vec::<OwnedCall>::new(), [const { Vec::<Seq>::new() }; THREADS], 0);
    for event in events {
        match event {
            Event::Enter { thread: index, function, wait, args, inputs } => {
                time_ns += wait;
                let (args, blocks) = (&args[..SHAPES[*function].0], encode(inputs, &mut writer));
                let (function, thread, depth) =
                    (FunctionId(*function as u32), ThreadId(*index as u32), open[*index].len() as u16);
                let entry = Entry {
                    function,
                    thread,
                    depth,
                    caller: CallerId(0),
                    start_ns: time_ns,
                    args,
                    inputs: blocks.blocks(),
                };
                let seq = writer.enter(&entry).unwrap();
                open[*index].push(seq);
                let ids = (Seq(calls.len() as u64), function, thread, depth);
                calls.push(OwnedCall {
                    ids,
                    start_ns: time_ns,
                    args: args.into(),
                    inputs: inputs.clone(),
                    exit: None,
                    spans: Vec::new(),
                });
            }
            Event::Leave { thread, wait, result, outputs } => {
                let Some(seq) = open[*thread].pop() else { continue };
                time_ns += wait;
                let call = &mut calls[seq.index()];
                let (result, blocks) = (&result[..SHAPES[call.ids.1.index()].1], encode(outputs, &mut writer));
                writer.leave(seq, &Exit { end_ns: time_ns, result, outputs: blocks.blocks() });
                call.exit = Some((time_ns, result.into(), outputs.clone()));
            }
            Event::Span(..) if calls.is_empty() => {}
            Event::Span(call, span) => {
                let call = call.get_mut(&mut calls);
                let span = DeviceSpan { seq: call.ids.0, ..*span };
                writer.span(span).unwrap();
                call.spans.push(span);
                call.spans.sort_by_key(|span| span.start_ns);
            }
            Event::Flush => writer.flush().unwrap(),
        }
    }
    writer.fact(Fact::End(End { time_ns, outcome: Outcome::Exited(0) }));
    writer.flush().unwrap();
    (file, calls)
}

fn read(path: &Path) -> anyhow::Result<(Trace, Vec<OwnedCall>)> {
    let trace = Trace::open(path)?;
    let (mut calls, mut blobs) = (Vec::new(), trace.blobs());
    trace.for_each_call(|call| {
        let outputs = decode(call.outputs(), &mut blobs)?;
        calls.push(OwnedCall {
            ids: (call.seq, call.function, call.thread, call.depth),
            start_ns: call.start_ns,
            args: call.args.into(),
            inputs: decode(call.inputs, &mut blobs)?,
            exit: call.exit.map(|exit| (exit.end_ns, exit.result.into(), outputs)),
            spans: trace.spans_of(call.seq..Seq(call.seq.0 + 1))?,
        });
        Ok(())
    })?;
    Ok((trace, calls))
}

fn read_bytes(file: &[u8]) -> anyhow::Result<(Trace, Vec<OwnedCall>)> {
    let temporary = tempfile::NamedTempFile::new()?;
    std::fs::write(&temporary, file)?;
    read(temporary.path())
}

/// A call may lack its end and its spans, if those lay in the lost part.
fn assert_prefix(found: &[OwnedCall], written: &[OwnedCall]) {
    assert!(found.len() <= written.len());
    for (found, written) in found.iter().zip(written) {
        let spans = written.spans.iter().copied().filter(|span| found.spans.contains(span)).collect();
        assert_eq!(found, &OwnedCall { exit: found.exit.clone().and(written.exit.clone()), spans, ..written.clone() });
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Default::default() })]

    #[test]
    fn calls_and_spans_come_back_as_written(events in events()) {
        let (file, written) = write(&events);
        let (trace, found) = read_bytes(&file).unwrap();
        prop_assert_eq!(found, written);
        prop_assert_eq!(trace.shortfall(), None);
        prop_assert_eq!(&trace.header, &header());
        prop_assert_eq!(&trace.model[FunctionId(3)].name, "hipNovel");
    }

    #[test]
    fn a_cut_trace_gives_its_first_calls_and_says_so(events in events(), cut: prop::sample::Index) {
        let (file, written) = write(&events);
        match read_bytes(&file[..cut.index(file.len())]) {
            Ok((trace, found)) => {
                assert_prefix(&found, &written);
                prop_assert!(trace.shortfall().unwrap().contains("cut off"));
            }
            Err(error) => {
                let message = format!("{error:#}");
                prop_assert!(message.contains("end of its header") || message.contains("empty"), "{}", message);
            }
        }
    }

    #[test]
    fn a_flipped_bit_never_gives_a_wrong_call(events in events(), byte: prop::sample::Index, bit in 0..8u8) {
        let (mut file, written) = write(&events);
        *byte.get_mut(&mut file) ^= 1u8 << bit;
        match read_bytes(&file) {
            Ok((trace, found)) if trace.shortfall().is_some() => assert_prefix(&found, &written),
            Ok((_, found)) => prop_assert_eq!(found, written),
            Err(error) => prop_assert!(!error.to_string().is_empty()),
        }
    }
}

#[test]
fn equal_contents_are_stored_once() {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, &header()).unwrap();
    let ids = [b"one", b"two", b"one"].map(|bytes| writer.blob(bytes).unwrap().0);
    assert_eq!(ids, [0, 1, 0]);
}

#[test]
fn a_newer_format_is_refused_by_its_version() {
    let (mut file, _) = write(&[]);
    file[16] = 9;
    assert!(format!("{:#}", read_bytes(&file).unwrap_err()).contains("format version 9"));
}
