"""Times `dump` on a million launches, and `export --format dot` on two numbers of a graph's updates.

Usage: tests/with-rocm python3 -B benches/printing.py HIPTAPE [OLDER_HIPTAPE]
With an older build, it also checks that both print the same.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from processes import Setting, run

LAUNCHES = 1_000_000
UPDATES = [1000, 4000]


def digest(command: Sequence[str]) -> str:
    hasher = hashlib.sha256()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as printer:
        assert printer.stdout
        while piece := printer.stdout.read(1 << 20):
            hasher.update(piece)
    return hasher.hexdigest()


def row(title: str, builds: Sequence[str], words: Sequence[str]) -> float:
    """Prints it, and returns the newer build's CPU time."""
    newer, *older = (run([build, *words]).cpu_s for build in builds)
    cells = [title, f"{newer:.2f}", "", "", ""]
    if older:
        is_same = len({digest([build, *words]) for build in builds}) == 1
        cells[2:] = [f"{older[0]:.2f}", f"{older[0] / newer:.1f}x", "yes" if is_same else "**no**"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return newer


def main() -> None:
    builds = sys.argv[1:]
    os.environ["SOFTGPU_EXECUTE"] = "0"
    print("| Command | CPU, s | The older build, s | Times as fast | The same output |\n|" + " --- |" * 5)
    with tempfile.TemporaryDirectory(prefix="hiptape-bench-") as folder:
        # Both builds can read what the older one records.
        setting = Setting(Path(builds[-1]), Path(folder), 1, {}, None)
        trace = setting.new_trace()
        run(setting.recorded(trace, [], [setting.compile("workload"), "launch"]), str(LAUNCHES))
        for form in [[], ["--json"]]:
            row(f"`{' '.join(['dump', *form])}`, {LAUNCHES:,} launches", builds, ["dump", str(trace), *form])
        times = []
        for count in UPDATES:
            run(setting.recorded(trace, [], [setting.compile("updates"), str(count)]))
            title = f"`export --format dot`, {count:,} updates"
            times.append(row(title, builds, ["export", str(trace), "--format", "dot"]))
    print(f"\n{UPDATES[1] // UPDATES[0]} times the updates take {times[1] / times[0]:.1f} times as long to export.")


if __name__ == "__main__":
    main()
