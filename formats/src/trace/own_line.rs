//! Tells the program's own source lines from those of the packages, libraries and headers that it uses.

use super::facts::{Facts, StackFrame};
use crate::ids::StackId;

/// The object of each Python frame.
const PYTHON: &str = "python";

/// A source file or a library whose path starts so is someone else's.
const FOREIGN_ROOTS: [&str; 9] = [
    "/usr/lib/",
    "/usr/lib64/",
    "/lib/",
    "/lib64/",
    "/usr/include/",
    "/usr/local/include/",
    "/opt/rocm",
    "/opt/amdgpu",
    "/rustc/",
];

/// And so is one whose path has any of these in it.
const FOREIGN_FOLDERS: [&str; 16] = [
    "/site-packages/",
    "/dist-packages/",
    "/lib/python3",
    "/lib64/python3",
    // Python that PyTorch's compiler writes.
    "/torchinductor_",
    // What compilers and the C library bring.
    "/include/c++/",
    "/lib/clang/",
    "/lib/gcc/",
    "/sysdeps/",
    "/.cargo/registry/",
    // Where conda's packages were built.
    "/conda-bld/",
    "/feedstock_root/",
    "/src/conda/",
    // ROCm, wherever it is installed or was built.
    "/rocm/include/",
    "/rocm/lib/",
    "/lib/hipfort/",
];

/// Each has its headers in `include/NAME`, or its code in `libNAME.so`.
const FOREIGN_LIBRARIES: &str = "amd_comgr amdhip64 c c++ ck ck_tile ffi gfortran gomp hip hipblas hipblaslt hipcub hipdnn \
    hipdnn_backend hipfft hipfort hiprand hiprtc hipsolver hipsparse hipsparselt hiptensor hsa hsa-runtime64 migraphx \
    miopen mpi omp omptarget pthread rccl rocalution rocblas rocfft rocprim rocrand rocshmem rocsolver rocsparse rocwmma \
    stdc++ thrust";

fn is_foreign_library(name: &str) -> bool {
    FOREIGN_LIBRARIES.split(' ').any(|known| known.eq_ignore_ascii_case(name))
}

fn is_in_foreign_folder(path: &str) -> bool {
    FOREIGN_ROOTS.iter().any(|root| path.starts_with(root)) || FOREIGN_FOLDERS.iter().any(|part| path.contains(part))
}

fn is_foreign_source(path: &str) -> bool {
    // Python names code that has no file so. Only what was typed at a prompt is the user's.
    let is_typed = || ["<stdin", "<python-input-", "<ipython-input-"].iter().any(|start| path.starts_with(start));
    let mut included = path.split("/include/").skip(1).filter_map(|rest| Some(rest.split_once('/')?.0));
    path.starts_with('<') && !is_typed() || is_in_foreign_folder(path) || included.any(is_foreign_library)
}

/// Whether none of an executable's or a library's code is the program's own, whatever its line tables say.
pub fn is_foreign_object(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    let stem = name.split('.').next().unwrap_or_default();
    let is_python = ["python", "python3", "libpython3"].contains(&stem);
    is_python || is_in_foreign_folder(path) || stem.strip_prefix("lib").is_some_and(is_foreign_library)
}

impl StackFrame {
    pub fn of_python(file: String, function: String, line: Option<u32>) -> Self {
        Self { object: PYTHON.into(), function: Some(function), file: Some(file), line, ..Self::default() }
    }

    pub fn is_python(&self) -> bool {
        self.object == PYTHON && self.offset == 0
    }

    pub fn is_own(&self) -> bool {
        // A kernel's stub has the line of the kernel's definition, not that of the launch.
        let is_stub = || self.function.as_ref().is_some_and(|name| name.contains("__device_stub__"));
        let has_own_line = self.line.is_some() && self.file.as_ref().is_some_and(|file| !is_foreign_source(file));
        has_own_line && !self.foreign && (self.is_python() || !is_foreign_object(&self.object) && !is_stub())
    }

    /// `FILE:LINE`
    pub fn place(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?, self.line?))
    }

    /// The innermost of these that is in the program's own code. Where there are Python frames only they count, so that
    /// a call has the same line with its native stack as without.
    pub fn own_among(frames: &[Self]) -> Option<&Self> {
        frames[frames.iter().position(Self::is_python).unwrap_or(0)..].iter().find(|frame| frame.is_own())
    }
}

impl Facts {
    /// The innermost frame of a stack that is in the program's own code.
    pub fn own_frame(&self, stack: StackId) -> Option<&StackFrame> {
        StackFrame::own_among(self.stacks.get(&stack)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn python(file: &str) -> StackFrame {
        StackFrame::of_python(file.into(), "run".into(), Some(1))
    }

    fn native(object: &str, file: &str) -> StackFrame {
        StackFrame { object: object.into(), offset: 1, ..python(file) }
    }

    #[test]
    fn packages_headers_and_libraries_are_not_the_programs_own() {
        let own = [
            python("/usr/src/app/train.py"),
            python("/tmp/ipykernel_7/12.py"),
            python("<stdin>"),
            native("/work/build/librocket.so", "/work/include/solver/hip.h"),
            native("/work/python_bindings.so", "/work/lib/step.f90"),
        ];
        let foreign = [
            python("/work/.venv/lib/python3.12/site-packages/torch/nn/module.py"),
            python("/opt/conda/envs/a/lib/python3.9/threading.py"),
            python("<frozen runpy>"),
            python("<string>"),
            python("/tmp/torchinductor_me/ab/cab.py"),
            native("/work/app", "/home/me/sdk/include/rocprim/device/device_scan.hpp"),
            native("/work/app", "/opt/gcc/include/c++/15/bits/std_function.h"),
            native("/home/me/build/libMIOpen.so.1", "/home/me/source/handle.cpp"),
            native("/home/me/bin/python3.12", "/tmp/build/Python/ceval.c"),
            native("/lib/x86_64-linux-gnu/libblas.so.3", "./src/gemm.c"),
        ];
        own.iter().for_each(|frame| assert!(frame.is_own(), "{frame:?}"));
        foreign.iter().for_each(|frame| assert!(!frame.is_own(), "{frame:?}"));
    }
}
