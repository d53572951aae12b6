//! A small file that asks for much is refused, with the limit that it broke, in little memory.

use crate::*;
use hiptape_formats::code::{Contents, KernelArg};
use hiptape_formats::ids::{CodeId, ProcessId, SymbolId};
use hiptape_formats::trace::{Fact, Header, Symbol, SymbolKind, Thread, Writer};
use serde_bytes::ByteBuf;
use serde_json::{Value, json};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;

thread_local! {
    /// The bytes that this thread holds, and the most that it has.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    HELD.with(|held| held.update(|(now, most)| (now + change, most.max(now + change))));
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[track_caller]
fn assert_refused(cause: &str, most_mib: isize, read: impl FnOnce() -> anyhow::Result<()>) {
    HELD.set((0, 0));
    let refusal = format!("{:#}", read().expect_err(cause));
    assert!(refusal.contains(cause), "{refusal}");
    assert!(HELD.get().1 >> 20 < most_mib, "{} MiB for: {refusal}", HELD.get().1 >> 20);
}

fn header(structs: Value, functions: Value) -> Vec<u8> {
    let library = json!({"name": "hip", "version": "", "handles": [], "constants": {}, "enums": [], "structs": structs,
        "functions": functions});
    let header = Header { schema: vec![serde_json::from_value(library).unwrap()].into(), ..Header::default() };
    Frame::of(HEADER, message_pack(&header)).encode()
}

/// Reads all of a trace that has one function, one thread, and then these frames.
fn read(frames: &[u8]) -> anyhow::Result<()> {
    let facts = [
        Fact::Process { pid: 1, parent_pid: 0, command: Vec::new() },
        Fact::Thread(Thread { process: ProcessId(0), tid: 1, name: String::new() }),
        Fact::Caller { path: String::new() },
    ];
    let header = header(json!([]), json!([{"name": "f", "returns": "void", "params": []}]));
    let trace = open(&[&header, &Frame::of(FACTS, message_pack(&facts)).encode(), frames].concat())?;
    trace.for_each_call(|_| Ok(()))?;
    anyhow::bail!(trace.shortfall().unwrap())
}

/// Calls that all have this entry.
fn chunk(count: usize, entry: &[u8]) -> Frame {
    let mut lengths = Vec::new();
    hiptape_formats::bytes::put_varint(&mut lengths, entry.len() as u64);
    let zeros = ["functions", "threads", "callers", "depths", "gaps", "durations"].map(|name| (name, vec![0; count]));
    let rest = [("repeats", [vec![2], vec![3; count - 1]].concat()), ("lengths", lengths), ("payloads", entry.into())];
    let columns: BTreeMap<_, _> =
        zeros.into_iter().chain(rest).map(|(name, bytes)| (name, ByteBuf::from(bytes))).collect();
    Frame { count: count as u32, ..Frame::of(CALLS, message_pack(&columns)) }
}

fn list(count: usize, item: &[u8]) -> Vec<u8> {
    [&[0xdd][..], &(count as u32).to_be_bytes(), &item.repeat(count)].concat()
}

/// zstd frames that follow each other decompress as one.
fn zeros(mib: usize) -> Vec<u8> {
    zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap().repeat(mib)
}

#[test]
fn a_decompression_bomb_is_never_decompressed() {
    let (bomb, frame) = (zeros(3 << 10), |kind| Frame { kind, count: 1, ..Frame::default() });
    for (kind, limit) in [(FACTS, "32 MiB"), (CALLS, "256 MiB"), (LATE_EXITS, "256 MiB")] {
        assert_refused(&format!("may hold {limit}"), 4, || read(&frame(kind).labelled(&bomb, 3 << 30)));
        // Its label lies.
        assert_refused("damaged", 4, || read(&frame(kind).labelled(&bomb, 1 << 20)));
    }
    assert_refused("may hold 16 MiB", 4, || open(&frame(HEADER).labelled(&bomb, 3 << 30)).map(drop));
    let file = [header(json!([]), json!([])), frame(BLOBS).labelled(&bomb, 3 << 30)].concat();
    assert_refused("may hold 8 MiB", 4, || open(&file)?.blobs().blob(Default::default()).map(drop));
}

#[test]
fn tiny_values_cannot_grow_into_gigabytes() {
    let command = [b"\x91\x81\xa7process\x93\x01\x01".as_slice(), &list(30 << 20, b"\xa0")].concat();
    let frame = Frame::of(FACTS, command).encode();
    assert_refused("may hold 2097152 values", 40, || read(&frame));
    let nested = Frame::of(FACTS, [b"\x91\x81\xa3gap\x82\xa6reason\xa0\xa1x".as_slice(), &[0x91; 500], &[0]].concat());
    assert_refused("damaged", 4, || read(&nested.encode()));
}

#[test]
fn a_flood_of_facts_is_refused() {
    let gaps = Frame::of(FACTS, message_pack(&[Fact::Gap { reason: "x".repeat(8 << 20) }])).encode().repeat(1000);
    assert_refused("too many facts", 340, || read(&gaps));
    let (name, library) = ("f".into(), hiptape_formats::api::Library::Hip);
    let function =
        message_pack(&Fact::Function(hiptape_formats::trace::AddedFunction { name, library, declaration: None }));
    assert_refused("too many functions", 128, || read(&Frame::of(FACTS, list(70_000, &function)).encode()));
}

#[test]
fn labels_cannot_promise_much_for_nothing() {
    let empty = Frame { kind: CALLS, count: 1 << 16, ..Frame::default() };
    assert_refused("its first 0 calls", 4, || read(&empty.labelled(&[], 1 << 20)));
    assert_refused("its first 0 calls", 4, || read(&empty.encode()));
    let spans = Frame { kind: SPANS, ..empty.clone() }.encode().repeat(1000);
    assert_refused("too many spans", 4, || read(&[chunk(1, &[0]).encode(), spans].concat()));
    let unknown = Frame { kind: 99, ..empty }.encode().repeat(20_000);
    assert_refused("cut off", 8, || read(&unknown));
}

#[test]
fn repeats_cannot_multiply_a_calls_size() {
    // No arguments, and then empty pointees.
    let entry = vec![0; 1 + 10 * 100_000];
    assert_refused("its first 100 calls are intact", 8, || read(&chunk(100, &entry).encode()));
    assert_refused("may hold 512 MiB", 16, || read(&chunk(1 << 16, &entry).encode()));
}

#[test]
fn a_kernel_cannot_have_gigabytes_of_arguments() {
    let args = Some(vec![KernelArg { name: None, offset: u32::MAX, size: 8, kind: String::new() }]);
    let symbol = Symbol { code: CodeId(0), name: String::new(), kind: SymbolKind::Kernel { args } };
    let facts = Frame::of(FACTS, message_pack(&[Fact::Symbol { id: SymbolId(0), symbol }]));
    assert_refused("too large", 4, || read(&facts.encode()));
}

#[test]
fn a_schema_cannot_multiply_out() {
    let union = |name: &str, ty: &str, count| {
        let fields = vec![json!({"name": "x", "offset": 0, "type": ty}); count];
        json!({"name": name, "size": 8, "align": 8, "union": true, "fields": fields})
    };
    let functions =
        |count, ty| json!(vec![json!({"name": "f", "returns": "void", "params": vec![["p", ty]; 100]}); count]);
    for (cause, structs, functions) in [
        ("nested too deeply", json!([union("a", "a", 1)]), json!([])),
        ("members", json!([union("a", "*void", 200), union("b", "a", 200)]), functions(100, "b")),
        ("declares more than", json!([]), functions(1300, "u8")),
    ] {
        let file = header(structs, functions);
        assert_refused(cause, 32, || open(&file).map(drop));
    }
}

#[test]
fn a_bundle_cannot_be_a_bomb_or_overlap_itself() {
    let compressed =
        [b"CCOB\x03\0\x01\0".as_slice(), &[0, 2 << 30, 0].map(u64::to_le_bytes).concat(), &zeros(2 << 10)].concat();
    assert_refused("past the limit", 1, || Contents::parse(&compressed).map(drop));
    for (count, cause) in [(4000, "overlap"), (5000, "more than 4096")] {
        let entries = [0, 50_000, 0].map(u64::to_le_bytes).concat().repeat(count as usize);
        let bundle = [b"__CLANG_OFFLOAD_BUNDLE__".as_slice(), &u64::to_le_bytes(count), &entries].concat();
        assert_refused(cause, 1, || Contents::parse(&bundle).map(drop));
    }
}

#[test]
fn the_writer_keeps_many_facts_within_the_limit_of_a_frame() {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, &Header::default()).unwrap();
    (0..400).for_each(|_| writer.fact(Fact::Caller { path: "x".repeat(100_000) }));
    writer.flush().unwrap();
    assert_eq!(open(&file[20..]).unwrap().facts.callers.len(), 400);
}
