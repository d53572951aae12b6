"""Measures what recording, replaying and reading cost, on the real HIP runtime. Prints tables in Markdown."""

import argparse
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import sub, truediv
from pathlib import Path
from statistics import median

from clients import CLIENTS, client_variables, stored_code
from processes import Setting, Usage, Variant, paired, run, take_turns

DEFAULTS: list[str] = []
UNTIMED = ["--no-device-time"]
UPLOAD_BYTES = 64 << 20
REPEATS = 3
# A process keeps its luck with addresses and cores for life, which can make HIP's launches a third slower.
STARTS = 5


@dataclass(frozen=True)
class Target:
    what: str
    figure: float
    unit: str
    bound: float
    is_ceiling: bool = True

    def cells(self) -> list[str]:
        holds = self.figure <= self.bound if self.is_ceiling else self.figure >= self.bound
        bound = f"{'at most' if self.is_ceiling else 'at least'} {self.bound:.3g}"
        return [self.what, f"{self.figure:.3g}{self.unit}", bound, "yes" if holds else "**no**"]


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in chain([titles, ["---"] * len(titles)], rows):
        print(f"| {' | '.join(cells)} |", flush=True)
    print()


def compare(
    setting: Setting,
    title: str,
    variants: dict[str, Variant],
    turns: int,
    rounds: int,
    unit: str,
    pause_s: float = 0,
    starts: int = 1,
) -> None:
    for _ in range(starts):
        take_turns(setting, list(variants.values()), turns * setting.scale, rounds, pause_s)
    size = {"ns": 1, "ms": 1e6}[unit]

    def cells(name: str, variant: Variant) -> list[str]:
        threads = 2 if "two-threads" in variant.arguments else 1
        collector = f"{variant.collector_s * 1e9 / size / variant.rounds / threads:.0f}" if variant.calls else ""
        return [name, f"{median(variant.cpu_ns) / size:.0f}", f"{median(variant.wall_ns) / size:.0f}", collector]

    table([title, f"CPU, {unit}", f"Wall, {unit}", f"Collector, {unit}"], (cells(*item) for item in variants.items()))


def common_variants(kind: str) -> dict[str, Variant]:
    return {
        "plain": Variant([kind]),
        "`AMD_LOG_LEVEL=3`, discarded": Variant([kind], logs=True),
        "recorded": Variant([kind], DEFAULTS),
        "`--no-device-time`": Variant([kind], UNTIMED),
        "`--light`": Variant([kind], ["--light"]),
    }


def calls(setting: Setting) -> Iterator[Target]:
    variants, two = common_variants("get-device"), Variant(["get-device", "two-threads"], DEFAULTS)
    more = {"two threads, recorded": two, "the floor": Variant(["floor"])}
    compare(setting, "hipGetDevice", variants | more, 30, 100_000, "ns", starts=STARTS)
    plain, recorded = variants["plain"], variants["recorded"]
    yield Target("hipGetDevice, recorded over plain", paired(truediv, recorded.cpu_ns, plain.cpu_ns), "x", 2.3)
    yield Target("The same on two threads, over one", paired(truediv, two.cpu_ns, recorded.cpu_ns), "x", 1.2)
    rate = recorded.calls / recorded.collector_s / 1e6
    yield Target("The collector, on hipGetDevice", rate, " million calls per CPU-second", 5, is_ceiling=False)


def launches(setting: Setting) -> Iterator[Target]:
    variants = common_variants("launch")
    timed, pinned = Variant(["launch", "timed"]), Variant(["launch", "pinned"], UNTIMED)
    more = {"plain, with HIP timing its commands": timed, "`--no-device-time`, 1 GiB pinned": pinned}
    compare(setting, "A launch (three calls)", variants | more, 100, 4000, "ns", starts=STARTS)
    plain, recorded, untimed = variants["plain"], variants["recorded"], variants["`--no-device-time`"]
    yield Target("A launch, `--no-device-time` over plain", paired(truediv, untimed.cpu_ns, plain.cpu_ns), "x", 1.25)
    series = (variant.cpu_ns for variant in [recorded, timed, untimed, plain])
    added = paired(lambda recorded, timed, untimed, plain: (recorded - untimed) - (timed - plain), *series)
    yield Target("Device times, above HIP's own cost", added, " ns per launch", 150)
    yield Target("A launch with 1 GiB pinned, over without", paired(truediv, pinned.cpu_ns, untimed.cpu_ns), "x", 1.1)
    yield Target("Trace size, `--no-device-time`", untimed.trace_bytes / untimed.rounds, " bytes per launch", 16)
    yield Target("Trace size, with device times", recorded.trace_bytes / recorded.rounds, " bytes per launch", 24)
    rate = recorded.calls / recorded.collector_s / 1e6
    yield Target("The collector, on timed launches", rate, " million calls per CPU-second", 5, is_ceiling=False)


def lines(setting: Setting) -> Iterator[Target]:
    """What a launch's line adds is measured against a hiptape that records none."""
    for title, from_python in [("A launch from C++", False), ("A launch from 30 Python frames", True)]:
        flags = {"plain": None, "recorded": DEFAULTS, "`--no-device-time`": UNTIMED, "`--stacks`": ["--stacks"]}
        variants = {name: Variant(["launch"], own, from_python=from_python) for name, own in flags.items()}
        compared = ["recorded", "`--no-device-time`"] if setting.before else []
        for name in compared:
            variants[f"{name}, before"] = Variant(["launch"], flags[name], False, from_python, setting.before)
        compare(setting, title, variants, 40, 4000, "ns", starts=3 * STARTS)
        for name in compared:
            now, before = variants[name], variants[f"{name}, before"]
            if from_python:
                yield Target(f"{title}, {name}: added", paired(sub, now.cpu_ns, before.cpu_ns), " ns", 1000)
            else:
                share = paired(truediv, now.cpu_ns, before.cpu_ns)
                yield Target(f"{title}, {name}: added", 100 * (share - 1), "%", 3)
            yield Target("The same in the trace", (now.trace_bytes - before.trace_bytes) / now.rounds, " bytes", 2)


def waits(setting: Setting) -> Iterator[Target]:
    """With a large BAR, each wait samples what the last kernels were handed."""
    for title, options, per_wait in [
        ("A launch, with a wait after each", ["wait-each"], 1),
        ("A launch, with a wait after each eighth", ["wait-eighth"], 8),
        ("A launch, with a wait after each 2,000th", [], 0),
    ]:
        arguments = ["launch", *options]
        small, large = Variant(arguments, UNTIMED), Variant([*arguments, "large-bar"], UNTIMED)
        variants = {"plain": Variant(arguments), "`--no-device-time`": small, "the same with a large BAR": large}
        compare(setting, title, variants, 20, 4000, "ns", starts=STARTS)
        added = paired(sub, large.cpu_ns, small.cpu_ns)
        if per_wait:
            yield Target(f"A wait after {per_wait}, added by a large BAR", added * per_wait / 1000, " us", 20)
        else:
            yield Target("A launch, added by a large BAR", added, " ns", 150)


def uploads(setting: Setting) -> Iterator[Target]:
    plain, repeated = Variant(["upload"]), Variant(["upload"], DEFAULTS)
    distinct, light = Variant(["upload", "distinct"], DEFAULTS), Variant(["upload", "distinct"], ["--light"])
    variants = {"plain": plain, "recorded, distinct": distinct, "recorded, repeated": repeated, "`--light`": light}
    # The trace is written behind the program's back, which must not slow the next variant's turn.
    compare(setting, "An upload of 64 MiB", variants, 9, 1, "ms", pause_s=0.3)
    for name, variant, bound in [("distinct", distinct, 1 / 7), ("repeated", repeated, 1 / 3)]:
        share = paired(truediv, plain.wall_ns, variant.wall_ns)
        yield Target(f"Bandwidth of {name} uploads, over plain", share, "x", bound, is_ceiling=False)
    yield Target("Trace of the repeated uploads, over the buffer", repeated.trace_bytes / UPLOAD_BYTES, "x", 1.01)

    kinds = {"plain": [], "plain, and written to a file": ["saved"], "recorded": []}
    in_a_row = {name: Variant(["upload", "distinct", *options]) for name, options in kinds.items()}
    in_a_row["recorded"].record_flags = DEFAULTS
    compare(setting, "Each of eight distinct uploads in a row", in_a_row, 2, 8, "ms", pause_s=0.3)
    share = paired(truediv, in_a_row["plain"].wall_ns, in_a_row["recorded"].wall_ns)
    yield Target("Bandwidth of distinct uploads in a row, over plain", share, "x", 1 / 7, is_ceiling=False)


def start(setting: Setting) -> Iterator[Target]:
    command = [setting.compile("start", "-lMIOpen")]
    recordings = (setting.recorded(setting.new_trace(), DEFAULTS, command) for _ in range(25 * setting.scale))
    after, before = zip(*[(run(recorded), run(command)) for recorded in recordings], strict=True)
    cpu_ms, wall_ms = (
        [[getattr(usage, field) * 1000 for usage in usages] for usages in [after, before]]
        for field in ["cpu_s", "wall_s"]
    )
    cells = zip(["recorded", "plain"], cpu_ms, wall_ms, strict=True)
    table(["Start-up", "CPU, ms", "Wall, ms"], ([name, *(f"{median(ms):.0f}" for ms in both)] for name, *both in cells))
    yield Target("Start-up with HIP and MIOpen, added time", paired(sub, *wall_ms), " ms", 20)


def math(setting: Setting) -> Iterator[Target]:
    """What hooking the math libraries adds, against a build that does not know them."""
    if not setting.before:
        return
    libraries = ["rocblas", "hipblas", "hipblaslt", "hipsolver", "hipfft", "hiprand", "hipsparse"]
    plain = [setting.compile("math", "-Wl,--no-as-needed", *(f"-l{name}" for name in libraries))]
    hooked = setting.recorded(setting.new_trace(), DEFAULTS, plain)
    commands = {"plain": plain, "recorded, not hooked": [str(setting.before), *hooked[1:]], "hooked": hooked}

    def cpu_ms(command: Sequence[str]) -> float:
        return float(subprocess.run(command, capture_output=True, check=True).stdout)

    times = list(zip(*[list(map(cpu_ms, commands.values())) for _ in range(15 * setting.scale)], strict=True))
    rows = ([name, f"{median(ms):.1f}"] for name, ms in zip(commands, times, strict=True))
    table(["Start-up with the math libraries", "CPU, ms"], rows)
    yield Target("Start-up added by hooking them", 100 * paired(sub, times[2], times[1]) / median(times[0]), "%", 5)


def typical(usages: Sequence[Usage]) -> Usage:
    return sorted(usages, key=lambda usage: usage.wall_s)[len(usages) // 2]


def whole_runs(setting: Setting) -> Iterator[Target]:
    """Each command on one trace, and on one of a tenth its size."""
    hiptape, trace, workload = str(setting.hiptape), setting.new_trace(), [setting.compile("workload"), "launch"]
    programs = {"plain": workload, "plain, with HIP timing its commands": [*workload, "timed"]}
    programs["record"] = setting.recorded(trace, DEFAULTS, workload)
    commands = dict(programs)
    for verb in ["replay", "dump", "stats", "doctor"]:
        commands[verb] = [hiptape, verb, str(trace)]
    counts = [100_000 * setting.scale, 1_000_000 * setting.scale]
    runs: list[dict[str, Usage]] = []
    for count in counts:
        usages: dict[str, list[Usage]] = {name: [] for name in commands}
        for repeat in range(REPEATS):
            for name, command in commands.items():
                if name != "dump" or repeat == 0:
                    usages[name].append(run(command, str(count) if name in programs else ""))
        runs.append({name: typical(found) for name, found in usages.items()})
    table(
        ["Launches", *(f"{count:,}: {title}" for count in counts for title in ["CPU, s", "wall, s", "memory, MB"])],
        ([name, *(cell for found in runs for cell in usage_cells(found[name]))] for name in commands),
    )
    large = runs[-1]
    ratio = paired(truediv, *([usage.wall_s for usage in usages[name]] for name in ["replay", "plain"]))
    yield Target("Replay's time, over the program's", ratio, "x", 1.3)
    yield Target("Replay's memory, above the program's", large["replay"].peak_mb - large["plain"].peak_mb, " MB", 100)
    for verb, bound in [("stats", 10), ("doctor", 2)]:
        rate = large["record"].calls / large[verb].wall_s / 1e6
        yield Target(f"`{verb}`", rate, " million calls per second", bound, is_ceiling=False)


def usage_cells(usage: Usage) -> list[str]:
    return [f"{usage.cpu_s:.2f}", f"{usage.wall_s:.2f}", f"{usage.peak_mb:.0f}"]


def growth(setting: Setting) -> Iterator[Target]:
    """Each loop's recording, at two sizes."""
    rows = []
    for name, arguments, turns, rounds in [
        ("hipGetDevice", ["get-device"], 3, 100_000),
        ("The same on two threads", ["get-device", "two-threads"], 3, 100_000),
        ("Launches", ["launch"], 15, 4000),
        ("The same with 1 GiB pinned", ["launch", "pinned"], 15, 4000),
        ("Distinct uploads", ["upload", "distinct"], 1, 1),
        ("Repeated uploads", ["upload"], 1, 1),
    ]:
        small, large = Variant(arguments, DEFAULTS), Variant(arguments, DEFAULTS)
        take_turns(setting, [small], turns * setting.scale, rounds)
        take_turns(setting, [large], 10 * turns * setting.scale, rounds)
        memory = [f"{getattr(small, of):.0f}, {getattr(large, of):.0f}" for of in ["program_mb", "collector_mb"]]
        rows.append([name, f"{sum(large.cpu_ns) / sum(small.cpu_ns):.1f}x", *memory])
    table(["At ten times the size", "CPU time", "Program, MB", "Collector, MB"], rows)
    yield from ()


def clients(setting: Setting) -> Iterator[Target]:
    """Programs that we did not write, with their kernels running."""

    def cells(name: str, command: Sequence[str]) -> list[str]:
        trace, variables = setting.new_trace(), client_variables(setting.folder)
        commands = [command, setting.recorded(trace, DEFAULTS, command)]
        # This fills the client's caches.
        run(command, variables=variables)
        plain, recorded = zip(
            *([run(each, variables=variables) for each in commands] for _ in range(REPEATS)), strict=True
        )
        cpu = paired(truediv, [usage.cpu_s for usage in recorded], [usage.cpu_s for usage in plain])
        wall = paired(truediv, [usage.wall_s for usage in recorded], [usage.wall_s for usage in plain])
        times = [f"{typical(plain).cpu_s:.2f}", f"{cpu:.2f}x", f"{wall:.2f}x"]
        sizes = [f"{recorded[-1].calls:,}", f"{trace.stat().st_size / 1e6:.2f}"]
        return [name, *times, *sizes, *stored_code(setting, trace)]

    titles = [
        "Client",
        "Plain CPU, s",
        "Recorded CPU",
        "Wall",
        "Calls",
        "Trace, MB",
        "Bundles registered",
        "Code stored",
    ]
    table(titles, (cells(name, shlex.split(command)) for name, command in setting.clients.items()))
    yield from ()


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in [calls, launches, lines, waits, uploads, start, math, whole_runs, growth, clients]
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hiptape", type=Path)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; all by default")
    parser.add_argument("--scale", type=int, default=1, help="make every run this many times as long")
    parser.add_argument("--client", action="append", metavar="COMMAND", help="measure this in place of the clients")
    parser.add_argument("--before", type=Path, metavar="HIPTAPE", help="an older build, for `lines` and `math`")
    options = parser.parse_intermixed_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    os.environ["SOFTGPU_EXECUTE"] = "0"
    with tempfile.TemporaryDirectory(prefix="hiptape-bench-") as folder:
        commands = {command: command for command in options.client or []}
        setting = Setting(options.hiptape.resolve(), Path(folder), options.scale, commands or CLIENTS, options.before)
        targets = [target for name in options.sections or SECTIONS for target in SECTIONS[name](setting)]
    if targets:
        table(["What", "Measured", "Target", "Met"], (target.cells() for target in targets))
    print(f"Load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs")


if __name__ == "__main__":
    main()
