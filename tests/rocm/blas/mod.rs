//! rocBLAS, hipBLAS and hipBLASLt, and the math libraries that have only declarations.

mod benches;
mod doctor;
mod recording;
mod replaying;

use crate::build::{compile, rocm_library};
use crate::harness::{Recording, Report};

const LIBRARY_LEVEL: &[&str] = &["--level", "library"];

fn program() -> String {
    let folder = rocm_library("librocblas.so").with_file_name("");
    let places = [format!("-L{}", folder.display()), format!("-I{}../include", folder.display())];
    let flags = "-O0 -g -w -D__HIP_PLATFORM_AMD__ -DROCBLAS_BETA_FEATURES_API -lamdhip64 -lrocblas -lhipblas -lhipblaslt \
        -lhipsolver -lhipfft -lhiprand -lhipsparse";
    let flags: Vec<_> = places.iter().map(String::as_str).chain(flags.split_whitespace()).collect();
    compile("g++", "tests/programs/blas/products.cpp", &flags).to_str().unwrap().into()
}

/// Records some cases of that program.
pub fn record(cases: &[&str]) -> Recording {
    let recording = Recording::of(&[&[program().as_str()], cases].concat(), &[]);
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    recording
}

#[track_caller]
fn matches_as_library(recording: &Recording) -> Report {
    let report = recording.replay(LIBRARY_LEVEL, &[]).is("match");
    assert!(report.json["level"] == "library" && !report.text.contains("substitution"), "{}", report.text);
    report
}
