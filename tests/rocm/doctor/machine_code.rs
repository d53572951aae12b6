//! What is read from the machine code of tests/programs/bugs/pointers.hip, for each model of GPU.

use crate::build::compile;
use crate::harness::checkout;
use hiptape_formats::code::{Contents, object_for};
use hiptape_kernels::{CodeObject, Deed, Start, Use};
use hiptape_test_support::script::dice;

const SOURCE: &str = "tests/programs/bugs/pointers.hip";
const TARGETS: [&str; 3] = ["gfx90a", "gfx942", "gfx1100"];

fn objects() -> [Vec<u8>; 3] {
    let targets = TARGETS.map(|target| format!("--offload-arch={target}"));
    let flags: Vec<_> = targets.iter().map(String::as_str).chain(["--genco"]).collect();
    let bundle = std::fs::read(compile("hipcc", SOURCE, &flags)).unwrap();
    TARGETS.map(|target| object_for(&bundle, target).unwrap().unwrap())
}

fn letters(found: Use) -> String {
    let deeds: String = found.deeds().map(|(deed, _)| ['w', 'u', 'r', 'p'][deed as usize]).collect();
    let is_hidden = found.may_write && !found.deeds().any(|(deed, _)| deed.is_write());
    format!("{}{}", if deeds.is_empty() { "-" } else { &deeds }, if is_hidden { "?" } else { "" })
}

#[test]
#[ignore = "needs ROCm"]
fn each_kernel_does_what_its_comment_says() {
    let source = std::fs::read_to_string(checkout().join(SOURCE)).unwrap();
    let kernels = source.lines().zip(source.lines().skip(1));
    let kernels: Vec<_> = kernels
        .filter_map(|(above, line)| Some((line.strip_prefix("KERNEL ")?.split('(').next()?, &above[3..])))
        .collect();
    for (target, bytes) in TARGETS.into_iter().zip(objects()) {
        let object = CodeObject::new(&bytes);
        assert_eq!(kernels.len(), Contents::parse(&bytes).unwrap().kernels.len());
        let found = kernels.iter().map(|&(name, expected)| {
            let offsets: Vec<_> = (0..).step_by(8).take(expected.split(' ').count()).collect();
            let uses = object.uses(name, &offsets, &mut 0);
            (name, Vec::from_iter(offsets.iter().map(|&offset| letters(uses.at(offset)))).join(" "), expected)
        });
        let wrong: Vec<_> = found.filter(|(_, found, expected)| found != expected).collect();
        assert!(wrong.is_empty(), "{target}: {wrong:?}");
        let start = |name| {
            let mut deeds = object.uses(name, &[0, 8, 16], &mut 0).at(0).deeds();
            deeds.find(|(deed, _)| *deed == Deed::Writes).unwrap().1.start(&[1; 32])
        };
        assert_eq!(["add", "scatter"].map(start), [Start::AtPointer, Start::Anywhere], "{target}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn damaged_code_is_read_in_bounded_steps() {
    let (mut roll, mut followed) = (dice(20), 0);
    for sound in objects() {
        let names: Vec<_> = Contents::parse(&sound).unwrap().kernels.into_keys().collect();
        for _ in 0..100 {
            let mut bytes = sound.clone();
            (0..1 << roll(10)).for_each(|_| bytes[roll(sound.len())] = roll(256) as u8);
            let object = CodeObject::new(&bytes);
            for name in &names {
                let mut steps = 0;
                object.uses(name, &[0, 3, 8, 16], &mut steps);
                assert!(steps < 1 << 23);
                followed += usize::from(steps > 0);
            }
        }
    }
    assert!(followed > 1000, "{followed}");
}
