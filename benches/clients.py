"""Real programs, for the slowdown from end to end."""

import json
import subprocess
from pathlib import Path

from processes import Setting

CLIENTS = {
    "rocblas-bench, saxpy": "rocblas-bench -f axpy -r f32_r -n 64 -i 1000",
    "MIOpenDriver, activation": "MIOpenDriver activ -n 2 -c 3 -H 8 -W 8 -m 2 --iter 10",
    "MIOpenDriver, batch norm": "MIOpenDriver bnorm -n 4 -c 3 -H 8 -W 8 -m 1 -F 1 -s 1 -r 1 --iter 10",
    "MIOpenDriver, convolution": "MIOpenDriver conv -n 1 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 --iter 10",
    "rocblas-bench, sgemm": "rocblas-bench -f gemm -r f32_r -m 100 -n 70 -k 50 -i 1",
}


def client_variables(folder: Path) -> dict[str, str]:
    # Debian's build lacks the sources of the Winograd kernels.
    return {"SOFTGPU_EXECUTE": "1", "MIOPEN_USER_DB_PATH": str(folder / "miopen"), "MIOPEN_DEBUG_CONV_WINOGRAD": "0"}


def stored_code(setting: Setting, trace: Path) -> list[str]:
    """How many bundles the program registered, and how many bundles and modules the trace holds."""

    def read(*arguments: str) -> str:
        return subprocess.run([setting.hiptape, *arguments, trace], capture_output=True, text=True, check=True).stdout

    registered = read("dump", "--json").count('"name":"__hipRegisterFatBinary"')
    return [str(registered), str(json.loads(read("info", "--json"))["code_objects"])]
