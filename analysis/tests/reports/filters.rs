use hiptape_analysis::filter::Filter;
use hiptape_analysis::report::{Form, stats};
use hiptape_formats::ids::SymbolId;
use hiptape_formats::text::printable;
use hiptape_formats::trace::Outcome;
use hiptape_test_support::printed::{dumped, text};
use hiptape_test_support::script::{Script, dice};
use hiptape_test_support::traces::{self, open};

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
fn a_kernel_is_found_by_each_name_that_is_printed_for_it() {
    let symbols = [
        "_ZN12_GLOBAL__N_14foldIfLi4EEEvPT_St4pairIiiEd",
        "_ZN12_GLOBAL__N_14foldIPfLi4EEEvPT_St4pairIiiEd",
        "_Z4copyIPcEvT_",
        "_Z4copyIcEvT_",
        "_Z8overloadPi",
        "_Z8overloadPiPFiiE",
        "_Z5depthILi3EEvv",
        "_Z4timeIjLin1ELc65EEvv",
        "_ZN2at6native4eachILi4EZNS0_3addEiEUlffE_St5arrayIPcLm3EEEEviT0_T1_",
        "_Z5applyIXadL_ZN1AltERKS0_EEEvv",
        "_Z5applyIXadL_ZN1ArsEiEEEvv",
        "_Z6taggedB5cxx11PKVi",
        "_Z4pickILb1EEvNSt9enable_ifIXltLi1ELi2EEiE4typeE",
        "_ZL5localPi.intern.5",
        "loop_add_fusion.1",
        "tab\there",
    ];
    let (_folder, source) = open(|path| {
        let mut script = Script::new(path, &["app"], 0);
        for symbol in symbols {
            let kernel = script.kernel(symbol);
            script.launch(kernel, 0, 0);
        }
        script.end(Outcome::Exited(0));
    });
    let seqs = |filter: &str| Vec::from_iter(dumped(&source, filter).iter().map(|call| call["seq"].as_u64().unwrap()));
    for own in 0..symbols.len() as u64 {
        let signature = source.signature(SymbolId(own as u32));
        assert!(!signature.full.starts_with("_Z"), "{}", signature.full);
        for name in [&signature.full, &signature.name].map(|name| printable(name)) {
            let expected = if name == "overload" { vec![4, 5] } else { vec![own] };
            for filter in
                ["@", "kernel:@", "\"@\"", "kernel:\"@\"", "seq<99 kernel:@ depth<1 duration>1ns", "nothing,@"]
            {
                let filter = filter.replace('@', &name);
                assert_eq!(seqs(&filter), expected, "{filter}");
            }
            assert_eq!(seqs(&format!("!{name}")).len(), symbols.len() - expected.len(), "!{name}");
        }
    }
    assert_eq!(seqs("copy<*>"), [2, 3]);
    assert_eq!(seqs("*fold<*, 4>"), [0, 1]);
    assert_eq!(seqs("kernel:fold<float seq>0"), [1]);
    assert_eq!(seqs("double"), [0; 0]);
}

#[test]
fn any_text_is_a_filter_or_a_mistake() {
    let pieces: Vec<_> =
        "< > ( ) [ ] \" :: : , ! - * = é \u{2003} 1 ms void operator kernel seq".split(' ').chain([" "]).collect();
    let (mut dice, mut filters) = (dice(1), 0);
    for _ in 0..20_000 {
        let text: String = (0..dice(9)).map(|_| pieces[dice(pieces.len())]).collect();
        match text.parse::<Filter>() {
            Ok(_) => filters += 1,
            Err(mistake) => assert!(mistake.to_string().contains('^'), "{text}"),
        }
    }
    assert!((2_000..18_000).contains(&filters), "{filters}");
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
    let json = text(|out| {
        stats::write(out, &source, &"kernel:gemm duration>50us".parse().unwrap(), Default::default(), Form::Json)
            .unwrap()
    });
    let kernels = &serde_json::from_str::<serde_json::Value>(&json).unwrap()["kernels"];
    let figures = ["count", "total_ns", "max_ns"].map(|key| kernels[0][key].as_u64().unwrap());
    assert_eq!((kernels.as_array().unwrap().len(), figures), (1, [3, 240_000, 120_000]));
}
