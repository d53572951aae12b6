//! A trace in other tools' formats. Each streams, and keeps text from the trace as text.

mod bench;
mod chrome;
mod csv;
pub mod hip;
pub(crate) mod miopen_driver;
mod perfetto;
mod slices;

use crate::filter::Filter;
use crate::source::Source;
use anyhow::Result;
use std::io::Write;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Perfetto,
    Chrome,
    Csv,
    MiopenDriver,
    RocblasBench,
    HipblasltBench,
}

/// Returns what the export lacks, if anything.
pub fn write(out: &mut dyn Write, source: Source, filter: Filter, format: Format) -> Result<Option<String>> {
    let filter = filter.of_the_run(&source.trace);
    match format {
        Format::Perfetto => perfetto::write(out, &source, &filter),
        Format::Chrome => chrome::write(out, &source, &filter),
        Format::Csv => csv::write(out, &source, &filter),
        Format::MiopenDriver => miopen_driver::write(out, &source, &filter),
        Format::RocblasBench => bench::write(out, &source, &filter, bench::ROCBLAS),
        Format::HipblasltBench => bench::write(out, &source, &filter, bench::HIPBLASLT),
    }
}
