use super::desk::{Desk, lines_in, page};
use crate::harness::assert_contains;

/// Calls and allocations are numbered differently with each release of CuPy, and with what it has cached.
fn without_numbers_of_calls(text: &str) -> String {
    let is_numbered = |word: &str| word.contains('#') || word.starts_with("dev") || word.starts_with("tensor");
    let words = text.split_whitespace().map(|word| if is_numbered(word) { "_" } else { word });
    words.collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs ROCm"]
fn the_first_screen_shows_a_real_run() {
    let (readme, desk) = (page("README.md"), Desk::new().with_script("examples/train.py"));
    let shown = lines_in(&readme, "console").join("\n");
    let steps: Vec<_> = shown.split("$ ").skip(1).map(|step| step.split_once('\n').unwrap()).collect();
    assert_eq!(steps.len(), 2);
    for (command, output) in steps {
        let ran = desk.run(command);
        let printed = without_numbers_of_calls(&(ran.stdout + &ran.stderr));
        output.split("...").for_each(|part| assert_contains(&printed, &without_numbers_of_calls(part)));
    }
}
