"""Writes the declarations of HIP, hiprtc and MIOpen, or of the math libraries, or of RCCL, from the installed ROCm.

    tests/with-rocm python3 formats/api/extract/from_headers.py 7.2.4
    tests/with-rocm --frameworks python3 formats/api/extract/from_headers.py --math 7.2.4
    tests/with-rocm --frameworks python3 formats/api/extract/from_headers.py --rccl 7.2.4

Fails, naming them, if a library exports functions that neither its headers nor undeclared_*.h declare.
For a ROCm outside the compiler's search paths, set CPATH and add --clang='clang -B/opt/rocm/lib'.
"""

import argparse
import json
import re
import shlex
import sys
from pathlib import Path

from describe import Describer
from model import API_DIRECTORY, ExtractError
from toolchain import Compiler

HEADERS = (
    "hip/hip_runtime_api.h",
    "hip/hip_ext.h",
    "hip/hip_gl_interop.h",
    "hip/hiprtc.h",
    "hip/library_types.h",
    "undeclared_hip.h",
    "undeclared_miopen.h",
)
FLAGS = (
    "-D__HIP_PLATFORM_AMD__",
    "-DMIOPEN_BETA_API",
    "-DROCBLAS_BETA_FEATURES_API",
    f"-I{Path(__file__).resolve().parent}",
)

# Name, file, and the exports that are API. HIP comes first, so that it owns the types that both use.
LIBRARIES = (
    ("hip", "libamdhip64.so", re.compile(r"(?!__gnu_|amd_dbgapi_)")),
    ("hiprtc", "libhiprtc.so", re.compile(r"hiprtc")),
    ("miopen", "libMIOpen.so", re.compile(r"miopen(?!_sqlite)")),
)

MATH_HEADERS = (
    "rocblas/rocblas.h",
    "hipblas/hipblas.h",
    "hipblaslt/hipblaslt-ext-op.h",
    "undeclared_blas.h",
    "hipsolver/hipsolver.h",
    "hipfft/hipfftXt.h",
    "hipfft/hipfftMp.h",
    "hiprand/hiprand.h",
    "hipsparse/hipsparse.h",
)
MATH_LIBRARIES = ("rocblas", "hipblas", "hipblaslt", "hipsolver", "hipfft", "hiprand", "hipsparse")


def write_runtime(compiler: Compiler, version: str, output: Path) -> None:
    describer = Describer(compiler)
    apis = [
        describer.describe(name, version, set(filter(is_api.match, compiler.exported_functions(file))))
        for name, file, is_api in LIBRARIES
    ]
    for api in apis:
        api.write(output)


def types_of_hip() -> set[str]:
    hip = json.loads((API_DIRECTORY / "hip/declarations.json").read_text())
    return {*hip["handles"], *(declared["name"] for declared in hip["enums"] + hip["structs"])}


def write_rccl(compiler: Compiler, version: str, output: Path) -> None:
    symbols = set(filter(re.compile(r"(nccl|rccl|msccl)[A-Z]").match, compiler.exported_functions("librccl.so")))
    Describer(compiler).describe_alone("rccl", version, symbols, types_of_hip()).write(output)


def write_math(compiler: Compiler, version: str, output: Path) -> None:
    describer, of_hip = Describer(compiler), types_of_hip()
    for name in MATH_LIBRARIES:
        exported = compiler.exported_functions(f"lib{name}.so")
        symbols = {symbol for symbol in exported if symbol.startswith(name[:7]) or "copyMatmul" in symbol}
        describer.describe_alone(name, version, symbols, of_hip).write(output, is_catalogued=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("version", help="the ROCm release, which the headers do not state")
    parser.add_argument("--math", action="store_true", help=f"describe {', '.join(MATH_LIBRARIES)}")
    parser.add_argument("--rccl", action="store_true", help="describe RCCL")
    parser.add_argument("--clang", default="clang-22", help="the compiler's command (default: %(default)s)")
    parser.add_argument("--output", type=Path, default=API_DIRECTORY, help="a directory (default: formats/api)")
    arguments = parser.parse_args()

    headers: tuple[str, ...]
    write, headers = (write_math, MATH_HEADERS) if arguments.math else (write_runtime, HEADERS)
    if arguments.rccl:
        write, headers = write_rccl, ("undeclared_rccl.h",)
    try:
        write(Compiler([*shlex.split(arguments.clang), *FLAGS], headers), arguments.version, arguments.output)
    except (ExtractError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
