"""Times `replay` against the program: on many launches, on memory that nothing touches, and on kernels that spin.

Usage: tests/with-rocm python3 -B benches/replay_cost.py HIPTAPE [OTHER_HIPTAPE...]
"""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import truediv
from pathlib import Path
from statistics import median

from bench import table
from processes import Setting, paired, run

REPEATS = 5


@dataclass(frozen=True)
class Case:
    title: str
    program: str
    arguments: Sequence[str]
    line: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)


CASES = [
    Case("A million launches, with kernels skipped", "workload", ["launch"], "1000000", {"SOFTGPU_EXECUTE": "0"}),
    Case("1 MiB, of which kernels use 4 bytes", "replayed", ["untouched", "1"]),
    Case("The same with 2 GiB", "replayed", ["untouched", "2048"]),
    Case("A kernel spins on a flag for 10 ms, five times", "replayed", ["spins", "10"]),
    Case("The same for 500 ms", "replayed", ["spins", "500"]),
]


def cells(setting: Setting, case: Case, hiptapes: Sequence[str]) -> list[str]:
    program, trace = [setting.compile(case.program), *case.arguments], setting.new_trace()
    run(setting.recorded(trace, [], program), case.line, case.variables)
    commands = [(program, case.line), *(([hiptape, "replay", str(trace)], "") for hiptape in hiptapes)]
    turns = ([run(command, line, case.variables) for command, line in commands] for _ in range(REPEATS))
    plain, *replays = zip(*turns, strict=True)
    ratios = (
        paired(truediv, *([getattr(usage, clock) for usage in usages] for usages in [replay, plain]))
        for replay in replays
        for clock in ["wall_s", "cpu_s"]
    )
    return [case.title, f"{median(usage.wall_s for usage in plain):.2f}", *(f"{ratio:.2f}x" for ratio in ratios)]


def main() -> None:
    hiptapes = [str(Path(path).resolve()) for path in sys.argv[1:]]
    if not hiptapes:
        sys.exit(__doc__)
    titles = [f"{Path(path).name} replay, {clock}" for path in hiptapes for clock in ["wall", "CPU"]]
    with tempfile.TemporaryDirectory(prefix="hiptape-bench-") as folder:
        setting = Setting(Path(hiptapes[0]), Path(folder), 1, {}, None)
        table(["Program", "Wall, s", *titles], (cells(setting, case, hiptapes) for case in CASES))
    print("The target is 1.3 times the program's wall time.")


if __name__ == "__main__":
    main()
