"""Times `replay --cpu` on one core and on two, and `check`, for three kernels on each model of GPU.

Usage: tests/with-rocm python3 -B benches/emulator.py HIPTAPE [FOLDER]

A FOLDER keeps the traces for the next run.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parent / "programs/kernels.hip"
MODELS = ["gfx90a", "gfx942", "gfx1100"]
KERNELS = ["gemm", "reduction", "elementwise"]
REPEATS = 2


def record(hiptape: str, folder: Path, model: str, kernel: str) -> tuple[Path, int]:
    """A trace, and the instructions of whole waves that its kernel ran."""
    program, trace = folder / "kernels", folder / f"{model}-{kernel}.hiptape"
    log = trace.with_suffix(".log")
    if not program.exists():
        targets = [f"--offload-arch={target}" for target in MODELS]
        subprocess.run(["hipcc", "-O2", *targets, SOURCE, "-o", program], check=True)
    if not log.exists():
        variables = os.environ | {"SOFTGPU_TARGET": model, "SOFTGPU_LOG": "1"}
        command = [hiptape, "record", "--force", "-o", str(trace), "--", str(program), kernel]
        log.write_text(subprocess.run(command, check=True, capture_output=True, text=True, env=variables).stderr)
    return trace, sum(map(int, re.findall(rf"ran (\d+) instructions .*{kernel}", log.read_text())))


def seconds(command: list[str], cores: int) -> float:
    chosen = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    started = time.monotonic()
    subprocess.run(["taskset", "-c", chosen, *command], check=True, capture_output=True)
    return time.monotonic() - started


def measure(hiptape: str, folder: Path) -> None:
    print(
        "| Model | Kernel | Million instructions a second, on one core | Two cores, times as fast | `check`, times as long |"
    )
    print("| --- | --- | --- | --- | --- |")
    for model in MODELS:
        for kernel in KERNELS:
            trace, instructions = record(hiptape, folder, model, kernel)
            replay, check = [hiptape, "replay", "--cpu", str(trace)], [hiptape, "check", str(trace)]
            rounds = [[seconds(replay, 1), seconds(replay, 2), seconds(check, 1)] for _ in range(REPEATS)]
            one, two, checked = map(min, zip(*rounds, strict=True))
            print(
                f"| {model} | {kernel} | {instructions / one / 1e6:.0f} | {one / two:.2f} | {checked / one:.1f} |",
                flush=True,
            )


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="hiptape-bench-") as folder:
        measure(sys.argv[1], Path(sys.argv[2] if len(sys.argv) > 2 else folder))


if __name__ == "__main__":
    main()
