//! What each status of ROCm's libraries means, found by any name or number that a user may have for it.

use crate::arguments::{Decoded, Shown};
use crate::follow::Ending;
use anyhow::{Result, bail};
use std::sync::LazyLock;

/// How each library's names start, once they are reduced to lower-case letters and digits. Longer ones come first.
const PREFIXES: &[(&str, &[&str])] = &[
    ("rocBLAS", &["rocblas"]),
    ("hipSPARSE", &["hipsparse", "cusparse"]),
    ("hipFFT", &["hipfft", "cufft"]),
    ("hipRAND", &["hiprand", "curand"]),
    ("RCCL", &["rccl", "nccl"]),
    ("hipBLAS", &["hipblas", "cublas"]),
    ("hipSOLVER", &["hipsolver", "cusolver"]),
    ("hipDNN", &["hipdnn", "cudnn"]),
    ("hiprtc", &["hiprtc", "nvrtc"]),
    ("MIOpen", &["miopen"]),
    ("HIP", &["hip", "cuda"]),
];
/// A name that is less alike than this is no near miss.
const MIN_SIMILARITY: f64 = 0.6;

pub struct Status {
    pub library: &'static str,
    pub number: u64,
    /// Its own name, then deprecated ones and CUDA's.
    pub names: Vec<&'static str>,
    pub meaning: &'static str,
    pub causes: &'static str,
    pub next: &'static str,
}

static STATUSES: LazyLock<Vec<Status>> = LazyLock::new(|| {
    let entries = include_str!("../data/statuses.txt").split("\n\n").skip(1);
    let mut statuses: Vec<_> =
        entries.flat_map(|entry| parse(entry).unwrap_or_else(|| panic!("malformed: {entry}"))).collect();
    statuses.sort_by_key(|status| status.library != "HIP");
    statuses
});

fn parse(entry: &'static str) -> Option<Vec<Status>> {
    let lines: Vec<_> = entry.lines().map(str::trim).collect();
    let (heads, &[meaning, causes, next]) = lines.split_last_chunk()?;
    let status = |head: &&'static str| {
        let mut words = head.split(' ');
        Some(Status {
            library: words.next()?,
            number: words.next()?.parse().ok()?,
            names: words.collect(),
            meaning,
            causes,
            next,
        })
    };
    heads.iter().map(status).collect()
}

/// The library that a name's prefix points to, and the rest of the name.
fn reduce(name: &str) -> (Option<&'static str>, String) {
    let letters: String = name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    let mut prefixes =
        PREFIXES.iter().flat_map(|&(library, prefixes)| prefixes.iter().map(move |prefix| (library, prefix)));
    let (library, rest) = prefixes
        .find_map(|(library, prefix)| Some((Some(library), letters.strip_prefix(prefix)?)))
        .unwrap_or((None, &letters));
    (library, ["error", "status"].iter().find_map(|word| rest.strip_prefix(word)).unwrap_or(rest).into())
}

/// Every status that `query` can mean. The error for none suggests the nearest.
pub fn find(query: &str) -> Result<Vec<&'static Status>> {
    let (library, sought) = reduce(query);
    let number = match sought.strip_prefix("0x") {
        _ if query.trim_start().starts_with('-') => None,
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => sought.parse().ok(),
    };
    let candidates = || STATUSES.iter().filter(|status| library.is_none_or(|library| library == status.library));
    let is_it =
        |status: &&Status| number == Some(status.number) || status.names.iter().any(|name| reduce(name).1 == sought);
    let found: Vec<_> = candidates().filter(is_it).collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let names = candidates().flat_map(|status| status.names.iter().map(|name| (status.names[0], reduce(name).1)));
    let scored = names.map(|(own, name)| (strsim::normalized_damerau_levenshtein(&name, &sought), own));
    match scored.filter(|(score, _)| *score >= MIN_SIMILARITY).min_by(|a, b| b.0.total_cmp(&a.0)) {
        Some((_, nearest)) => bail!("no status is named `{query}`; did you mean {nearest}?"),
        None => bail!("`{query}` is no status of HIP, or of a library that hiptape records"),
    }
}

pub fn of_call(call: &Decoded) -> Option<&'static str> {
    let (Ending::Failed(_), Some(Shown::Constant(name))) = (call.ending, &call.result) else { return None };
    STATUSES.iter().find(|status| status.names.iter().any(|own| own == name)).map(|status| status.meaning)
}

#[cfg(test)]
mod tests {
    use super::*;
    use hiptape_formats::api::{Library, Model, Type};

    fn names(query: &str) -> Vec<&'static str> {
        find(query).unwrap().iter().map(|status| status.names[0]).collect()
    }

    #[test]
    fn every_status_in_the_model_is_explained_under_its_number() {
        let model = Model::builtin();
        // hipBLASLt returns hipBLAS's.
        for library in Library::ALL.into_iter().filter(|it| !it.status_type().is_empty() && *it != Library::Hipblaslt) {
            let Some(Type::Enum(id)) = model.type_named(library.status_type()) else { panic!("{library:?}") };
            for (name, number) in &model[*id].values {
                let found: Vec<_> = find(name).unwrap().iter().map(|status| (status.library, status.number)).collect();
                assert_eq!(found, [(library.name(), *number as u64)], "{name}");
            }
        }
    }

    #[test]
    fn a_status_is_found_however_it_is_spelled() {
        let spellings = [
            "HIPERROROUTOFMEMORY",
            "out of memory",
            "OutOfMemory",
            "CUDA_ERROR_OUT_OF_MEMORY",
            "cudaErrorMemoryAllocation",
            "hip error 2",
        ];
        spellings.into_iter().for_each(|spelling| assert_eq!(names(spelling)[0], "hipErrorOutOfMemory", "{spelling}"));
        assert_eq!(names("hipErrorOutOfMemory").len(), 1);
        assert_eq!(names("CUBLAS_STATUS_ALLOC_FAILED"), ["HIPBLAS_STATUS_ALLOC_FAILED"]);
        assert_eq!(names("NVRTC_ERROR_COMPILATION"), ["HIPRTC_ERROR_COMPILATION"]);
        assert_eq!(names("0x2bc"), ["hipErrorIllegalAddress"]);
    }

    #[test]
    fn a_bare_number_lists_each_library() {
        let libraries: Vec<_> = find("0").unwrap().iter().map(|status| status.library).collect();
        assert!(libraries[0] == "HIP" && PREFIXES.iter().all(|(library, _)| libraries.contains(library)));
    }

    #[test]
    fn a_near_miss_gets_a_suggestion() {
        let message = |query| find(query).err().unwrap().to_string();
        assert!(message("hipErrorIlegalAdress").ends_with("did you mean hipErrorIllegalAddress?"));
        assert!(message("-1").contains("is no status") && message("").contains("is no status"));
    }
}
