"""Takes turns as workload.hip does."""

import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path


def peak_kib(pid: int) -> str:
    return str(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def serve(step: Callable[[], object], rounds_in_one: int = 1) -> None:
    for rounds in map(int, sys.stdin):
        cpu, wall = time.thread_time_ns(), time.monotonic_ns()
        for _ in range(rounds // rounds_in_one):
            step()
        cpu, wall = time.thread_time_ns() - cpu, time.monotonic_ns() - wall
        print(cpu / rounds, wall / rounds, time.process_time_ns(), flush=True)
    print(peak_kib(os.getpid()), peak_kib(os.getppid()))
