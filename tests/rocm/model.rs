//! Holds the API model against the real libraries and the real compiler.

use crate::build::rocm_library;
use crate::harness::{Ran, checkout};
use hiptape_formats::api::{Declarations, Library, Model};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::Command;

/// Exported, but no part of the API.
fn is_not_api(symbol: &str) -> bool {
    ["amd_dbgapi_", "__gnu_", "miopen_sqlite3"].iter().any(|prefix| symbol.starts_with(prefix))
}

#[test]
#[ignore = "needs ROCm"]
fn the_model_has_every_export_and_nothing_else() {
    let libraries = [
        (Library::Hip, "libamdhip64.so", "", 500),
        (Library::Miopen, "libMIOpen.so", "miopen", 270),
        (Library::Hiprtc, "libhiprtc.so", "hiprtc", 18),
    ];
    for (library, file, prefix, count) in libraries {
        let table =
            Ran::of(Command::new("nm").args(["-D", "--defined-only"]).arg(rocm_library(file))).succeeded().stdout;
        let functions = table.lines().filter_map(|line| line.split_once(" T ")?.1.split('@').next());
        let exported: BTreeSet<_> =
            functions.filter(|symbol| symbol.starts_with(prefix) && !is_not_api(symbol)).collect();
        let own = Model::builtin()
            .functions
            .iter()
            .filter(|function| function.library == library && function.is_entry_point());
        let modelled: BTreeSet<_> = own.map(|function| function.symbol.as_str()).collect();
        assert_eq!(exported.symmetric_difference(&modelled).collect::<Vec<_>>(), [&""; 0], "{file}");
        assert!(exported.len() >= count && exported.iter().all(|symbol| library.names_entry_point(symbol)));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn layouts_and_enums_are_the_compilers() {
    let mut source = String::from(
        "#include <hip/hip_runtime.h>\n#include <hip/hip_gl_interop.h>\n#include <hip/hiprtc.h>\n#include \"undeclared_hip.h\"\n#include \"undeclared_miopen.h\"\n",
    );
    for declarations in Declarations::builtin().iter().filter(|declarations| declarations.name != Library::Hipdnn) {
        for declared in &declarations.structs {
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
            for field in model[*id].fields.iter().filter(|field| !field.name.is_empty() && field.bits.is_none()) {
                let (name, offset, size) = (&field.name, field.offset, field.size);
                writeln!(source, "static_assert(offsetof({ty}, {name}) - {base} == {offset} && sizeof((({ty}*)0)->{name}) == {size});").unwrap();
            }
        }
        for (name, value) in declarations.enums.iter().flat_map(|declared| &declared.values) {
            writeln!(source, "static_assert((long long){name} == {value}LL);").unwrap();
        }
    }
    assert!(source.lines().count() > 1000);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("layouts.cpp");
    std::fs::write(&path, source).unwrap();
    let include = rocm_library("libamdhip64.so").with_file_name("../include");
    let flags = ["-fsyntax-only", "-w", "-Wno-template-body", "-D__HIP_PLATFORM_AMD__", "-DMIOPEN_BETA_API", "-I"];
    Ran::of(
        Command::new("g++").args(flags).arg(include).arg("-I").arg(checkout().join("formats/api/extract")).arg(path),
    )
    .succeeded();
}
