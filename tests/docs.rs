//! The manual's links lead somewhere, and its tables are whole.

use std::path::{Path, PathBuf};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<PathBuf> {
    let files = ["", "docs", "docs/tasks"].map(|folder| Path::new(CHECKOUT).join(folder).read_dir().unwrap());
    let paths = files.into_iter().flatten().map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// Without its code blocks.
fn prose(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

fn anchors(page: &Path) -> Vec<String> {
    let anchor = |title: &str| {
        let kept = title.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in prose(&page).split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there = || target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.into()));
            if !link.contains("://") && !is_there() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_readme_lists_every_page() {
    let readme = prose(&Path::new(CHECKOUT).join("README.md"));
    let names = pages().into_iter().map(|page| page.strip_prefix(CHECKOUT).unwrap().display().to_string());
    let missing: Vec<_> = names.filter(|name| name != "README.md" && !readme.contains(&format!("]({name})"))).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn each_kind_of_finding_has_a_row() {
    let page = prose(&Path::new(CHECKOUT).join("docs/doctor.md"));
    for kind in hiptape_analysis::doctor::KINDS {
        assert!(page.contains(&format!("\n| `{}` |", kind.name())), "{}", kind.name());
    }
}
