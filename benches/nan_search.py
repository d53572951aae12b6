"""Times `replay --find-nan` on a JAX training loop, with two sizes of JAX's pool.

Usage: tests/with-rocm --frameworks python3 -B benches/nan_search.py HIPTAPE
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

PROGRAM = Path(__file__).resolve().parent.parent / "tests/programs/frameworks/in_jax.py"
# JAX's pool is this share of the GPU's memory.
SHARES = [0.004, 0.04]
REPEATS = 3


def seconds(command: list[str]) -> float:
    started = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - started


def measure(hiptape: str, trace: str, share: float) -> list[float]:
    """The seconds of a plain replay, and of a search."""
    pool = {"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "XLA_PYTHON_CLIENT_MEM_FRACTION": str(share)}
    record = [hiptape, "record", "--force", "-o", trace, "--", "python3", "-B", str(PROGRAM)]
    subprocess.run(record, check=True, capture_output=True, env=os.environ | pool)
    commands = [[hiptape, "replay", trace, *options] for options in [[], ["--find-nan"]]]
    return [median(seconds(command) for _ in range(REPEATS)) for command in commands]


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="hiptape-bench-") as folder:
        rows = [measure(sys.argv[1], f"{folder}/jax.hiptape", share) for share in SHARES]
    print("| JAX's pool, of the GPU's memory | `replay`, s | `--find-nan`, s | The search alone, s |")
    print("| --- | --- | --- | --- |")
    for share, (plain, search) in zip(SHARES, rows, strict=True):
        print(f"| {share:.1%} | {plain:.1f} | {search:.1f} | {search - plain:.1f} |")
    print(f"\nTen times the pool takes {rows[1][1] / rows[0][1]:.2f} times as long to search. The target is 1.5.")


if __name__ == "__main__":
    main()
