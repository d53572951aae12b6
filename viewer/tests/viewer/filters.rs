use crate::reports::{dumped, text};
use crate::traces::{self, open};
use hiptape_viewer::filter::Filter;
use hiptape_viewer::report::{Form, stats};

#[test]
fn each_term_keeps_the_calls_that_it_names() {
    let (_folder, source) = open(traces::training);
    let cases: [(&[&str], &[u64]); 16] = [
        (&["MEMCPYASYNC", "cudaMemcpyAsync", "name:hip*async", "Name = *Async", "\"hipMemcpyAsync\""], &[5]),
        (&["kernel:gemm", "KERNEL:G?MM", "_Z4gemm"], &[9, 18, 22, 25]),
        (&["thread:2", "thread:4107", "thread:Loader", "!thread:1"], &[5, 6]),
        (&["stream:2", "stream:stream2"], &[1, 5, 6, 27]),
        (&["stream:1,2 launchkernel", "stream: 1, 2 name:launchkernel"], &[9, 10, 27]),
        (&["library:MIOpen", "lib:miopen"], &[8]),
        (&["errors", "Failed"], &[28]),
        (
            &[
                "name:sync duration>0.1ms",
                "name:sync duration > 100 µs",
                "name:sync dur:>=101US",
                "name:sync duration:101us..",
            ],
            &[11],
        ),
        (&["gemm duration>100us"], &[9]),
        (&["time:0..10us", "time<10us", "time:5us"], &[0]),
        (&["seq:3..4", "seq>2 seq<5", "seq:3,#4"], &[3, 4]),
        (&["depth:1", "-depth:0"], &[9, 10]),
        (&["uses:dev2", "uses:DEV2"], &[4, 5, 9, 10, 12]),
        (&["pid:4100 caller:train errors"], &[28]),
        (&["pid:1", "caller:torch", "unfinished", "at::native"], &[]),
        (&["gemm duration>100us !errors"], &[9]),
    ];
    for (spellings, expected) in cases {
        for filter in spellings {
            let seqs: Vec<_> = dumped(&source, filter).iter().map(|call| call["seq"].as_u64().unwrap()).collect();
            assert_eq!(seqs, expected, "{filter}");
        }
    }
}

#[test]
fn a_mistake_is_pointed_at() {
    let filters = [
        "kernal:gemm",
        "a duration>5",
        "duration>5ns time:1s..2x",
        "stream:two",
        "library:cuda",
        "name:",
        "time:2s..1s",
        "a or b",
        "thread>1",
        "name:\"a b",
        "duration:1ms",
    ];
    let messages = filters.map(|filter| filter.parse::<Filter>().unwrap_err().to_string());
    insta::assert_snapshot!(messages.join("\n"));
}

#[test]
fn stats_count_only_the_work_that_passes() {
    let (_folder, source) = open(traces::training);
    let json =
        text(|out| stats::write(out, &source, &"kernel:gemm duration>50us".parse().unwrap(), Form::Json).unwrap());
    let kernels = &serde_json::from_str::<serde_json::Value>(&json).unwrap()["kernels"];
    let figures = ["count", "total_ns", "max_ns"].map(|key| kernels[0][key].as_u64().unwrap());
    assert_eq!((kernels.as_array().unwrap().len(), figures), (1, [3, 240_000, 120_000]));
}
