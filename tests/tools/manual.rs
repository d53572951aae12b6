//! Help, completions and the man page.

use std::path::Path;
use std::process::Command;

fn said(words: &str) -> String {
    let ran = crate::run(Path::new("."), words, "");
    assert_eq!(ran.status, 0, "{ran:?}");
    ran.stdout
}

fn verbs() -> Vec<String> {
    let help = said("--help");
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    lines.filter_map(|line| line.split_whitespace().next()).filter(|verb| *verb != "help").map(String::from).collect()
}

#[test]
fn every_verb_has_an_example_and_a_section_of_the_man_page() {
    let page = said("man");
    assert!(page.contains("\n.TH hiptape 1") && verbs().len() > 12 && !page.contains("WORKER"), "{page}");
    for verb in verbs() {
        assert!(said(&format!("{verb} --help")).contains(&format!("\n  hiptape {verb} ")), "{verb}");
        assert!(page.contains(&format!(".SH \"HIPTAPE {}\"", verb.to_uppercase())), "{verb}");
    }
    assert!(page.contains(r"\-\-whole\-buffers"));
}

#[test]
fn bash_completes_verbs_and_options() {
    let complete = |words: &str| {
        let ask = r#"eval "$($0 completions bash)"; COMP_WORDS=(hiptape "$@"); COMP_CWORD=$#
            _hiptape hiptape "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        let output =
            Command::new("bash").args(["-c", ask, env!("CARGO_BIN_EXE_hiptape")]).args(words.split(' ')).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert_eq!([complete("rep"), complete("trim --on")], ["replay\n", "--only\n"]);
    for shell in ["zsh", "FISH"] {
        assert!(said(&format!("completions {shell}")).contains("whole-buffers"));
    }
}

#[test]
fn the_version_is_the_packages() {
    assert_eq!(said("--version"), concat!("hiptape ", env!("CARGO_PKG_VERSION"), "\n"));
}
