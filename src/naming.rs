//! Puts the calls that a replay's report names into the program's own words.

use hiptape_analysis::arguments::Decoded;
use hiptape_analysis::follow::visit_calls;
use hiptape_analysis::source::{Source, file_name};
use hiptape_formats::ids::Seq;
use hiptape_formats::whereabouts::Whereabouts;
use hiptape_replayer::{Culprit, Report};
use std::collections::BTreeMap;

/// `line 21` if the other place is in the same file, and else `model.py:21`.
fn beside(place: &str, other: Option<&str>) -> String {
    match place.rsplit_once(':').zip(other.and_then(|other| other.rsplit_once(':'))) {
        Some(((file, line), (other, _))) if file == other => format!("line {line}"),
        _ => file_name(place).into(),
    }
}

pub fn name_calls(source: &Source, report: &mut Report) {
    let (culprit, mut difference) = (report.culprit.as_mut(), report.first_difference.as_mut());
    let last_kernel = difference.as_ref().and_then(|difference| {
        let bytes = difference.bytes.as_ref()?;
        bytes.last_kernel_seq.zip(bytes.last_kernel_described_by)
    });
    let culprits =
        culprit.as_deref().into_iter().chain(&report.rival).chain(report.hits.iter().map(|hit| &hit.culprit));
    let of_culprits = culprits.flat_map(|it| [it.seq, it.described_by].into_iter().chain(it.allocated_by));
    let seqs = of_culprits
        .chain(last_kernel.into_iter().flat_map(<[Seq; 2]>::from))
        .chain(difference.as_ref().map(|it| it.seq))
        .collect();
    let mut calls = BTreeMap::new();
    visit_calls(source, &seqs, |seen| {
        calls.insert(seen.call.seq, (seen.whereabouts(), Decoded::of(seen).invocation().to_string()));
    });
    let place = |seq| calls.get(&seq).map(|(place, _)| place.clone()).unwrap_or_default();
    // A node has the line that captured it, and the ranges of its graph's launch.
    let place_of_work = |(seq, described_by)| Whereabouts { ranges: place(seq).ranges, ..place(described_by) };
    let name = |culprit: &mut Culprit, message: Option<&mut String>| {
        culprit.whereabouts = place_of_work((culprit.seq, culprit.described_by));
        calls.get(&culprit.described_by).into_iter().for_each(|(_, text)| culprit.call = text.clone());
        culprit.allocated_at = culprit.allocated_by.and_then(|seq| place(seq).place);
        if let Some((message, at)) = message.zip(culprit.allocated_at.as_deref()) {
            let line = beside(at, culprit.whereabouts.place.as_deref());
            *message = message.replacen(" tensor;", &format!(" tensor that {line} allocated;"), 1);
        }
    };
    report.hits.iter_mut().for_each(|hit| name(&mut hit.culprit, Some(&mut hit.message)));
    report.rival.iter_mut().for_each(|rival| name(rival, None));
    if let Some(culprit) = culprit {
        name(culprit, difference.as_mut().and_then(|difference| difference.message.as_mut()));
    }
    if let Some(difference) = difference {
        difference.whereabouts = place(difference.seq);
        difference.bytes.iter_mut().for_each(|bytes| bytes.last_kernel_at = last_kernel.map(place_of_work));
    }
}
