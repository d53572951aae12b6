//! Turns each folder of api/ that has a manifest into a `Library`, so that a new one takes no Rust and no time to parse.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Names a further folder of such folders.
const MORE: &str = "HIPTAPE_MORE_LIBRARIES";

struct Folder {
    position: u32,
    variant: String,
    manifest: String,
}

fn main() {
    println!("cargo::rerun-if-env-changed={MORE}");
    let own = Path::new(&env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it")).join("api");
    let mut folders = Vec::new();
    for parent in [own].into_iter().chain(env::var_os(MORE).map(PathBuf::from)) {
        println!("cargo::rerun-if-changed={}", parent.display());
        let entries = fs::read_dir(&parent).unwrap_or_else(|error| panic!("{}: {error}", parent.display()));
        let paths = entries.flatten().map(|entry| entry.path());
        folders.extend(paths.filter(|path| path.join("manifest").exists()).map(|path| read(&path)));
    }
    folders.sort_by(|a, b| (a.position, &a.variant).cmp(&(b.position, &b.variant)));
    let lines: String = folders.iter().map(|it| format!("{} => {},\n", it.variant, it.manifest)).collect();
    let out = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("libraries.rs");
    fs::write(out, format!("libraries! {{\n{lines}}}\n")).expect("OUT_DIR is writable");
}

fn read(folder: &Path) -> Folder {
    let path = folder.join("manifest");
    let fail = |problem: String| -> ! { panic!("{}: {problem}", path.display()) };
    let text = fs::read_to_string(&path).unwrap_or_else(|error| fail(error.to_string()));
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut keys: BTreeMap<_, _> =
        lines.map(|line| line.split_once(": ").unwrap_or_else(|| fail(format!("`{line}` has no key")))).collect();

    let [name, prefix, markers] =
        ["name", "prefix", "markers"].map(|key| keys.remove(key).unwrap_or_else(|| fail(format!("it lacks {key}"))));
    let [position, sonames, status, version, logging, no_replay, function_notes] =
        ["position", "sonames", "status", "version", "logging", "no_replay", "function_notes"]
            .map(|key| keys.remove(key));
    let answers = keys.remove("answers").unwrap_or("").replace(' ', ", ");
    if let Some((key, _)) = keys.pop_first() {
        fail(format!("`{key}` means nothing"));
    }
    let position =
        position.map_or(Ok(u32::MAX), str::parse).unwrap_or_else(|_| fail("its position is no number".into()));
    let [markers, sonames] = [Some(markers), sonames].map(|it| Vec::from_iter(it.unwrap_or("").split_whitespace()));
    let version = version.map_or("None".into(), |version| match version.split_once(' ') {
        Some((function, form @ ("packed" | "decimal" | "parts" | "text" | "written"))) => {
            format!("Some(({function:?}, VersionForm::{}))", capitalized(form))
        }
        _ => fail("a version is a function, and then packed, decimal, parts, text or written".into()),
    });
    let include = |file: &str| format!("include_str!({:?})", folder.join(file));
    let by_hand = Some("by_hand.json").filter(|file| folder.join(file).exists());
    let declarations = Vec::from_iter(["declarations.json"].into_iter().chain(by_hand).map(include)).join(", ");
    let [notes, catalogue] =
        ["notes", "functions.jsonl"].map(|file| if folder.join(file).exists() { include(file) } else { "\"\"".into() });
    let function_notes = Vec::from_iter(function_notes.unwrap_or("").split_whitespace().map(include)).join(", ");
    let manifest = format!(
        "Manifest {{ name: {name:?}, prefix: {prefix:?}, markers: &{markers:?}, sonames: &{sonames:?}, status: {status:?}, \
        version: {version}, logging: {logging:?}, no_replay: {no_replay:?}, declarations: &[{declarations}], \
        answers: &[{answers}], notes: {notes}, catalogue: {catalogue}, function_notes: &[{function_notes}] }}"
    );
    Folder { position, variant: capitalized(&folder.file_name().unwrap_or_default().to_string_lossy()), manifest }
}

fn capitalized(word: &str) -> String {
    word[..1].to_uppercase() + &word[1..]
}
