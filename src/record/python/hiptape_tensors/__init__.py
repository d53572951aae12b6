"""Waits for a framework to be imported, and then follows its tensors. Every Python that is recorded imports this file,
so it imports nothing more until then."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FRAMEWORKS = {"cupy": "CuPy", "torch": "PyTorch"}


def _follow(name: str, module: "ModuleType") -> None:
    try:
        from . import recorder
    except Exception:
        # With no way to reach the recorder, `record` finds at the end that there were no tensors, and says so.
        return
    try:
        __import__(f"{__name__}.in_{name}", fromlist=["follow"]).follow(module)
    except Exception as error:
        recorder.warn(f"the program goes on, but the tensors of {FRAMEWORKS[name]} are not recorded: {error!r}")


class _Finder:
    """Finds nothing itself. It has the loader that another finder chose call back once the module has run."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in FRAMEWORKS or name in sys.modules:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(name, spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, name: str, real: "Any") -> None:
        self._name, self._real = name, real

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._real, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        _follow(self._name, module)


sys.meta_path.insert(0, _Finder())
