//! Tells which files an installer of Python packages has put in place, in folders of any name.

use rustc_hash::{FxHashMap, FxHashSet};
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Installed {
    /// For each folder, what the packages in it list as their files.
    listed: FxHashMap<PathBuf, FxHashSet<PathBuf>>,
}

impl Installed {
    pub fn has(&mut self, file: &str) -> bool {
        let file = Path::new(file);
        file.ancestors().skip(1).filter(|folder| folder.is_absolute()).any(|folder| {
            let listed = self.listed.entry(folder.into()).or_insert_with(|| listed_in(folder));
            file.strip_prefix(folder).is_ok_and(|rest| listed.contains(rest))
        })
    }
}

fn listed_in(folder: &Path) -> FxHashSet<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let packages = entries.filter(|path| path.extension().is_some_and(|extension| extension == "dist-info"));
    let records: Vec<_> = packages.filter_map(|path| std::fs::read_to_string(path.join("RECORD")).ok()).collect();
    records.iter().flat_map(|record| record.lines()).filter_map(|row| Some(row.split_once(',')?.0.into())).collect()
}
