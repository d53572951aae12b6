//! Traces that are cut off, damaged, or sound but absurd.

use crate::driver::Driver;
use hiptape_analysis::export::{self, Format};
use hiptape_analysis::report::{Form, dump, stats};
use hiptape_analysis::source::Source;
use hiptape_formats::api::Model;
use hiptape_formats::ids::{CallerId, FunctionId, SymbolId, ThreadId};
use hiptape_formats::trace::{Content, Entry, Exit, Outcome, SpanKind};
use hiptape_test_support::script::*;
use hiptape_test_support::traces::{self, open};
use std::io::sink;
use std::path::Path;

fn two_chunks(path: &Path) {
    let mut script = Script::new(path, &["two"], 0);
    script.call("hipSetDevice", &[0], 100);
    script.writer.flush().unwrap();
    script.call("hipDeviceReset", &[], 100);
    script.writer.flush().unwrap();
}

#[test]
fn what_is_intact_is_shown_and_the_rest_is_named() {
    let cut: fn(&mut Vec<u8>) = |bytes| bytes.truncate(bytes.len() - 5);
    let flip: fn(&mut Vec<u8>) = |bytes| *bytes.last_mut().unwrap() ^= 1;
    for (harm, cause) in [(cut, "cut off"), (flip, "damaged at byte")] {
        let (_folder, source) = open(|path| {
            two_chunks(path);
            let mut bytes = std::fs::read(path).unwrap();
            harm(&mut bytes);
            std::fs::write(path, bytes).unwrap();
            std::fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        });
        let mut out = Vec::new();
        let shortfall = dump::write(&mut out, &source, &Default::default(), Form::Text).unwrap().unwrap();
        assert!(shortfall.contains(cause) && shortfall.contains("first 1 calls"), "{shortfall}");
        assert_eq!(String::from_utf8(out).unwrap().lines().count(), 1);
        Driver::of(vec![source], Default::default())
            .shows(cause)
            .keys("4G")
            .shows("hipSetDevice")
            .lacks("hipDeviceReset");
    }
}

#[test]
fn a_trace_with_no_calls_says_so() {
    let mut viewer = Driver::new(|path| Script::new(path, &["true"], 0).end(Outcome::Exited(0)));
    viewer.keys("2l").shows("holds no calls").keys("3j").shows("holds no graphs").keys("4j").shows("holds no calls");
    viewer.keys("5l").shows("holds no allocations").keys("6\n").shows("There are none");
}

/// Calls of every function, whose arguments, memory and times are drawn from a few values that meet each other.
fn absurd(path: &Path, seed: u64) {
    let mut below = dice(seed);
    let words = [0, 1, 2, 3, 64, 64, OUT, OUT, IN, IN, DEVICE, DEVICE, 1 << 63, u64::MAX - 1, u64::MAX];
    let (model, mut script) = (Model::builtin(), Script::new(path, &["absurd"], u64::MAX));
    script.kernel("_Z1kPffi");
    let acting: Vec<usize> = (0..model.functions.len()).filter(|&index| model.functions[index].acts).collect();
    for index in 0..1500 {
        let function =
            FunctionId(if index < model.functions.len() { index } else { acting[below(acting.len())] } as u32);
        let mut random =
            |len: usize| bytes(&(0..len.div_ceil(8)).map(|_| words[below(words.len())]).collect::<Vec<_>>());
        let (args, result) = (random(model[function].args_size), vec![0; model[function].result.size]);
        for address in [OUT, IN] {
            script.inputs.push(address, Content::Pointee(&random(256)));
            script.inputs.push(address, Content::Symbol(SymbolId(index as u32 % 2)));
            script.inputs.push(address, Content::KernelArgs(&random(index % 24)));
            script.outputs.push(address, Content::Pointee(&random(64)));
        }
        let mut times = [(); 2].map(|()| if below(9) == 0 { words[below(words.len())] } else { index as u64 * 100 });
        times.sort();
        let (thread, depth, inputs) =
            (ThreadId(below(2) as u32), [0, 0, 0, 0, 1, u16::MAX][below(6)], script.inputs.blocks());
        let entry = Entry { function, thread, depth, caller: CallerId(0), start_ns: times[0], args: &args, inputs };
        let seq = script.writer.enter(&entry).unwrap();
        if below(30) > 0 {
            script.writer.leave(seq, &Exit { end_ns: times[1], result: &result, outputs: script.outputs.blocks() });
        }
        for _ in 0..below(3) {
            script.ran(
                seq,
                [None, Some(0), Some(u32::MAX)][below(3)],
                SpanKind::ALL[below(3)],
                times[0],
                times[1] - times[0],
            );
        }
        script.inputs.clear();
        script.outputs.clear();
    }
    script.end(Outcome::Killed(-1));
}

#[test]
fn absurd_calls_are_read_to_the_end() {
    for seed in 0..2 {
        let (_folder, source) = open(|path| absurd(path, seed));
        let again = || Source::open(&source.path).unwrap();
        assert_eq!(dump::write(&mut sink(), &source, &Default::default(), Form::Json).unwrap(), None);
        assert_eq!(
            stats::write(&mut sink(), &source, &Default::default(), Default::default(), Form::Text).unwrap(),
            None
        );
        for format in [Format::Perfetto, Format::Csv] {
            export::write(&mut sink(), again(), Default::default(), format).unwrap();
        }
        hiptape_viewer::diagram::dot::write(&mut sink(), again(), Default::default()).unwrap();
        let mut viewer = Driver::of(vec![again(), open(traces::small).1], Default::default());
        viewer.keys("\nzslljjlwwdimlz0GhhiIoa3j]j]z5llwwdp]6]l]\nzs4Gx");
        viewer.keys("1g\n4G").shows("#1499 ");
    }
}
