//! Programs that call the stand-in for hipDNN, and through it the real MIOpen.

use super::Miopen;
use crate::harness::{Recording, assert_contains, replay};
use crate::mutate::{Mutation, mutate};
use crate::operations::stand_in::{HIDE_ENGINE, stand_in};

fn record(miopen: &Miopen, cases: &[&str], env: &[(&str, &str)]) -> Recording {
    Recording::of(&stand_in().command(cases), &miopen.env(env))
}

fn installed() -> (&'static str, &'static str) {
    ("LD_LIBRARY_PATH", &stand_in().library_path)
}

#[test]
#[ignore = "needs ROCm"]
fn every_way_to_make_a_plan_replays_at_each_level() {
    let miopen = Miopen::new();
    let cases =
        "descriptors serialized early-serialized json direct staged plan scalar serialized-scalar residual tour";
    let recording = record(&miopen, &cases.split(' ').collect::<Vec<_>>(), &[]);
    let report = miopen.matches_at_both_levels(&recording, &[], &[installed()]).says("hipDNN was called again");
    report.says("hipdnnSetEnginePluginPaths_ext was left out: a replay loads no library that a trace names");
    miopen.replay(&recording, &[], &[]).is("match").says("hipDNN was not found").says("MIOpen was called again");

    let dump = recording.read(&["dump"]);
    assert_contains(
        &dump,
        "attributeName=HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS, attributeType=HIPDNN_TYPE_VOID_PTR, elementCount=3, arrayOfElements=[dev",
    );
    assert_contains(&dump, "{engine=7001}");
    let calls = recording.calls();
    let names = ["hipdnnBackendExecute", "miopenOpTensor", "hipExtModuleLaunchKernel"];
    for (depth, name) in names.iter().enumerate() {
        assert!(calls.iter().any(|call| call["name"] == *name && call["depth"] == depth), "{name}");
    }
    let used: std::collections::BTreeSet<_> =
        calls.iter().filter_map(|call| call["name"].as_str().filter(|name| name.starts_with("hipdnn"))).collect();
    assert_eq!(used.len(), 38);
}

#[test]
#[ignore = "needs ROCm"]
fn a_missing_engine_is_replaced_and_its_workspace_grown() {
    let miopen = Miopen::new();
    for case in ["descriptors", "direct", "plan", "scalar"] {
        let recording = record(&miopen, &[case], &[]);
        let report = miopen.replay(&recording, &[], &[installed(), (HIDE_ENGINE, "direct")]).is("match");
        report
            .says("hipDNN runs engine 7002, since it has no engine 7001")
            .says("hipdnnBackendExecute gets a workspace of");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn the_recorded_engine_is_preferred_to_this_machines_first_choice() {
    let miopen = Miopen::new();
    let recording = record(&miopen, &["descriptors"], &[(HIDE_ENGINE, "direct")]);
    assert_contains(&recording.read(&["dump"]), "{engine=7002}");
    miopen.matches_at_both_levels(&recording, &[], &[installed()]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_workspace_that_the_program_withheld_is_not_supplied() {
    let miopen = Miopen::new();
    let recording = record(&miopen, &["null-workspace", "descriptors"], &[]);
    assert_contains(&recording.read(&["dump", "-f", "errors"]), "= HIPDNN_STATUS_PLUGIN_ERROR");
    let report = miopen.replay(&recording, &[], &[installed()]).is("match");
    assert!(!report.text.contains("substitution"), "{}", report.text);
}

#[test]
#[ignore = "needs ROCm"]
fn a_graphs_tensors_give_results_their_types() {
    let miopen = Miopen::new();
    for case in ["descriptors", "serialized", "json", "plan", "tour"] {
        let recording = record(&miopen, &[case], &[]);
        let changed = recording.folder.path().join("changed.hiptape");
        assert!(mutate(&recording.path, &changed, Mutation::ChangeFirstUpload));
        let report = replay(&changed, &["--tolerance", "f64:1e30"], &[]).is("match");
        report.says("the trace has their types");
    }
}
