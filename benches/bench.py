"""Measures what recording, replaying and reading cost, on the real HIP runtime. Prints tables in Markdown."""

import argparse
import os
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import sub, truediv
from pathlib import Path
from statistics import mean, median

import windows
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
    size = {"ns": 1, "us": 1e3, "ms": 1e6}[unit]

    def cells(name: str, variant: Variant) -> list[str]:
        threads = 2 if "two-threads" in variant.arguments else 1
        shared = [median(variant.program_ns) / threads, mean(variant.collector_ns) / threads]
        return [name, *(f"{ns / size:.0f}" for ns in [median(variant.cpu_ns), *shared, median(variant.wall_ns)])]

    titles = [f"{title}, {unit}", "CPU, calling thread", "All its threads", "Collector", "Wall"]
    table(titles, (cells(*item) for item in variants.items()))


def on_thread(variant: Variant, base: Variant) -> float:
    return paired(truediv, variant.cpu_ns, base.cpu_ns)


def in_all(variant: Variant, base: Variant) -> float:
    return paired(truediv, variant.all_ns(), base.all_ns())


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
    compare(setting, "hipGetDevice", variants | more, 10, 500_000, "ns", starts=STARTS)
    plain, recorded = variants["plain"], variants["recorded"]
    yield Target("hipGetDevice, recorded over plain", on_thread(recorded, plain), "x", 2.3)
    yield Target("The same in all processes, `--no-device-time`", in_all(variants["`--no-device-time`"], plain), "x", 3)
    yield Target("The same on two threads, over one", on_thread(two, recorded), "x", 1.2)


def launches(setting: Setting) -> Iterator[Target]:
    variants, timed = common_variants("launch"), Variant(["launch", "timed"])
    more = {"plain, with HIP timing its commands": timed}
    compare(setting, "A launch (three calls)", variants | more, 20, 16_000, "ns", starts=STARTS)
    plain, recorded, untimed = variants["plain"], variants["recorded"], variants["`--no-device-time`"]
    yield Target("A launch, `--no-device-time` over plain", on_thread(untimed, plain), "x", 1.2)
    yield Target("The same in all processes", in_all(untimed, plain), "x", 1.4)
    yield Target("A launch, recorded over plain with HIP's timing", on_thread(recorded, timed), "x", 1.15)
    yield Target("The same in all processes", in_all(recorded, timed), "x", 1.35)
    yield Target("Trace size, `--no-device-time`", untimed.trace_bytes / untimed.rounds, " bytes per launch", 16)
    yield Target("Trace size, with device times", recorded.trace_bytes / recorded.rounds, " bytes per launch", 24)


def host_memory(setting: Setting) -> Iterator[Target]:
    """Launches beside pinned memory that they cannot reach, and whole runs whose kernels can."""
    usual = Variant(["launch"], UNTIMED)
    beside = {
        "beside 256 MiB": Variant(["launch", "handed-large"], UNTIMED),
        "beside 3,000 buffers": Variant(["launch", "handed-many"], UNTIMED),
    }
    compare(setting, "A launch that reaches no host memory", {"alone": usual} | beside, 20, 8000, "ns", starts=3)
    for name, variant in beside.items():
        yield Target(f"A launch {name}, over alone", on_thread(variant, usual), "x", 1.2)
    rows = []
    for name, kind, count, bound in [
        ("256 MiB, pinned", "pinned", 400, 8),
        ("256 MiB, managed", "managed", 400, 8),
        ("3,000 buffers, each handed", "buffers", 6000, 4),
        ("3,000 buffers in a table", "table", 400, 4),
    ]:
        command = [setting.compile("host_memory"), kind, str(count * setting.scale)]
        plain, recorded = cpu_side_by_side(setting, command, DEFAULTS, REPEATS, {"SOFTGPU_EXECUTE": "1"})
        rows.append([name, f"{count * setting.scale:,}", f"{median(plain):.2f}", f"{median(recorded):.2f}"])
        yield Target(f"A run that reaches {name}, over plain", paired(truediv, recorded, plain), "x", bound)
    table(["In reach, with a wait after every ten launches", "Launches", "Plain CPU, s", "Recorded"], rows)


def cpu_side_by_side(
    setting: Setting, command: Sequence[str], flags: Sequence[str], repeats: int, variables: Mapping[str, str]
) -> tuple[list[float], list[float]]:
    """The CPU seconds of all processes in each run: plain, and recorded."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(repeats):
        trace = setting.new_trace()
        for own, words in zip(times, [command, setting.recorded(trace, flags, command)], strict=True):
            own.append(run(words, variables=variables).cpu_s)
        trace.unlink()
    return times


def frameworks(setting: Setting) -> Iterator[Target]:
    for name, rounds in [("CuPy", 50), ("JAX", 200)]:
        flags = {"plain": None, "`--no-device-time`": UNTIMED, "recorded": DEFAULTS}
        variants = {title: Variant([name.lower()], own, script="training.py") for title, own in flags.items()}
        compare(setting, f"A step of {name}", variants, 30, rounds, "us")
        ratio = in_all(variants["`--no-device-time`"], variants["plain"])
        yield Target(f"A step of {name}, `--no-device-time` over plain, in all processes", ratio, "x", 1.15)


def llama(setting: Setting) -> Iterator[Target]:
    """A token's cost is the difference between a long run and a short one."""
    tokens, rounds = 200, 60 * setting.scale
    command = ["llama-bench", "-m", str(setting.hiptape.parent / "tiny.gguf"), "-t", "1", "-p", "0", "-n", str(tokens)]
    short, long = (
        cpu_side_by_side(setting, [*command, "-r", str(count)], UNTIMED, REPEATS, {}) for count in [1, 1 + rounds]
    )
    plain, recorded = ((median(b) - median(a)) * 1e6 / tokens / rounds for a, b in zip(short, long, strict=True))
    rows = [["plain", f"{plain:.0f}"], ["`--no-device-time`", f"{recorded:.0f}"]]
    table(["A token of llama.cpp", "CPU of all processes, us"], rows)
    yield Target("A token of llama.cpp, `--no-device-time` over plain", recorded / plain, "x", 1.15)


def lines(setting: Setting) -> Iterator[Target]:
    """What a launch's line adds is measured against a hiptape that records none."""
    python = ([setting.compile("workload", "-shared", "-fPIC")], "workload.py")
    for title, (arguments, script) in [
        ("A launch from C++", (["launch"], None)),
        ("A launch from 30 Python frames", python),
    ]:
        flags = {"plain": None, "recorded": DEFAULTS, "`--no-device-time`": UNTIMED, "`--stacks`": ["--stacks"]}
        variants = {name: Variant(arguments, own, script=script) for name, own in flags.items()}
        compared = ["recorded", "`--no-device-time`"] if setting.before else []
        for name in compared:
            variants[f"{name}, before"] = Variant(arguments, flags[name], script=script, hiptape=setting.before)
        compare(setting, title, variants, 40, 4000, "ns", starts=3 * STARTS)
        for name in compared:
            now, before = variants[name], variants[f"{name}, before"]
            if script:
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
    """Programs that start HIP and end. The last shows what hooking the math libraries adds."""
    math = ["rocblas", "hipblas", "hipblaslt", "hipsolver", "hipfft", "hiprand", "hipsparse"]
    rows = []
    for name, libraries in [("HIP", []), ("HIP and MIOpen", ["MIOpen"]), ("HIP and the math libraries", math)]:
        command = [setting.compile("start", "-Wl,--no-as-needed", *(f"-l{library}" for library in libraries))]
        plain, recorded = cpu_side_by_side(setting, command, UNTIMED, 15 * setting.scale, {})
        rows.append([name, *(f"{1000 * median(times):.1f}" for times in [plain, recorded])])
        yield Target(f"Start-up and exit with {name}, over plain", paired(truediv, recorded, plain), "x", 1.2)
    table(["Start-up and exit", "Plain CPU, ms", "`--no-device-time`"], rows)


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


def window(setting: Setting) -> Iterator[Target]:
    return (Target(what, figure, "x", bound) for what, figure, bound in windows.measure(setting))


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in [
        *[calls, launches, host_memory, lines, waits, uploads, start, whole_runs, growth, clients],
        *[window, frameworks, llama],
    ]
}
# Each needs another ROCm, which benches/run chooses.
ON_REQUEST = ["frameworks", "llama"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hiptape", type=Path)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default all but the last two"
    )
    parser.add_argument("--scale", type=int, default=1, help="make every run this many times as long")
    parser.add_argument("--client", action="append", metavar="COMMAND", help="measure this in place of the clients")
    parser.add_argument("--before", type=Path, metavar="HIPTAPE", help="an older build, for `lines`")
    options = parser.parse_intermixed_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    os.environ["SOFTGPU_EXECUTE"] = "0"
    with tempfile.TemporaryDirectory(prefix="hiptape-bench-") as folder:
        commands = {command: command for command in options.client or []}
        setting = Setting(options.hiptape.resolve(), Path(folder), options.scale, commands or CLIENTS, options.before)
        names = options.sections or [name for name in SECTIONS if name not in ON_REQUEST]
        targets = [target for name in names for target in SECTIONS[name](setting)]
    if targets:
        table(["What", "Measured", "Target", "Met"], (target.cells() for target in targets))
    print(f"Load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs")


if __name__ == "__main__":
    main()
