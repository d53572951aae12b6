"""The workload's launches, made from 30 Python frames: workload.py LIBRARY. It takes turns as workload.hip does."""

import ctypes
import sys
from typing import Any

from turns import serve

DEPTH = 30
LINES = 100

# As in a model's step, each frame is of another function, and each launch is on another line.
source = "def level1():\n" + "    launch()\n" * LINES
source += "".join(f"def level{level + 1}():\n    level{level}()\n" for level in range(1, DEPTH - 1))
library = ctypes.CDLL(sys.argv[1])
names: dict[str, Any] = {"launch": library.launch_once}
exec(compile(source, __file__, "exec"), names)  # noqa: S102

serve(names[f"level{DEPTH - 1}"], rounds_in_one=LINES)
