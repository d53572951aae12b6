"""Writes the declarations of HIP, hiprtc and MIOpen from the installed ROCm's headers and libraries.

    tests/with-rocm python3 formats/api/extract/from_headers.py 7.2.4

Fails, naming them, if a library exports functions that neither its headers nor undeclared_*.h declare.
For a ROCm outside the compiler's search paths, set CPATH and add --clang='clang -B/opt/rocm/lib'.
"""

import argparse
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
FLAGS = ("-D__HIP_PLATFORM_AMD__", "-DMIOPEN_BETA_API", f"-I{Path(__file__).resolve().parent}")

# Name, file, and the exports that are API. HIP comes first, so that it owns the types that both use.
LIBRARIES = (
    ("hip", "libamdhip64.so", re.compile(r"(?!__gnu_|amd_dbgapi_)")),
    ("hiprtc", "libhiprtc.so", re.compile(r"hiprtc")),
    ("miopen", "libMIOpen.so", re.compile(r"miopen(?!_sqlite)")),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("version", help="the ROCm release, which the headers do not state")
    parser.add_argument("--clang", default="clang-22", help="the compiler's command (default: %(default)s)")
    parser.add_argument("--output", type=Path, default=API_DIRECTORY, help="a directory (default: formats/api)")
    arguments = parser.parse_args()

    compiler = Compiler([*shlex.split(arguments.clang), *FLAGS], HEADERS)
    try:
        describer = Describer(compiler)
        apis = [
            describer.describe(name, arguments.version, set(filter(is_api.match, compiler.exported_functions(file))))
            for name, file, is_api in LIBRARIES
        ]
        for api in apis:
            api.write(arguments.output)
    except (ExtractError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
