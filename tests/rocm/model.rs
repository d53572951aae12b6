//! Holds the API model against the real libraries and the real compiler.

use crate::build::{compile, rocm_library};
use crate::harness::{Ran, assert_contains, checkout};
use hiptape_formats::api::{Declarations, Library, Model};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

/// Exported, but no part of the API.
fn is_not_api(symbol: &str) -> bool {
    ["amd_dbgapi_", "__gnu_", "miopen_sqlite3"].iter().any(|prefix| symbol.starts_with(prefix))
}

pub fn exported_functions(library: &str) -> BTreeSet<String> {
    let table =
        Ran::of(Command::new("nm").args(["-D", "--defined-only"]).arg(rocm_library(library))).succeeded().stdout;
    table.lines().filter_map(|line| line.split_once(" T ")?.1.split('@').next().map(String::from)).collect()
}

const INCLUDES: &str = "#include <hip/hip_runtime.h>\n#include <hip/hip_gl_interop.h>\n#include <hip/hiprtc.h>\n\
    #include \"undeclared_hip.h\"\n#include \"undeclared_miopen.h\"\n\
    #if __has_include(<rccl/rccl.h>)\n#include \"undeclared_rccl.h\"\n#endif\n";

/// What the compiler makes of `source`, after the libraries' headers.
fn compiled(source: &str, mode: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("source.cpp");
    std::fs::write(&path, [INCLUDES, source].concat()).unwrap();
    let include = rocm_library("libamdhip64.so").with_file_name("../include");
    let flags = [mode, "-w", "-Wno-template-body", "-D__HIP_PLATFORM_AMD__", "-DMIOPEN_BETA_API", "-I"];
    let extract = checkout().join("formats/api/extract");
    Ran::of(Command::new("g++").args(flags).arg(include).arg("-I").arg(extract).arg(path)).succeeded().stdout
}

fn is_hip_as_new_as_the_model() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        let numbers = |text: &str| text.split([' ', '.']).take(2).map(|it| it.parse().unwrap()).collect::<Vec<u32>>();
        let installed = compiled("HIP_VERSION_MAJOR HIP_VERSION_MINOR", "-E");
        numbers(installed.lines().last().unwrap()) >= numbers(&Declarations::builtin()[0].version)
    });
    *ANSWER
}

#[test]
#[ignore = "needs ROCm"]
fn the_model_has_every_export_and_nothing_else() {
    let libraries = [
        (Library::Hip, "libamdhip64.so", "", 500),
        (Library::Miopen, "libMIOpen.so", "miopen", 270),
        (Library::Hiprtc, "libhiprtc.so", "hiprtc", 18),
        (Library::Rccl, "librccl.so", "", 45),
    ];
    for (library, file, prefix, count) in libraries {
        let functions = exported_functions(file);
        let exported: BTreeSet<_> = functions
            .iter()
            .map(String::as_str)
            .filter(|symbol| symbol.starts_with(prefix) && !is_not_api(symbol))
            .filter(|symbol| library != Library::Rccl || library.names_entry_point(symbol))
            .collect();
        let own = Model::builtin()
            .functions
            .iter()
            .filter(|function| function.library == library && function.is_entry_point());
        let modelled: BTreeSet<_> = own.map(|function| function.symbol.as_str()).collect();
        assert_eq!(exported.difference(&modelled).collect::<Vec<_>>(), [&""; 0], "{file}");
        // HIP's model can be newer than the library, and a build of HIP can leave its precompiled header out.
        let is_excused =
            |symbol: &str| library == Library::Hip && (!is_hip_as_new_as_the_model() || symbol == "__hipGetPCH");
        // Later releases of RCCL spell them so.
        let is_excused = |symbol: &str| is_excused(symbol) || symbol.starts_with("ncclAlltoAll");
        let extra: Vec<_> = modelled.difference(&exported).filter(|symbol| !is_excused(symbol)).collect();
        assert_eq!(extra, [&""; 0], "{file}");
        assert!(exported.len() >= count && exported.iter().all(|symbol| library.names_entry_point(symbol)));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn layouts_and_enums_are_the_compilers() {
    let (mut source, headers) = (String::new(), compiled("", "-E"));
    let words: BTreeSet<_> = headers.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    // An older HIP lacks some names, and its lists end sooner.
    let is_there = |name: &str| {
        let ends_a_list = ["Max", "_MAX", "Tbd"].iter().any(|end| name.ends_with(end));
        let is_known = |part: &str| words.contains(part) || ["0", "hipDeviceProp_t"].contains(&part);
        is_hip_as_new_as_the_model() && name != "HIP_MEMSET_NODE_PARAMS"
            || name.split('.').all(is_known) && !ends_a_list
    };
    let has_headers = |library: Library| library != Library::Hipdnn && !library.is_catalogued();
    for declarations in Declarations::builtin().iter().filter(|declarations| has_headers(declarations.name)) {
        for declared in declarations.structs.iter().filter(|declared| is_there(&declared.name)) {
            // A nameless struct is reached through its member. A nameless member's fields are its parent's.
            let (outer, path) = declared.name.split_once('.').unwrap_or((&declared.name, ""));
            let outer = if outer.starts_with("hipStreamMemOp") {
                format!("hipStreamBatchMemOpParams::{outer}")
            } else {
                outer.into()
            };
            let is_nameless = path.ends_with(|c: char| c.is_ascii_digit()) && path.len() == 1;
            let ty = if path.is_empty() || is_nameless { outer } else { format!("decltype((({outer}*)0)->{path})") };
            let mut base = "0".to_string();
            match is_nameless {
                true => base = format!("offsetof({ty}, {})", declared.fields[0].name),
                false => writeln!(
                    source,
                    "static_assert(sizeof({ty}) == {} && alignof({ty}) == {});",
                    declared.size, declared.align
                )
                .unwrap(),
            }
            let model = Model::builtin();
            let Some(hiptape_formats::api::Type::Struct(id)) = model.type_named(&declared.name) else {
                panic!("{}", declared.name)
            };
            for field in model[*id]
                .fields
                .iter()
                .filter(|field| !field.name.is_empty() && field.bits.is_none() && is_there(&field.name))
            {
                let (name, offset, size) = (&field.name, field.offset, field.size);
                writeln!(source, "static_assert(offsetof({ty}, {name}) - {base} == {offset} && sizeof((({ty}*)0)->{name}) == {size});").unwrap();
            }
        }
        for (name, value) in
            declarations.enums.iter().flat_map(|declared| &declared.values).filter(|(name, _)| is_there(name))
        {
            writeln!(source, "static_assert((long long){name} == {value}LL);").unwrap();
        }
    }
    assert!(source.lines().count() > 1000);
    compiled(&source, "-fsyntax-only");
}

/// It builds hiptape again, from the same Rust and one more folder.
#[test]
#[ignore = "needs ROCm"]
fn full_a_folder_of_data_is_enough_to_record_and_print_a_library() {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("one-more-library");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--offline", "--workspace", "--bin", "hiptape", "--target-dir"]).arg(&target);
    let more = checkout().join("tests/programs/new_rocm/libraries");
    Ran::of(cargo.current_dir(checkout()).env("HIPTAPE_MORE_LIBRARIES", more)).succeeded();

    let source = "tests/programs/new_rocm/toy.c";
    let library = compile("gcc", source, &["-shared", "-fPIC"]);
    let client = compile("gcc", source, &["-DCLIENT", library.to_str().unwrap()]);
    let folder = tempfile::tempdir().unwrap();
    let run = |args: &[&str]| {
        Ran::of(Command::new(target.join("debug/hiptape")).current_dir(&folder).args(args)).succeeded().stdout
    };
    run(&["record", "-o", "toy.hiptape", "--", client.to_str().unwrap()]);
    let dump = run(&["dump", "toy.hiptape"]);
    assert_contains(&dump, "values=[1, 2, 39], count=3, sum=&42) = toy_success");
    assert_contains(&dump, "= toy_empty");
    assert_contains(&run(&["info", "toy.hiptape"]), "Toy 4.5");
}
