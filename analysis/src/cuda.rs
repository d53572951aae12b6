//! CUDA's names for HIP's functions, which is what the source of a ported program says.

use hiptape_formats::api::Model;

/// The HIP function that a CUDA function's whole name stands for, in any letter case.
pub fn hip_function(cuda: &str) -> Option<&'static str> {
    let versioned = cuda.to_lowercase();
    let name = versioned.strip_suffix("_v2").unwrap_or(&versioned);
    let mut irregular = include_str!("../data/cuda-functions.txt").lines().filter_map(|line| line.split_once(' '));
    let regular = |name: &str| {
        let hip = format!("hip{}", name.strip_prefix("cuda").or(name.strip_prefix("cu"))?);
        Model::names().find(|own| own.eq_ignore_ascii_case(&hip))
    };
    irregular
        .find(|(own, _)| own.eq_ignore_ascii_case(name))
        .map(|(_, hip)| hip)
        .or_else(|| regular(&versioned))
        .or_else(|| regular(name))
}

#[cfg(test)]
mod tests {
    #[test]
    fn cuda_names_become_hips() {
        let names = ["cudaMemcpyAsync", "cuMemcpyHtoD_v2", "CUMEMALLOC_V2", "cumsum"].map(super::hip_function);
        assert_eq!(names, [Some("hipMemcpyAsync"), Some("hipMemcpyHtoD"), Some("hipMalloc"), None]);
    }
}
