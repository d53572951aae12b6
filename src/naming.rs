//! Puts the calls that a replay's report names into the program's own words.

use hiptape_analysis::arguments::Decoded;
use hiptape_analysis::follow::visit_calls;
use hiptape_analysis::source::Source;
use hiptape_formats::ids::Seq;
use hiptape_formats::whereabouts::Whereabouts;
use hiptape_replayer::Report;
use std::collections::BTreeMap;

pub fn name_calls(source: &Source, report: &mut Report) {
    let (culprit, difference) = (report.culprit.as_mut(), report.first_difference.as_mut());
    let last_kernel = difference.as_ref().and_then(|difference| {
        let bytes = difference.bytes.as_ref()?;
        bytes.last_kernel_seq.zip(bytes.last_kernel_described_by)
    });
    let pairs = culprit.as_ref().map(|culprit| (culprit.seq, culprit.described_by)).into_iter().chain(last_kernel);
    let seqs = pairs.flat_map(<[Seq; 2]>::from).chain(difference.as_ref().map(|it| it.seq)).collect();
    let mut calls = BTreeMap::new();
    visit_calls(source, &seqs, |seen| {
        calls.insert(seen.call.seq, (seen.whereabouts(), Decoded::of(seen).invocation().to_string()));
    });
    let place = |seq| calls.get(&seq).map(|(place, _)| place.clone()).unwrap_or_default();
    // A node has the line that captured it, and the ranges of its graph's launch.
    let place_of_work = |(seq, described_by)| Whereabouts { ranges: place(seq).ranges, ..place(described_by) };
    if let Some(culprit) = culprit {
        culprit.whereabouts = place_of_work((culprit.seq, culprit.described_by));
        calls.get(&culprit.described_by).into_iter().for_each(|(_, text)| culprit.call = text.clone());
    }
    if let Some(difference) = difference {
        difference.whereabouts = place(difference.seq);
        difference.bytes.iter_mut().for_each(|bytes| bytes.last_kernel_at = last_kernel.map(place_of_work));
    }
}
