//! A stranger's code object and machine code end in an error or a limit, never in a panic or outside their memory.

use hiptape_emulator::checks::{Checker, Occasion, Region};
use hiptape_emulator::{Backing, Code, Launch, Machine, Object, Packet, Progress, Space, Target, garbage};
use std::collections::HashMap;
use std::sync::Arc;

const CODE: u64 = 1 << 32;
const DATA: u64 = 2 << 32;
const DATA_SIZE: u64 = 1 << 16;
const END_PROGRAM: [u32; 2] = [0xbf81_0000, 0xbfb0_0000];

struct Random(u64);

impl Random {
    fn next(&mut self) -> u32 {
        self.0 += 1;
        (garbage(self.0).nth(2).unwrap() >> 16) as u32
    }

    fn below(&mut self, limit: usize) -> usize {
        self.next() as usize % limit
    }
}

/// `HIPTAPE_TEST_FUZZ=100` runs so many times as long.
fn rounds(usual: u64) -> u64 {
    usual * std::env::var("HIPTAPE_TEST_FUZZ").map_or(1, |times| times.parse().unwrap())
}

/// Random words that decode. Many have small fields, since registers with high numbers are mostly refused.
fn instruction(random: &mut Random, target: Target) -> Vec<u32> {
    loop {
        let mut word = || random.next() & [u32::MAX, 0xffff_0f0f, 0xfffc_0303, 0x0f0f_0f0f][random.below(4)];
        let words = [word(), word(), word()];
        let decodes = |&count: &usize| {
            let text = Code::new(target, HashMap::new(), 0..12, 0, words[..count].into()).describe(0);
            !text.contains(&format!("[{:08x}", words[0]))
        };
        if let Some(count) = (1..=3).find(decodes) {
            return words[..count].into();
        }
    }
}

/// Whether it ran to its end.
fn run(random: &mut Random, target: Target, machine: &mut Machine) -> bool {
    let count = 1 + random.below(6);
    let mut words: Vec<_> = (0..count).flat_map(|_| instruction(random, target)).collect();
    words.push(END_PROGRAM[usize::from(!target.is_cdna())]);
    let (mut space, data) = (Space::default(), Backing::new(3 * DATA_SIZE).unwrap());
    space.map(CODE..CODE + 4096, Backing::new(4096).unwrap(), CODE);
    space.map(DATA..DATA + DATA_SIZE, data.clone(), DATA - DATA_SIZE);
    space.fill(DATA..DATA + DATA_SIZE, DATA + 256, false).unwrap();
    let mut descriptor = [0; 16];
    descriptor[4] = 256;
    // It has any number of registers, and the first hold a pointer to the data.
    descriptor[11..15].copy_from_slice(&[
        random.next(),
        random.next() | 7,
        2 << 1 | 1 << 7,
        1 << 3 | random.next() & 1 << 10,
    ]);
    space.write(CODE, descriptor.map(u32::to_le_bytes).as_flattened()).unwrap();
    space.add_code(Arc::new(Code::new(target, HashMap::new(), CODE..CODE + 4096, CODE + 256, words)));
    let size = [1, 33, 130][random.below(3)];
    let packet = Packet {
        group_size: [size, 1, 1],
        grid_size: [2 * u32::from(size), 1, 1],
        scratch_bytes: [0, 64][random.below(2)],
        lds_bytes: [0, 1024][random.below(2)],
        kernel: CODE,
        arguments: DATA,
        ..Packet::default()
    };
    let (mut checker, range) = (Checker::default(), DATA..DATA + DATA_SIZE / 2);
    checker.add_region(Region {
        range,
        name: "data".into(),
        is_tensor: false,
        made_at: Some(0),
        freed_at: None,
        earlier: None,
    });
    checker.set_written(DATA + 128..DATA + 512, false);
    machine.checker = (random.below(2) == 0).then_some(checker);
    let launch = Launch { packet, compute_units: 1, ..Launch::default() };
    let Ok(mut running) = machine.start(&launch, Some(Occasion::default()), &space) else { return false };
    let has_ended = matches!(machine.advance(&mut running, &space), Ok(Progress::Done));
    machine.finish(running);
    // SAFETY: the backing has these bytes, and no kernel runs.
    let margins =
        [DATA_SIZE - 4096, 2 * DATA_SIZE].map(|at| unsafe { *data.host().add(at as usize).cast::<[u8; 4096]>() });
    assert!(margins == [[0; 4096]; 2], "it wrote outside its memory");
    has_ended
}

#[test]
fn random_machine_code_stays_in_its_memory() {
    for target in Target::ALL {
        let ended = (0..rounds(3000)).filter(|&seed| {
            let run = || run(&mut Random(seed << 20), target, &mut Machine::new(1, seed));
            std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("seed {seed} on {target:?}"))
        });
        assert!(ended.count() > 300, "too few of the programs for {target:?} ran to their end");
    }
}

/// A shared object with one segment, one symbol and one relocation.
fn object() -> Vec<u8> {
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let section = |kind: u64, [offset, size, link, entry]: [u64; 4]| {
        words(&[kind << 32, 2, offset, offset, size, link, 8, entry])
    };
    [
        words(&[
            0x4001_0102_464c_457f,
            3,
            1 << 32 | 224 << 16 | 3,
            0,
            64,
            208,
            56 << 48 | 64 << 32 | 0x4c,
            2 << 48 | 4 << 32 | 64 << 16 | 1,
        ]),
        words(&[5 << 32 | 1, 0, 0, 0, 208, 4096, 4096]),
        words(&[0, 0, 0, 1 << 48 | 0x11 << 32 | 1, 128, 64]),
        b"\0k.kd\0\0\0\0\0\0\0\0\0\0\0".into(),
        words(&[1024, 1 << 32 | 3, 8]),
        vec![0; 64],
        section(11, [120, 48, 2, 24]),
        section(3, [168, 16, 0, 0]),
        section(4, [184, 24, 1, 24]),
    ]
    .concat()
}

/// How many pieces it wrote.
fn load(bytes: &[u8]) -> Option<usize> {
    let (object, mut pieces) = (Object::parse(bytes).ok()?, 0);
    let write = |address: u64, bytes: &[u8]| {
        assert!(address >= CODE && address + bytes.len() as u64 <= CODE + object.size);
        pieces += 1;
    };
    object.load(CODE, &HashMap::new(), write).ok()?.describe(CODE);
    Some(pieces)
}

#[test]
fn a_damaged_code_object_is_refused_or_stays_in_its_room() {
    assert_eq!(load(&object()), Some(2));
    let loaded = (0..rounds(50_000)).filter_map(|seed| {
        let (mut random, mut bytes) = (Random(seed << 20), object());
        for _ in 0..=random.below(4) {
            let (at, len) = (random.below(bytes.len() - 8), 1 << random.below(4));
            bytes[at..at + len].fill([0, 0xff, random.next() as u8][random.below(3)]);
        }
        load(&bytes)
    });
    assert!((1000..rounds(49_000) as usize).contains(&loaded.count()));
}
