//! What the data screen does with one buffer in the background: saving it, and searching it.

use crate::index::{Progress, Snapshot};
use crate::values::array::{Array, Side, Value};
use crate::values::{NpyFile, Replayer};
use hiptape_analysis::phrase::{Phrase, Tone};
use std::path::PathBuf;
use std::sync::Arc;

pub enum Outcome {
    Found(u64),
    Message(Phrase),
}

pub type Errand = Arc<dyn Fn(&Snapshot, &Progress) -> Outcome + Send + Sync>;

/// As a shell and NumPy would take it.
pub fn path_of(typed: &str) -> PathBuf {
    let in_home = typed.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = in_home.unwrap_or(typed.into());
    if path.extension().is_some() || path.is_dir() { path } else { path.with_extension("npy") }
}

pub fn save(replayer: Arc<dyn Replayer>, array: Array, side: Side, path: PathBuf, overwrites: bool) -> Errand {
    Arc::new(move |snapshot, _| {
        let (element, sides) = (array.form.element, &array.form.sides);
        let file = NpyFile { path: &path, overwrites, trace: &snapshot.source.path, element, sides };
        Outcome::Message(match replayer.save(&file, &mut array.reader(side)) {
            Ok(()) => {
                let what = format!("{} from {} the launch", array.form, side.name());
                Phrase::of(Tone::Good, format!("wrote {}: {what}", path.display()))
            }
            Err(error) => Phrase::of(Tone::Error, format!("{error:#}")),
        })
    })
}

/// From the element after `from` on, round and round. `none` says that there is no such element.
pub fn find(
    array: Array,
    from: u64,
    none: &'static str,
    test: impl Fn([Value; 2]) -> bool + Send + Sync + 'static,
) -> Errand {
    Arc::new(move |_, progress| match array.find(from, progress, &test) {
        Some(index) => Outcome::Found(index),
        None => Outcome::Message(Phrase::of(Tone::Warning, none)),
    })
}
