//! The families of BLAS. Each has a function for every type of number, form of batch and width of integer, in both
//! rocBLAS and hipBLAS, which spell the same names differently.

/// What stands before a family's name for the types of its numbers.
const TYPES: [&str; 19] =
    ["", "s", "d", "c", "z", "h", "bf", "cs", "zd", "sc", "dz", "is", "id", "ic", "iz", "hsh", "hss", "tst", "tss"];

/// A function's name, taken apart.
pub struct FamilyName {
    /// The types and the family: `sgemm`.
    stem: String,
    /// Nothing, `_batched` or `_strided_batched`, as rocBLAS writes them.
    pub batching: &'static str,
    /// It takes its types as arguments.
    pub is_ex: bool,
    /// Its integers have 64 bits.
    pub is_64: bool,
}

/// Only the letters and digits, in lower case.
fn reduced(name: &str) -> String {
    name.replace('_', "").to_ascii_lowercase()
}

impl FamilyName {
    pub fn of(function: &str) -> Self {
        let mut stem = reduced(function.get("rocblas".len()..).unwrap_or_default());
        let mut take = |end: &str| stem.ends_with(end).then(|| stem.truncate(stem.len() - end.len())).is_some();
        let [is_64, _, is_ex, is_batched, is_strided] = ["64", "withflags", "ex", "batched", "strided"].map(&mut take);
        let batching = ["", "_batched", "_strided_batched"][usize::from(is_batched) + usize::from(is_strided)];
        Self { stem, batching, is_ex, is_64 }
    }

    /// `gemm` is the whole family, and `gemm.batched` or `gemm.ex` a part of it.
    pub fn is_in(&self, family: &str) -> bool {
        let (family, part) = family.split_once('.').unwrap_or((family, ""));
        let is_in_part = match part {
            "batched" => !self.batching.is_empty(),
            "single" => self.batching.is_empty(),
            "ex" => self.is_ex,
            "typed" => !self.is_ex,
            _ => true,
        };
        is_in_part && self.stem.strip_suffix(family).is_some_and(|types| TYPES.contains(&types))
    }
}

/// What a family's notes call a parameter: `a` for `A` and `AP`, and `batchcount` for `batch_count`.
pub fn family_parameter(name: &str) -> String {
    match reduced(name).as_str() {
        matrix @ ("ap" | "bp" | "cp") => &matrix[..1],
        "trans" => "transa",
        "results" => "result",
        other => other,
    }
    .into()
}
