//! Finds the calls that some objects need, by reading backwards with the set of those that are still wanted.

use super::record::{Object, Record, Setting, Touch};
use rustc_hash::{FxHashMap, FxHashSet};

/// What later calls have set in an object since it was last read.
#[derive(Default)]
struct Later {
    settings: FxHashSet<Setting>,
    has_all_nodes: bool,
}

/// For each record, whether it is needed to have `roots` as they are after the last one.
pub(super) fn needed(records: &[Record], roots: impl Iterator<Item = Object>) -> Vec<bool> {
    let (roots, mut is_needed) = (Vec::from_iter(roots), vec![false; records.len()]);
    loop {
        let mut wanted: FxHashMap<_, _> = roots.iter().map(|&root| (root, Later::default())).collect();
        for (record, is_needed) in records.iter().zip(&mut is_needed).rev() {
            *is_needed |= adds_to(record, &mut wanted);
            if *is_needed {
                want_for(record, &mut wanted);
            }
        }
        // What is brought back only for another's sake must end again, since its address may have been used since.
        let ends_wanted = |record: &Record| {
            record.touches.iter().any(|(object, touch)| *touch == Touch::Ends && wanted.contains_key(object))
        };
        let mut is_settled = true;
        for (_, is_needed) in records.iter().zip(&mut is_needed).filter(|(record, _)| ends_wanted(record)) {
            is_settled &= std::mem::replace(is_needed, true);
        }
        if is_settled {
            break;
        }
    }
    is_needed
}

/// Whether it does something to a wanted object that no later call replaces.
fn adds_to(record: &Record, wanted: &mut FxHashMap<Object, Later>) -> bool {
    record.touches.iter().fold(false, |adds, (object, touch)| {
        let Some(later) = wanted.get_mut(object) else { return adds };
        adds | match *touch {
            Touch::Creates | Touch::Changes => true,
            Touch::Sets(setting) => later.settings.insert(setting),
            Touch::SetsNode(setting) => !later.has_all_nodes && later.settings.insert(setting),
            Touch::SetsAllNodes => !std::mem::replace(&mut later.has_all_nodes, true),
            Touch::Reads | Touch::Names | Touch::Ends => false,
        }
    })
}

fn want_for(record: &Record, wanted: &mut FxHashMap<Object, Later>) {
    for &(object, touch) in &record.touches {
        let later = wanted.entry(object).or_default();
        if touch == Touch::Reads {
            *later = Later::default();
        }
    }
}
