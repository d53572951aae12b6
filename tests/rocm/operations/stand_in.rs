//! Builds the stand-in for hipDNN in tests/hipdnn, and checks it without hiptape.

use crate::build::rocm_library;
use crate::harness::{Ran, assert_contains, checkout};
use serde_json::Value;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Hides the engine that it names: `direct` (7001, the first choice) or `staged` (7002, with a larger workspace).
pub const HIDE_ENGINE: &str = "HIPDNN_STAND_IN_HIDE";

pub struct StandIn {
    /// Takes the names of cases: see tests/hipdnn/client/client.c.
    pub client: PathBuf,
    /// libhipdnn_backend.so, with its plugin in hipdnn_plugins/engines beside it.
    pub backend: PathBuf,
    /// A value for `LD_LIBRARY_PATH` with which other programs find the backend. The client needs none.
    pub library_path: String,
}

impl StandIn {
    pub fn command<'a>(&'a self, cases: &[&'a str]) -> Vec<&'a str> {
        [&[self.client.to_str().unwrap()], cases].concat()
    }
}

pub fn stand_in() -> &'static StandIn {
    static BUILT: LazyLock<StandIn> = LazyLock::new(build);
    &BUILT
}

static API: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../formats/api/hipdnn/declarations.json")).unwrap());

fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn c_type(written: &str) -> String {
    match (written.strip_prefix("*const "), written.strip_prefix('*')) {
        (Some(pointee), _) => format!("{} const*", c_type(pointee)),
        (_, Some(pointee)) => format!("{}*", c_type(pointee)),
        _ => match written {
            "u8" => "uint8_t",
            "i32" => "int32_t",
            "i64" => "int64_t",
            "usize" => "size_t",
            "fn" => "void*",
            named => named,
        }
        .into(),
    }
}

/// The compiler holds the backend's definitions and the client's calls to these declarations.
fn header() -> Result<String, std::fmt::Error> {
    let mut out = String::from(
        "#pragma once\n#include <hip/hip_runtime_api.h>\n#include <stdbool.h>\n#include <stdint.h>\n\
         typedef struct hipdnnHandle* hipdnnHandle_t;\n\
         typedef struct HipdnnBackendDescriptor* hipdnnBackendDescriptor_t;\n",
    );
    for (name, value) in API["constants"].as_object().unwrap() {
        writeln!(out, "#define {name} {value}")?;
    }
    for listed in items(&API["enums"]) {
        let each = |form: fn(&Value) -> String| items(&listed["values"]).map(form).collect::<Vec<_>>().join(" ");
        let name = text(&listed["name"]);
        writeln!(out, "typedef enum {{ {} }} {name};", each(|value| format!("{} = {},", text(&value[0]), value[1])))?;
        writeln!(out, "#define EACH_{name}(X) {}", each(|value| format!("X({})", text(&value[0]))))?;
    }
    for listed in items(&API["structs"]) {
        let field = |field: &Value| format!("{} {};", c_type(text(&field["type"])), text(&field["name"]));
        let fields: String = items(&listed["fields"]).map(field).collect();
        writeln!(out, "typedef struct {{ {fields} }} {};", text(&listed["name"]))?;
    }
    for function in items(&API["functions"]) {
        let params: Vec<String> = items(&function["params"]).map(|param| c_type(text(&param[1]))).collect();
        let params = if params.is_empty() { "void".into() } else { params.join(", ") };
        let (returns, name) = (c_type(text(&function["returns"])), text(&function["name"]));
        writeln!(out, "__attribute__((visibility(\"default\"))) {returns} {name}({params});")?;
    }
    Ok(out)
}

fn files_in(folder: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(checkout().join("tests/hipdnn").join(folder)).unwrap();
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    files.sort();
    files
}

fn build() -> StandIn {
    let (header, miopen) = (header().unwrap(), rocm_library("libMIOpen.so"));
    let mut hasher = DefaultHasher::new();
    let texts = ["", "backend", "client"].into_iter().flat_map(files_in).map(|path| std::fs::read(path).unwrap());
    (&header, &miopen, texts.collect::<Vec<_>>()).hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("hipdnn/{:016x}", hasher.finish()));
    let engines = folder.join("hipdnn_plugins/engines");
    let (client, backend) = (folder.join("client"), folder.join("libhipdnn_backend.so"));
    std::fs::create_dir_all(&engines).unwrap();
    let lock = std::fs::File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !client.exists() {
        std::fs::write(folder.join("hipdnn_backend.h"), header).unwrap();
        let sources = checkout().join("tests/hipdnn");
        let root = Ran::of(Command::new("hipconfig").arg("--rocmpath")).succeeded().stdout;
        let compile = |output: &Path, files: Vec<PathBuf>, flags: &[&str]| {
            let mut command = Command::new("cc");
            command.args(["-O1", "-g", "-Wall", "-Werror", "-fPIC", "-fvisibility=hidden", "-D_GNU_SOURCE"]);
            command.args(["-D__HIP_PLATFORM_AMD__", "-isystem"]).arg(Path::new(root.trim()).join("include"));
            command.arg("-I").arg(&folder).arg("-I").arg(&sources).arg("-L").arg(&folder);
            let rocm = miopen.parent().unwrap();
            command.arg("-L").arg(rocm).arg(format!("-Wl,-rpath,{}:{}", folder.display(), rocm.display()));
            command.args(files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "c")));
            Ran::of(command.arg("-o").arg(output).args(flags)).succeeded();
        };
        let with_forms = |part| [files_in(part), vec![sources.join("flatbuffer.c"), sources.join("json.c")]].concat();
        let plugin = engines.join("libmiopen_plugin.so");
        compile(&plugin, vec![sources.join("plugin.c")], &["-shared", "-lMIOpen", "-lamdhip64"]);
        compile(&backend, with_forms("backend"), &["-shared", "-Wl,-soname,libhipdnn_backend.so"]);
        compile(&folder.join("partial"), with_forms("client"), &["-lhipdnn_backend", "-lamdhip64"]);
        std::fs::rename(folder.join("partial"), &client).unwrap();
    }
    let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = std::iter::once(folder).chain(std::env::split_paths(&inherited));
    let library_path = std::env::join_paths(folders.filter(|folder| folder != Path::new(""))).unwrap();
    StandIn { client, backend, library_path: library_path.into_string().unwrap() }
}

#[test]
#[ignore = "needs ROCm"]
fn the_backend_exports_all_of_hipdnn_and_the_client_uses_all_of_it() {
    let declared: BTreeSet<&str> = items(&API["functions"]).map(|function| text(&function["name"])).collect();
    assert_eq!(declared.len(), 38);
    for (file, which) in [(&stand_in().backend, "--defined-only"), (&stand_in().client, "--undefined-only")] {
        let listed = Ran::of(Command::new("nm").args(["-D", "-j", which]).arg(file)).succeeded().stdout;
        assert_eq!(listed.lines().filter(|name| name.starts_with("hipdnn")).collect::<BTreeSet<_>>(), declared);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn every_case_computes_what_the_cpu_does() {
    let cases = "descriptors serialized early-serialized json direct staged plan scalar serialized-scalar residual \
                 null-workspace short-workspace tour";
    let output = Ran::of(Command::new(&stand_in().client).args(cases.split(' '))).succeeded().stdout;
    assert_eq!(output.matches("256 values equal the CPU's").count(), 15, "{output}");
    assert_contains(&output, "engine 7001, the first of 2");
    assert_contains(&output, "HIPDNN_STATUS_PLUGIN_ERROR: the plan needs a workspace");
}

#[test]
#[ignore = "needs ROCm"]
fn a_hidden_engine_is_neither_offered_nor_accepted() {
    let ran = Ran::of(Command::new(&stand_in().client).args(["descriptors", "direct"]).env(HIDE_ENGINE, "direct"));
    assert_contains(&ran.stdout, "engine 7002, the first of 1\nconv_relu: 256 values equal the CPU's");
    assert_contains(&ran.stderr, "not true: (hipdnnBackendFinalize(target)) == 0");
}
