//! Imports point one way: no files of a crate import each other in a circle. A `mod` line is no import.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

const CRATES: &[&str] = &[
    ".",
    "analysis",
    "emulator",
    "formats",
    "kernels",
    "reduce",
    "replayer",
    "state",
    "tracer",
    "tracer/channel",
    "tracer/inject",
    "triage",
    "viewer",
];

/// A module's path from its crate's root.
type Module = Vec<String>;
type Imports = BTreeMap<Module, BTreeSet<Module>>;

fn read_modules(folder: &Path, parent: &Module, modules: &mut BTreeMap<Module, String>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let is_parent = name == "mod" || parent.is_empty() && ["lib", "main"].contains(&name);
        let module = [&parent[..], &Vec::from_iter((!is_parent).then(|| name.into()))].concat();
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            modules.insert(module, std::fs::read_to_string(path).unwrap());
        }
    }
}

/// Each path in the `use` lines and the code of a file, apart from its tests.
fn used_paths(text: &str) -> Vec<Module> {
    let mut lines = text.lines().take_while(|line| *line != "mod tests {");
    let mut paths = Vec::new();
    while let Some(line) = lines.next() {
        let is_import = |(before, _): &(&str, _)| ["", "pub ", "pub(crate) ", "pub(super) "].contains(before);
        let Some((_, tree)) = line.trim_start().split_once("use ").filter(is_import) else {
            let words = line
                .split("//")
                .take(1)
                .flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)));
            paths.extend(
                words.filter(|word| word.contains("::")).map(|path| path.split("::").map(String::from).collect()),
            );
            continue;
        };
        let mut tree = tree.to_string();
        while !tree.contains(';') {
            tree += lines.next().unwrap_or(";");
        }
        let (mut path, mut opened) = (Module::new(), vec![0]);
        for piece in tree.split_inclusive(['{', '}', ',', ';']) {
            let (names, end) = piece.split_at(piece.len() - 1);
            let start = path.len();
            path.extend(names.split("::").filter_map(|name| name.split_whitespace().next()).map(String::from));
            if end == "{" {
                opened.push(path.len());
                continue;
            }
            paths.extend((path.len() > start).then(|| path.clone()));
            opened.truncate(opened.len() - usize::from(end == "}"));
            path.truncate(opened.last().copied().unwrap_or(0));
        }
    }
    paths
}

fn imports(modules: &BTreeMap<Module, String>) -> Imports {
    let target = |from: &Module, path: Module| {
        let mut module = from.clone();
        for name in path {
            match name.as_str() {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ if modules.contains_key(&[&module[..], std::slice::from_ref(&name)].concat()) => module.push(name),
                _ => break,
            }
        }
        Some(module).filter(|module| module != from)
    };
    let of = |module, text| used_paths(text).into_iter().filter_map(|path| target(module, path)).collect();
    modules.iter().map(|(module, text)| (module.clone(), of(module, text))).collect()
}

/// The shortest circle through each module that is in one.
fn circles(imports: &Imports) -> BTreeSet<String> {
    let through = |start: &Module| {
        let (mut ways, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(mut way) = ways.pop_front() {
            let next = imports.get(way[way.len() - 1])?;
            if next.contains(start) {
                let first = (0..way.len()).min_by_key(|&at| way[at])?;
                way.rotate_left(first);
                way.push(way[0]);
                let name = |module: &&Module| if module.is_empty() { "crate".into() } else { module.join("::") };
                return Some(way.iter().map(name).collect::<Vec<_>>().join(" -> "));
            }
            ways.extend(next.iter().filter(|next| seen.insert(*next)).map(|next| [&way[..], &[next]].concat()));
        }
        None
    };
    imports.keys().filter_map(through).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut found = String::new();
    for folder in CRATES {
        let mut modules = BTreeMap::new();
        read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join("src"), &Module::new(), &mut modules);
        found.extend(circles(&imports(&modules)).iter().map(|circle| format!("{folder}: {circle}\n")));
    }
    assert!(found.is_empty(), "\n{found}");
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let files = [
        ("", "mod a;\nmod c;\npub use a::A;"),
        ("a", "mod b;\nuse b::{self, B};"),
        ("a/b", "use crate::{\n    c::{C, D as E},\n    d,\n};"),
        ("c", "use std::fs;\nfn make() {\n    drop(super::a::A::new());\n}"),
        ("d", "// use crate::a;\nmod tests {\n    use crate::a;\n}"),
    ];
    let modules = files.map(|(path, text)| (path.split_terminator('/').map(String::from).collect(), text.into()));
    assert_eq!(Vec::from_iter(circles(&imports(&modules.into()))), ["a -> a::b -> c -> a"]);
}
