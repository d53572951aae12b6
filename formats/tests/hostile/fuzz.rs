//! Mutates the parts of a real trace. Whatever a parser accepts must be safe to walk: a panic fails the test.
//! `FUZZ_SEED` and `FUZZ_ROUNDS` make a longer run.

use crate::*;
use hiptape_formats::api::{Declarations, Memory, Model, Value};
use hiptape_formats::code::{Contents, image_size};
use hiptape_formats::ids::{BlobId, Seq, ThreadId};
use hiptape_formats::trace::{Blocks, Content, Header};
use hiptape_state::State;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use std::hint::black_box;
use std::sync::LazyLock;

static SAMPLE: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/sample.hiptape")).unwrap());

struct Fuzzer(TestRng);

impl Fuzzer {
    fn below(&mut self, end: usize) -> usize {
        self.0.next_u64() as usize % end.max(1)
    }

    fn pick<'a, T>(&mut self, items: &'a mut [T]) -> &'a mut T {
        &mut items[self.below(items.len())]
    }

    fn number(&mut self) -> u64 {
        let edge = 1u64.checked_shl(*self.pick(&mut [0, 3, 7, 8, 16, 31, 32, 63, 64])).unwrap_or(0);
        edge.wrapping_add(self.below(5) as u64).wrapping_sub(2)
    }

    /// Mostly keeps the length, which leaves the outer structure whole.
    fn mutate(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..=self.below(3) {
            let (at, from) = (self.below(bytes.len()), self.below(bytes.len()));
            let len = (*self.pick(&mut [1, 1, 2, 4, 8])).min(bytes.len() - at.max(from));
            match self.below(16) {
                0 => _ = bytes.drain(at..at + len),
                1 => _ = bytes.splice(at..at, self.number().to_le_bytes()),
                2..5 => bytes.copy_within(from..from + len, at),
                5..10 => bytes[at..at + len].copy_from_slice(&self.number().to_le_bytes()[..len]),
                _ => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << self.below(8)),
            }
        }
    }
}

/// `case` returns whether its input was accepted. Both must happen, or the mutations say nothing.
fn fuzz(cases: u64, mut case: impl FnMut(&mut Fuzzer) -> bool) {
    let setting = |name| std::env::var(name).map_or(1, |value| value.parse::<u64>().unwrap());
    let (seed, cases) = (setting("FUZZ_SEED"), cases * setting("FUZZ_ROUNDS"));
    let mut fuzzer = Fuzzer(TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)));
    let accepted = (0..cases).filter(|_| case(&mut fuzzer)).count() as u64;
    println!("{accepted} of {cases} were accepted");
    assert!(0 < accepted && accepted < cases);
}

/// Has these bytes at every address.
struct Anywhere<'a>(&'a [u8]);

impl Memory for Anywhere<'_> {
    fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
        self.0.get(address as usize % 64..)?.get(..len)
    }
}

/// Has them from address 0.
struct Image<'a>(&'a [u8]);

impl Memory for Image<'_> {
    fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
        self.0.get(address as usize..)?.get(..len)
    }
}

fn walk(value: Value, memory: &dyn Memory) {
    black_box((value.word(), value.signed()));
    let block = value.pointee_size(memory).and_then(|size| memory.read(value.word(), size)).unwrap_or_default();
    let inner = value.members().map(|(_, member)| member).chain(value.elements().take(2));
    inner.chain(value.pointees(block).take(2)).for_each(|inner| walk(inner, memory));
}

fn read_all(trace: &Trace) -> anyhow::Result<()> {
    let (model, mut blobs, mut state) = (&trace.model, trace.blobs(), State::default());
    black_box((trace.duration_ns(), trace.blob_sizes(), trace.spans_of(Seq(0)..Seq(u64::MAX))?));
    trace.for_each_call(|call| {
        let (function, memory) = (&model[call.function], call.memory());
        black_box((trace.facts.process_of(call.thread), &trace.facts.callers[call.caller.index()], call.duration_ns()));
        model.arguments(function, call.args).for_each(|(_, value)| walk(value, &memory));
        let steps = state.steps(call.thread, model, function, call.args, &memory);
        state.apply(call.thread, call.seq, &steps, &memory, call.status(function).unwrap_or(0));
        let mut contents = call.inputs.iter().chain(call.outputs().iter()).filter_map(|block| block.content.data());
        contents.try_for_each(|data| blobs.for_each_piece(data, |_, _| {}))
    })?;
    trace.facts.codes.values().try_for_each(|code| blobs.code(code).map(drop))?;
    trace.shortfall().map_or(Ok(()), |shortfall| anyhow::bail!(shortfall))
}

/// The sample's frames, without the libraries after the last that it used, which makes it several times as quick to open.
fn sample_frames() -> Vec<Frame> {
    let mut frames = frames_of(&SAMPLE);
    let mut header: Header = rmp_serde::from_slice(&frames[0].raw).unwrap();
    let (trace, mut last) = (open(&SAMPLE[20..]).unwrap(), 0);
    let visited = trace.for_each_call(|call| {
        last = last.max(call.function.index());
        Ok(())
    });
    visited.unwrap();
    let mut before = 0;
    header.schema.to_mut().retain(|library| {
        let after = before + library.functions.len();
        std::mem::replace(&mut before, after) <= last
    });
    frames[0].raw = message_pack(&header);
    frames
}

#[test]
fn frames_and_their_labels() {
    let frames = sample_frames();
    let encoded: Vec<_> = frames.iter().map(Frame::encode).collect();
    read_all(&open(&encoded.concat()).unwrap()).unwrap();
    fuzz(30, |fuzzer| {
        let index = fuzzer.below(frames.len());
        let (mut frame, mut file) = (frames[index].clone(), encoded.clone());
        match fuzzer.below(12) {
            0 => frame.kind = fuzzer.below(8) as u32,
            1 => frame.count = fuzzer.number() as u32,
            2 => *fuzzer.pick(&mut frame.numbers) = fuzzer.number(),
            3 => file.push(frame.encode()),
            _ => fuzzer.mutate(&mut frame.raw),
        }
        file[index] = frame.encode();
        open(&file.concat()).and_then(|trace| read_all(&trace)).is_ok()
    });
}

/// Each is read on its own, so one file takes many.
#[test]
fn chunks_spans_and_packs() {
    const COPIES: usize = 100;
    let frames = sample_frames();
    let first_of = |kind| frames.iter().find(|frame| frame.kind == kind).unwrap();
    let mut pending: Option<(Trace, usize)> = None;
    fuzz(2 * COPIES as u64, |fuzzer| {
        let (trace, index) = pending.take().unwrap_or_else(|| {
            let facts = frames.iter().filter(|frame| frame.kind <= FACTS);
            let mut file: Vec<_> = facts.flat_map(Frame::encode).collect();
            let pack = Frame { count: 3, ..Frame::of(BLOBS, message_pack(&[serde_bytes::Bytes::new(b"blob"); 3])) };
            for (copy, original) in
                (0..COPIES as u64).flat_map(|copy| [first_of(CALLS), first_of(SPANS), &pack].map(|it| (copy, it)))
            {
                let first = if original.kind == SPANS { 0 } else { copy * u64::from(original.count) };
                let mut frame = Frame { numbers: [first, 0, u64::MAX], ..original.clone() };
                fuzzer.mutate(&mut frame.raw);
                file.extend(frame.encode());
            }
            (open(&file).unwrap(), 0)
        });
        _ = black_box((trace.read_spans(index), trace.blobs().blob(BlobId(3 * index as u64 + 2)).is_ok()));
        let chunk = trace.read_chunk(index);
        let mut state = State::default();
        for call in chunk.iter().flat_map(|chunk| chunk.calls()) {
            let (model, function, memory) = (&trace.model, &trace.model[call.function], call.memory());
            model.arguments(function, call.args).for_each(|(_, value)| walk(value, &memory));
            let steps = state.steps(call.thread, model, function, call.args, &memory);
            state.apply(call.thread, call.seq, &steps, &memory, call.status(function).unwrap_or(0));
        }
        pending = (index + 1 < COPIES).then_some((trace, index + 1));
        chunk.is_ok()
    });
}

#[test]
fn blocks() {
    let mut seeds = Vec::new();
    let visited = open(&SAMPLE[20..]).unwrap().for_each_call(|call| {
        seeds.extend([call.inputs.0, call.outputs().0].into_iter().filter(|bytes| !bytes.is_empty()).map(Vec::from));
        Ok(())
    });
    visited.unwrap();
    fuzz(20_000, |fuzzer| {
        let mut bytes = fuzzer.pick(&mut seeds).clone();
        fuzzer.mutate(&mut bytes);
        for block in Blocks(&bytes).iter() {
            let mut again = Vec::new();
            block.encode(&mut again);
            // A copy lacks what this release does not know.
            let known = Some(block).filter(|block| block.content != Content::Unknown);
            assert_eq!(Vec::from_iter(Blocks(&again).iter()), Vec::from_iter(known));
            black_box((block.range(), Blocks(&bytes).read(fuzzer.number(), fuzzer.number() as usize)));
        }
        Blocks(&bytes).iter().next().is_some()
    });
}

/// Our notes meet declarations that they were not written for, and then arguments that make no sense.
#[test]
fn schemas() {
    const ODD_TYPES: [&str; 8] = ["void", "u8", "i64", "f32", "[0]u8", "[3]*void", "**void", "fn"];
    let builtin = Declarations::builtin();
    fuzz(12, |fuzzer| {
        let mut schema = builtin.to_vec();
        for library in &mut schema {
            let fields = library.structs.iter_mut().flat_map(|it| &mut it.fields);
            let mut types: Vec<_> =
                library.functions.iter_mut().flat_map(|it| &mut it.params).map(|it| &mut it.1).collect();
            let mut fields: Vec<_> = fields.collect();
            // A parameter can have any type, so many can change at once. A struct is easily broken.
            for _ in 0..types.len() / 16 {
                let other = if fuzzer.below(2) == 0 {
                    fuzzer.pick(&mut types).clone()
                } else {
                    ODD_TYPES[fuzzer.below(8)].into()
                };
                **fuzzer.pick(&mut types) = other;
            }
            for _ in 0..fields.len() / 150 {
                let field = fuzzer.pick(&mut fields);
                match fuzzer.below(8) {
                    0 => field.offset = fuzzer.number() as u32,
                    1 => field.bits = Some((fuzzer.below(40) as u8, fuzzer.below(40) as u8)),
                    2 => field.name.clear(),
                    _ => field.ty = ODD_TYPES[fuzzer.below(8)].into(),
                }
            }
        }
        let Ok(model) = Model::new(&schema) else { return false };
        let mut state = State::default();
        let words = (0..1024).map(|_| if fuzzer.below(3) == 0 { fuzzer.number() } else { fuzzer.below(4) as u64 });
        let noise: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        for function in &model.functions {
            let (args, memory) = (&noise[8 * fuzzer.below(512)..][..function.args_size], Anywhere(&noise));
            model.arguments(function, args).for_each(|(_, value)| walk(value, &memory));
            let steps = state.steps(ThreadId(0), &model, function, args, &memory);
            state.apply(ThreadId(0), Seq(0), &steps, &memory, 0);
        }
        true
    });
}

#[test]
fn bundles_and_code_objects() {
    let trace = open(&SAMPLE[20..]).unwrap();
    let mut bundle = trace.blobs().code(trace.facts.codes.values().next().unwrap()).unwrap();
    if bundle.starts_with(b"CCOB") {
        bundle = zstd::decode_all(&bundle[if bundle[4] == 2 { 24 } else { 32 }..]).unwrap();
    }
    let start = bundle.windows(4).position(|bytes| bytes == b"\x7fELF").unwrap();
    let object = bundle[start..][..image_size(&Image(&bundle), start as u64).unwrap() as usize].to_vec();
    let compressed = |method: u8, stored: Vec<u8>| {
        let sizes = [32 + stored.len() as u64, bundle.len() as u64, 0].map(u64::to_le_bytes).concat();
        [b"CCOB\x03\0".as_slice(), &[method, 0], &sizes, &stored].concat()
    };
    let zlib = compressed(0, miniz_oxide::deflate::compress_to_vec_zlib(&bundle, 1));
    let mut seeds =
        [compressed(1, zstd::bulk::compress(&bundle, 1).unwrap()), zlib, bundle.clone(), object.clone(), object];
    assert!(seeds.iter().all(|seed| !Contents::parse(seed).unwrap().kernels.is_empty()));
    fuzz(1000, |fuzzer| {
        let mut image = fuzzer.pick(&mut seeds).clone();
        // Headers lie at the start, the section table at the end, and between them is mostly code.
        let len = (*fuzzer.pick(&mut [64, 512, 1024, 8192])).min(image.len());
        let part = if fuzzer.below(3) > 0 { 0..len } else { image.len() - len..image.len() };
        let mut bytes = image[part.clone()].to_vec();
        fuzzer.mutate(&mut bytes);
        image.splice(part, bytes);
        black_box((image_size(&Image(&image), 0), image_size(&Anywhere(&image), 0)));
        Contents::parse(&image).is_ok()
    });
}
