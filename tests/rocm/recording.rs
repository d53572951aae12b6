//! What a recording holds, and what it says when it cannot hold everything.

use crate::build::{compile, rocm_library};
use crate::clients::client;
use crate::harness::{Ran, Recording, assert_contains};
use crate::programs::Program;
use hiptape_formats::api::{Library, Model};
use serde_json::json;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

#[test]
#[ignore = "needs ROCm"]
fn a_trace_is_a_private_file_of_zstd_frames() {
    let recording = Program::named("launch").record(&[]);
    assert_eq!(recording.path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    Ran::of(Command::new("zstd").arg("-t").arg(&recording.path)).succeeded();
}

#[test]
#[ignore = "needs ROCm"]
fn each_call_has_the_fields_of_the_contract() {
    let calls = Program::named("launch").record(&[]).calls();
    assert_eq!(calls[0]["name"], "__hipRegisterFatBinary");
    assert!(calls.iter().enumerate().all(|(seq, call)| call["seq"] == seq));
    assert!(calls.is_sorted_by_key(|call| call["start_ns"].as_u64().unwrap()));
    let malloc = calls.iter().find(|call| call["name"] == "hipMalloc").unwrap();
    assert_eq!(
        [&malloc["args"]["size"], &malloc["result"], &malloc["depth"]],
        [&json!(256), &json!("hipSuccess"), &json!(0)]
    );
    assert!(malloc["duration_ns"].as_u64().unwrap() > 0 && malloc["pid"] == malloc["tid"]);
}

#[test]
#[ignore = "needs ROCm"]
fn calls_inside_a_library_call_are_nested_and_name_their_caller() {
    let calls = Program::named("miopen").record(&[]).calls();
    let outer = calls.iter().position(|call| call["name"] == "miopenScaleTensor").unwrap();
    let mut nested = calls[outer + 1..].iter().take_while(|call| call["depth"] != 0);
    let launch = nested.find(|call| call["name"].as_str().unwrap().starts_with("hipExtModuleLaunchKernel")).unwrap();
    assert_eq!(launch["depth"], 1);
    assert_contains(launch["caller"].as_str().unwrap(), "libMIOpen");
}

#[test]
#[ignore = "needs ROCm"]
fn every_entry_point_is_hooked() {
    let check = compile("gcc", "tests/programs/clients/entry_bytes.c", &[]);
    for (library, file) in [(Library::Hip, "libamdhip64.so"), (Library::Miopen, "libMIOpen.so")] {
        let functions = Model::builtin()
            .functions
            .iter()
            .filter(|function| function.library == library && function.is_entry_point());
        let mut command = vec![check.clone(), rocm_library(file)];
        command.extend(functions.map(|function| function.symbol.clone().into()));
        let plain = Ran::of(Command::new(&command[0]).args(&command[1..])).succeeded().stdout;
        let recorded = Recording::of(&command, &[]).ran.succeeded().stdout;
        // The model also has the functions of newer releases.
        assert!(recorded.lines().count() == plain.lines().count() && plain.lines().count() > command.len() * 4 / 5);
        assert_eq!(plain.lines().zip(recorded.lines()).find(|(before, after)| before == after), None);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_function_that_the_model_lacks_is_logged_by_name() {
    // A name with the same length and hash takes hipInit's place in a copy of the real library.
    let (old, new) = (b"\0hipInit\0", b"\0hipInjS\0");
    let mut library = std::fs::read(rocm_library("libamdhip64.so")).unwrap();
    let at = library.windows(old.len()).position(|window| window == old).unwrap();
    library[at..][..new.len()].copy_from_slice(new);
    let folder = tempfile::tempdir().unwrap();
    let newer = folder.path().join("libamdhip64.so.8");
    std::fs::write(&newer, library).unwrap();
    let recording = Recording::of(
        &[client(&["-DBY_DLSYM", "-DFIRST_CALL=\"hipInjS\""])],
        &[("HIP_LIBRARY", newer.to_str().unwrap())],
    );
    assert_eq!(recording.ran.stdout, "there and back\n");
    let first = &recording.calls()[0];
    assert_eq!([&first["name"], &first["result"]], ["hipInjS", "hipSuccess"]);
    recording.replay(&[], &[]).is("incomplete").says("hipInjS");
}

#[test]
#[ignore = "needs ROCm"]
fn where_code_cannot_be_changed_the_program_runs_and_the_user_is_told() {
    let recording =
        Recording::of(&[compile("gcc", "tests/programs/clients/no_new_code.c", &[]), client(&["-lamdhip64"])], &[]);
    assert_eq!(
        (recording.ran.status, recording.ran.stdout.as_str()),
        (0, "there and back\n"),
        "{}",
        recording.ran.stderr
    );
    assert_contains(&recording.ran.stderr, "hooks could not be installed");
    recording.replay(&[], &[]).is("incomplete").says("hooks could not be installed");
}

#[test]
#[ignore = "needs ROCm"]
fn a_light_trace_has_calls_and_kernel_arguments_but_no_contents() {
    let recording = Recording::with_options(&["--light"], &Program::named("launch").build(), &[]);
    assert_contains(&recording.read(&["dump"]), "args=(dev1+128, dev1, -7)");
    assert!(!recording.decompressed().contains("\x7fELF"));
    assert!(
        !Recording::with_options(&["--light"], &[client(&["-lamdhip64"])], &[])
            .decompressed()
            .contains("there and back")
    );
    recording.replay(&[], &[]).is("incomplete").says("--light");
}

/// No hipDNN binary is packaged. This library has its exports, and each returns its own position as a status.
#[test]
#[ignore = "needs ROCm"]
fn every_hipdnn_function_is_hooked_and_exceptions_pass_through() {
    let names: Vec<_> =
        Model::builtin().functions.iter().filter(|f| f.library == Library::Hipdnn).map(|f| &f.name).collect();
    let define = |(index, name)| {
        format!("extern \"C\" int {name}(long first) {{ if (first == 7) throw first; return {index}; }}\n")
    };
    let call = |(index, name)| format!("if (((Any){name})(0, 0, 0, 0, 0, 0) != {index}) return 1;\n");
    let source = format!(
        "{}using Any = int (*)(...);\nextern \"C\" int round_trip() {{\n{}try {{ hipdnnCreate(7); }} catch (long) {{ return hipdnnCreate(0) < 0; }}\nreturn 1; }}",
        names.iter().enumerate().map(define).collect::<String>(),
        names.iter().enumerate().map(call).collect::<String>(),
    );
    let folder = tempfile::tempdir().unwrap();
    let (source_path, library) = (folder.path().join("exports.cpp"), folder.path().join("libhipdnn_backend.so"));
    std::fs::write(&source_path, source).unwrap();
    Ran::of(Command::new("g++").args(["-w", "-shared", "-fPIC", "-o"]).args([&library, &source_path])).succeeded();
    let recording = Recording::of(&[compile("gcc", "tests/programs/clients/plugin_host.c", &[]), library], &[]);
    assert_eq!(recording.ran.status, 0, "{}", recording.ran.stderr);
    let calls = recording.calls();
    assert_eq!((names.len(), calls.len()), (38, 40));
    assert!(names.iter().zip(&calls).all(|(name, call)| call["name"] == **name));
    assert_eq!([&calls[38]["result"], &calls[39]["depth"]], [&json!("exception"), &json!(0)]);
}
