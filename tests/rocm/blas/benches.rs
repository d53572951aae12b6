//! The libraries' own benchmarks: as programs to record, and as the readers of the exported commands.

use super::record;
use crate::doctor::Findings;
use crate::harness::Recording;
use hiptape_formats::api::{FamilyName, Library, Model};
use std::collections::BTreeSet;

/// The benchmarks read back the gaps between the columns and the batches of a result too.
const OPTIONS: &[&str] = &["--level", "library", "--ignore-unwritten"];

fn exported(recording: &Recording, format: &str) -> Vec<String> {
    recording.read(&["export", "--format", format]).lines().map(String::from).collect()
}

/// With the check against the CPU, which reads the results back.
fn record_bench(command: &str) -> Recording {
    let verify = if command.starts_with("hipblaslt") { "-v" } else { "-v 1" };
    let recording = Recording::of(&Vec::from_iter(format!("{command} {verify} -i 1 -j 0").split(' ')), &[]);
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    recording
}

/// Each command must make the very call that it was exported from.
fn run_exported(commands: &[String]) {
    for command in commands {
        let recording = record_bench(command);
        let again = exported(&recording, command.split(' ').next().unwrap());
        assert!(again.contains(command), "{command}\n{again:#?}\n{:#?}", recording.ran);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_exported_commands_run() {
    let recording = record(&["gemm", "gemm", "batched", "lt"]);
    let mut commands = exported(&recording, "rocblas-bench");
    assert_eq!(
        commands[0],
        "rocblas-bench -f gemm -r f32_r --transposeA N --transposeB N -m 8 -n 6 -k 4 --lda 8 --ldb 4 --ldc 8 --alpha 1 --beta 0"
    );
    commands.extend(exported(&recording, "hipblaslt-bench"));
    assert_eq!(commands.len(), 3, "{commands:#?}");
    run_exported(&commands);
}

/// One problem for each family of a library. The type, the form of batch and the width of integers
/// change from each to the next.
fn sample(library: Library) -> Vec<String> {
    let (model, mut problems) = (Model::builtin(), Vec::new());
    let functions: Vec<_> = library.catalogued().map(|name| &model[model.function_named(name).unwrap()]).collect();
    let families: BTreeSet<_> = functions.iter().filter(|it| it.computes()).filter_map(|it| it.family).collect();
    for (index, family) in families.into_iter().enumerate() {
        let typed = functions.iter().filter(|it| it.family == Some(family) && it.computes());
        let typed: Vec<_> = typed
            .filter_map(|function| {
                let numbers =
                    function.params.iter().filter(|it| ["x", "A", "AP", "a", "d1"].contains(&it.name.as_str()));
                let number = numbers.filter_map(|param| model.number_behind(&param.ty)).next()?;
                (number.element.bits >= 32).then(|| (FamilyName::of(&function.name), number))
            })
            .collect();
        let (name, number) = &typed[index * 7 % typed.len()];
        let family = match family {
            "amax" | "amin" => format!("i{family}"),
            "dotu" => "dot".into(),
            _ => family.into(),
        };
        let precision = format!("{}_{}", number.element.name, if number.is_complex { 'c' } else { 'r' });
        let api = if name.is_64 { 1 } else { 0 };
        let transposed = if family.starts_with("her") || family == "gels" { 'N' } else { ['N', 'T'][index % 2] };
        // With any other, these benchmarks' checks overrun their own memory.
        let increment = if library == Library::Hipblas || family.starts_with('t') { 1 } else { 2 };
        problems.push(format!(
            "{}-bench -f {family}{} -r {precision} --api {api} -m 7 -n 5 -k 3 --kl 1 --ku 2 --lda 8 --ldb 9 --ldc 10 \
            --incx {increment} --batch_count 2 --beta 2 --transposeA {transposed} --side {}",
            library.name().to_lowercase(),
            name.batching,
            ['L', 'R'][index / 2 % 2]
        ));
    }
    problems
}

/// Counts the problems whose replay matched at library level. Each is right, so the doctor must find nothing in it.
fn nine_in_ten_replay(problems: &[String], runs_exports: bool) {
    let has_failed = |problem: &&String| {
        let recording = record_bench(problem);
        crate::doctor::assert_errors(&recording, &[]);
        run_exported(&if runs_exports { exported(&recording, "rocblas-bench") } else { Vec::new() });
        let report = recording.replay(OPTIONS, &[]);
        (report.verdict() != "match").then(|| println!("{problem}\n{}", report.text)).is_some()
    };
    let replayed = problems.len() - problems.iter().filter(has_failed).count();
    println!("{replayed} of {} problems replayed", problems.len());
    assert!(replayed * 100 >= problems.len() * 90 && replayed > 0);
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_problem_of_each_family_of_rocblas_replays_and_is_exported() {
    nine_in_ten_replay(&sample(Library::Rocblas), true);
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_problem_of_each_family_of_hipblas_replays() {
    nine_in_ten_replay(&sample(Library::Hipblas), false);
}

#[test]
#[ignore = "needs ROCm"]
fn full_mixed_types_and_epilogues_replay_and_are_exported() {
    let (rocblas, lt) = ("rocblas-bench -m 7 -n 5 -k 3 -f", "hipblaslt-bench -m 16 -n 8 -k 32");
    for problem in [
        format!("{rocblas} scal --a_type f32_c --b_type f32_r --alpha 2"),
        format!("{rocblas} rot --a_type f64_c --b_type f64_r --c_type f64_r"),
        format!("{rocblas} gemv_batched --a_type f16_r --b_type f16_r --c_type f32_r --compute_type f32_r"),
        format!("{rocblas} axpy_ex --a_type f32_r --b_type f16_r --c_type f16_r --compute_type f32_r"),
        format!("{rocblas} dot_batched_ex -r bf16_r --compute_type f32_r"),
        format!("{rocblas} nrm2_ex --a_type f32_c --b_type f32_r --compute_type f32_r"),
        format!("{rocblas} scal_ex -r f16_r --compute_type f32_r --alpha 3"),
        format!("{rocblas} rot_ex -r f32_r"),
        format!("{rocblas} trsm_ex -r f64_r"),
        format!("{rocblas} geam_ex -r f32_r --geam_ex_op 1"),
        format!("{rocblas} gemm_ex -r bf16_r --compute_type f32_r --beta 1 --outofplace"),
        format!("{lt} -r bf16_r --transB T --batch_count 2 --beta 1"),
        format!("{lt} --activation_type gelu --bias_vector --bias_type f32_r --use_e"),
        format!("{lt} --scaleAlpha_vector"),
        // The algorithms come from the C++ API.
        format!("{lt} --algo_method all"),
    ] {
        let recording = record_bench(&problem);
        Findings::of(&recording.path, &[]).are(&[], &[]);
        recording.replay(OPTIONS, &[]).is("match");
        // Before trsm_ex the benchmark inverts blocks, with a stride that it takes no option for.
        let mut commands = exported(&recording, problem.split(' ').next().unwrap());
        commands.retain(|command| !command.contains("trtri"));
        run_exported(&commands);
    }
}
