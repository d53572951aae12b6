//! Traces that are damaged, or rewritten to turn the replayer against its own process.

use super::{build, record, rewritten, rewritten_with};
use crate::harness::{Ran, Recording, hiptape, replay};
use crate::programs::Program;
use hiptape_formats::api::Model;
use hiptape_formats::bytes::{put_word, word};
use hiptape_formats::rewrite::Draft;
use hiptape_formats::trace::{Blocks, BlocksBuf, Content, Data, Trace};
use std::path::Path;

fn record_pointers(folder: &Path) -> Recording {
    let recording = Recording::of(&[build("pointers", &[]), folder.into()], &[]);
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    recording
}

fn offset(function: &str, param: &str) -> usize {
    let model = Model::builtin();
    model[model.function_named(function).unwrap()].param(param).unwrap().offset
}

/// What HIP says that it was called with.
fn log_of_replay(trace: &Path) -> Ran {
    Ran::of(hiptape().arg("replay").arg(trace).env("AMD_LOG_LEVEL", "3"))
}

/// Moves all that a call holds from one address to another, or changes any other word.
fn replace_word(call: &mut Draft, old: u64, new: u64) {
    let replaced = |bytes: &[u8]| {
        let mut bytes = bytes.to_vec();
        bytes.chunks_exact_mut(8).filter(|bytes| word(bytes) == old).for_each(|bytes| put_word(bytes, 0, new));
        bytes
    };
    call.args = replaced(&call.args);
    call.edit_blocks(|block, out| {
        let address = if block.address == old { new } else { block.address };
        match block.content {
            Content::Pointee(bytes) => out.push(address, Content::Pointee(&replaced(bytes))),
            content => out.push(address, content),
        }
    });
}

#[test]
#[ignore = "needs ROCm"]
fn no_recorded_address_is_called_and_no_recorded_path_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let recording = record_pointers(folder.path());
    let (mut functions, mut changed) = (Vec::new(), 0);
    // A call of this address would crash.
    let hostile = rewritten_with(&recording, |trace, call| {
        let function = &trace.model[call.function];
        functions.extend(["fn", "callback", "destroy"].into_iter().filter_map(|name| function.word(name, &call.args)));
        let before = call.clone();
        functions.iter().for_each(|&old| replace_word(call, old, 0xdead_0000));
        changed += usize::from(*call != before);
    });
    assert!(changed >= 4);
    let ran = log_of_replay(&hostile);
    assert!(ran.stdout.starts_with("match"), "{}", ran.stdout);
    assert!(ran.stderr.contains("hipGraphDebugDotPrint") && !ran.stderr.contains("dead0000"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs ROCm"]
fn no_recorded_library_or_variable_is_loaded() {
    let recording = record("none");
    let (trace, path) = (Trace::open(&recording.path).unwrap(), recording.folder.path().join("hostile.hiptape"));
    let (mut facts, library) = (trace.facts.clone(), "/hostile/libamdhip64.so");
    for process in &mut facts.processes {
        process.libraries.iter_mut().for_each(|(_, path)| *path = library.into());
        process.versions.values_mut().for_each(|version| *version = format!("7/../..{library}"));
        process
            .environment
            .extend(["HSA_TOOLS_LIB", "LD_PRELOAD", "ROCM_PATH"].map(|name| (name.into(), library.into())));
    }
    let file = std::fs::File::create(&path).unwrap();
    let mut copy = hiptape_formats::rewrite::Rewriter::new(&trace, file, &trace.header, &facts).unwrap();
    trace.for_each_call(|call| copy.copy(call).map(drop)).unwrap();
    copy.finish().unwrap();
    let ran = Ran::of(hiptape().arg("replay").arg(&path).env("LD_DEBUG", "files")).succeeded();
    assert!(ran.stderr.contains("file=libamdhip64") && !ran.stderr.contains("hostile"));
}

#[test]
#[ignore = "needs ROCm"]
fn the_linker_is_given_no_path_for_a_name() {
    let recording = Program::named("api_libraries").record(&[]);
    let hostile = rewritten(&recording, "hipLinkAddData", |call| {
        call.edit_blocks(|block, out| match block.content {
            Content::Pointee(b"empty") => out.push(block.address, Content::Pointee(b"../hostile")),
            content => out.push(block.address, content),
        })
    });
    assert!(log_of_replay(&hostile).stderr.contains(".._hostile"));
}

#[test]
#[ignore = "needs ROCm"]
fn no_copy_or_count_reaches_the_replayers_own_memory() {
    let folder = tempfile::tempdir().unwrap();
    let recording = record_pointers(folder.path());
    let refused = |function, why: &str, change: &dyn Fn(&mut Draft)| {
        replay(&rewritten(&recording, function, change), &[], &[]).is("incomplete").says(why);
    };
    // The outputs describe the recorded copy, and the inputs, which HIP gets, one that lands a terabyte further on.
    refused("hipMemcpy3D", "past the end of the memory", &|call| {
        let address = word(&call.args);
        let mut params = call.inputs.blocks().pointee(address).unwrap().to_vec();
        call.exit.as_mut().unwrap().outputs.push(address, Content::Pointee(&params));
        let corner = Model::builtin().structs.iter().find(|found| found.name == "hipMemcpy3DParms").unwrap();
        put_word(&mut params, corner.fields.iter().find(|field| field.name == "dstPos").unwrap().offset, 1 << 40);
        call.inputs.clear();
        call.inputs.push(address, Content::Pointee(&params));
    });
    // Two blocks give two counts: one for the array that is made, and one for HIP.
    refused("hipGraphGetNodes", "holds less than its count says", &|call| {
        let address = word(&call.args[offset("hipGraphGetNodes", "numNodes")..]);
        let (old, mut inputs) = (call.inputs.clone(), BlocksBuf::new());
        inputs.push(address - 8, Content::Pointee(&[1u64.to_le_bytes(); 2].concat()));
        old.blocks().iter().for_each(|block| inputs.push(block.address, block.content));
        call.inputs = inputs;
    });
    refused("hipGetSymbolAddress", "gives 256 bytes here", &|call| {
        call.edit_blocks(|block, out| match block.content {
            Content::FoundSize(_) => out.push(block.address, Content::FoundSize(1 << 30)),
            content => out.push(block.address, content),
        })
    });
    refused("hipHostRegister", "no room for the memory", &|call| {
        put_word(&mut call.args, offset("hipHostRegister", "sizeBytes"), 1 << 60);
        call.inputs.push(word(&call.args) + (1 << 39), Content::Upload(Data::inline(b"hostile")));
    });
    refused("hipMemcpy", "memory that the program did not have", &|call| {
        call.inputs.push(0x5555_5555_4000, Content::Upload(Data::inline(b"hostile")))
    });
}

#[test]
#[ignore = "needs ROCm"]
fn no_allocation_is_mapped_over_the_replayer() {
    let folder = tempfile::tempdir().unwrap();
    let recording = record_pointers(folder.path());
    // Every layout has the replayer's code, heap and stack somewhere in here.
    for function in ["hipHostMalloc", "hipMalloc"] {
        let hostile = rewritten(&recording, function, |call| {
            let outputs: Blocks = call.exit.as_ref().unwrap().outputs.blocks();
            let recorded = word(outputs.pointee(word(&call.args)).unwrap());
            replace_word(call, recorded, 1 << 46);
            put_word(&mut call.args, offset(function, "size"), (1 << 46) - 4096);
        });
        let report = replay(&hostile, &[], &[]).is("incomplete").says("the address is taken");
        assert!(!report.text.contains("signal"), "{}", report.text);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn an_output_that_differs_is_found_among_routine_calls() {
    let recording = record("none");
    let mut pops = 0;
    let changed = rewritten_with(&recording, |trace, call| {
        pops += usize::from(trace.model[call.function].name == "__hipPopCallConfiguration");
        if pops == 2 && trace.model[call.function].name == "__hipPopCallConfiguration" {
            replace_word(call, 1 << 32 | 64, 1 << 32 | 63);
        }
    });
    assert_eq!(replay(&changed, &[], &[]).is("diverged").json["first_difference"]["what"], "blockDim.x");
}

/// Cuts the trace, and flips a bit, at `count` places in each frame.
fn assert_damage_shows(count: usize) {
    let recording = record("none");
    let (bytes, damaged) = (std::fs::read(&recording.path).unwrap(), recording.folder.path().join("damaged"));
    let labels = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"\x5f\x2a\x4d\x18\x30\0\0\0"));
    let bounds: Vec<_> = labels.chain([bytes.len()]).collect();
    assert!(bounds.len() > 5);
    for (frame, step) in bounds.windows(2).flat_map(|frame| (1..=count).map(move |step| (frame, step))) {
        // The frame's last four bytes are its checksum, so a flip there always counts.
        let at = frame[1] - 1 - (frame[1] - frame[0]) * (step - 1) / count;
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (step % 8);
        for contents in [&flipped[..], &bytes[..at]] {
            std::fs::write(&damaged, contents).unwrap();
            let ran = Ran::of(hiptape().arg("replay").arg(&damaged));
            // zstd ignores a few bits, and then gives the same contents.
            let is_harmless = || {
                Ran::of(std::process::Command::new("zstd").arg("-dc").arg(&damaged)).stdout == recording.decompressed()
            };
            let is_noticed = [2, 3].contains(&ran.status) && !format!("{ran:?}").contains("panick");
            assert!(
                is_noticed || step > 1 && contents.len() == bytes.len() && ran.status == 0 && is_harmless(),
                "at {at} of {}: {ran:#?}",
                contents.len()
            );
        }
    }
}

#[test]
#[ignore = "needs ROCm"]
fn damage_to_any_frame_is_noticed() {
    assert_damage_shows(1);
}

#[test]
#[ignore = "needs ROCm"]
fn full_damage_anywhere_is_noticed() {
    assert_damage_shows(8);
}
