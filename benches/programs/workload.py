"""The workload's launches, made from 30 Python frames: workload.py LIBRARY. It takes turns as workload.hip does."""

import ctypes
import os
import sys
import time
from typing import Any

DEPTH = 30
LINES = 100

# As in a model's step, each frame is of another function, and each launch is on another line.
source = "def level1():\n" + "    launch()\n" * LINES
source += "".join(f"def level{level + 1}():\n    level{level}()\n" for level in range(1, DEPTH - 1))
library = ctypes.CDLL(sys.argv[1])
names: dict[str, Any] = {"launch": library.launch_once}
exec(compile(source, __file__, "exec"), names)  # noqa: S102

for line in sys.stdin:
    cpu, wall = time.thread_time_ns(), time.monotonic_ns()
    for _ in range(int(line) // LINES):
        names[f"level{DEPTH - 1}"]()
    print((time.thread_time_ns() - cpu) / int(line), (time.monotonic_ns() - wall) / int(line), flush=True)
print(library.peak_kib(os.getpid()), library.peak_kib(os.getppid()))
