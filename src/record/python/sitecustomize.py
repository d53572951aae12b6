"""Python runs this as it starts, under `hiptape record --tensors`. It then gives way to the user's own."""

import sys


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != __file__.rpartition("/")[0]]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
        # The import that runs this file fails unless it finds a module of that name.
        sys.modules["sitecustomize"] = ours


if sys.version_info >= (3, 9):  # noqa: UP036
    __import__("hiptape_tensors")
_start()
