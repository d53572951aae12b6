"""Runs programs, plain or recorded, and measures them."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

WARMING_TURNS = 2
FLUSH_INTERVAL_S = 0.6


@dataclass(frozen=True)
class Setting:
    hiptape: Path
    folder: Path
    scale: int
    clients: Mapping[str, str]
    before: Path | None

    def compile(self, name: str, *flags: str) -> str:
        program = self.folder / "".join([name, *flags])
        if not program.exists():
            source = Path(__file__).parent / "programs" / f"{name}.hip"
            subprocess.run(
                ["hipcc", "-std=c++20", "-O2", "-Xarch_host", "-g", source, "-o", program, *flags], check=True
            )
        return str(program)

    def new_trace(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder)) / "run.hiptape"

    def recorded(self, trace: Path, flags: Sequence[str], command: Sequence[str]) -> list[str]:
        return [str(self.hiptape), "record", "--force", "-o", str(trace), *flags, "--", *command]


@dataclass(frozen=True)
class Usage:
    wall_s: float
    cpu_s: float
    """With its children's."""
    own_cpu_s: float
    peak_mb: float
    stderr: str

    @property
    def calls(self) -> int:
        found = re.search(r"wrote (\d+) calls", self.stderr)
        if not found:
            raise RuntimeError(f"nothing was recorded: {self.stderr}")
        return int(found[1])


class Process:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str], stdout: int, logs: bool = False) -> None:
        self.command = command
        self.stderr = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed by finish
        self.started = time.monotonic()
        self.child = subprocess.Popen(
            command,
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.DEVNULL if logs else self.stderr,
            text=True,
        )

    def tell(self, line: str | None) -> None:
        """None ends its input."""
        assert self.child.stdin
        if line is None:
            self.child.stdin.close()
        else:
            print(line, file=self.child.stdin, flush=True)

    def read_numbers(self) -> list[float]:
        assert self.child.stdout
        line = self.child.stdout.readline()
        if not line:
            raise RuntimeError(f"{self.command} stopped early: {self.finish().stderr}")
        return list(map(float, line.split()))

    def own_cpu_s(self) -> float:
        # Linux's id for the CPU clock of another process, which lasts until that is reaped.
        return time.clock_gettime(~self.child.pid << 3 | 2)

    def finish(self, statuses: Sequence[int] = (0,)) -> Usage:
        self.tell(None)
        os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WNOWAIT)
        wall_s = time.monotonic() - self.started
        own_cpu_s = self.own_cpu_s()
        _, status, used = os.wait4(self.child.pid, 0)
        self.child.returncode = os.waitstatus_to_exitcode(status)
        with self.stderr:
            self.stderr.seek(0)
            stderr = self.stderr.read()
        if self.child.returncode not in statuses:
            raise RuntimeError(f"{self.command} gave {self.child.returncode}: {stderr}")
        return Usage(wall_s, used.ru_utime + used.ru_stime, own_cpu_s, used.ru_maxrss / 1024, stderr)


def run(
    command: Sequence[str], line: str = "", variables: Mapping[str, str] | None = None, statuses: Sequence[int] = (0,)
) -> Usage:
    process = Process(command, variables or {}, subprocess.DEVNULL)
    if line:
        process.tell(line)
    return process.finish(statuses)


@dataclass
class Variant:
    """One way to run the workload, and then what it cost."""

    arguments: Sequence[str]
    record_flags: Sequence[str] | None = None
    logs: bool = False
    script: str | None = None
    """In benches/programs. It runs in place of the workload, and takes the arguments."""
    hiptape: Path | None = None
    """In place of the one that is being measured."""
    cpu_ns: list[float] = field(default_factory=list)
    wall_ns: list[float] = field(default_factory=list)
    program_ns: list[float] = field(default_factory=list)
    """With the program's other threads."""
    collector_ns: list[float] = field(default_factory=list)
    rounds: int = 0
    collector_s: float = 0
    calls: int = 0
    trace_bytes: int = 0
    program_mb: float = 0
    collector_mb: float = 0

    def all_ns(self) -> list[float]:
        """The CPU time of all processes. The collector works in batches, so each turn gets its mean."""
        return [own + statistics.mean(self.collector_ns) for own in self.program_ns]


def take_turns(setting: Setting, variants: Sequence[Variant], turns: int, rounds: int, pause_s: float = 0) -> None:
    """All variants run side by side and take short turns, so that a busy machine slows them alike."""
    running = []
    for variant in variants:
        trace, script = setting.new_trace(), Path(__file__).parent / "programs" / (variant.script or "")
        program = [sys.executable, "-B", str(script)] if variant.script else [setting.compile("workload")]
        command = [*program, *variant.arguments]
        if variant.record_flags is not None:
            recorder = replace(setting, hiptape=variant.hiptape or setting.hiptape)
            command = recorder.recorded(trace, variant.record_flags, command)
        variables = {"AMD_LOG_LEVEL": "3"} if variant.logs else {}
        running.append((variant, Process(command, variables, subprocess.PIPE, variant.logs), trace))
    spent: dict[Process, tuple[float, float]] = {}
    # The first turns warm up, and let the collector catch up with that.
    for turn in range(WARMING_TURNS + turns):
        for variant, process, _ in running[turn % len(running) :] + running[: turn % len(running)]:
            count = rounds // 50 if variant.logs else rounds
            process.tell(str(count))
            cpu_ns, wall_ns, program_ns = process.read_numbers()
            collector_ns = 0 if variant.record_flags is None else 1e9 * process.own_cpu_s()
            time.sleep(pause_s)
            variant.rounds += count
            if turn >= WARMING_TURNS:
                variant.cpu_ns.append(cpu_ns)
                variant.wall_ns.append(wall_ns)
                variant.program_ns.append((program_ns - spent[process][0]) / count)
                variant.collector_ns.append((collector_ns - spent[process][1]) / count)
            spent[process] = program_ns, collector_ns
        if turn == 0:
            time.sleep(FLUSH_INTERVAL_S)
    for variant, process, trace in running:
        process.tell(None)
        variant.program_mb, variant.collector_mb = (kib / 1024 for kib in process.read_numbers())
        usage = process.finish()
        if variant.record_flags is not None:
            variant.collector_s += usage.own_cpu_s
            variant.calls += usage.calls
            variant.trace_bytes += trace.stat().st_size
            trace.unlink()


def paired(combine: Callable[..., float], *series: Sequence[float]) -> float:
    """The median, over the turns, of a figure that compares variants."""
    return statistics.median(combine(*values) for values in zip(*series, strict=True))
