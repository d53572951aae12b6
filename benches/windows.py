"""What a program pays while it waits for its window, and for `--keep`."""

from collections.abc import Iterator
from operator import truediv

from processes import Setting, Variant, paired, take_turns

STARTS = 5


def measure(setting: Setting) -> Iterator[tuple[str, float, float]]:
    """Each figure, with its name and the most that it may be."""
    plain, outside = Variant(["launch"]), Variant(["launch"], ["--start", "manual"])
    recorded, kept = Variant(["launch"], []), Variant(["launch"], ["--keep", "1s"])
    for _ in range(STARTS):
        take_turns(setting, [plain, outside, recorded, kept], 60 * setting.scale, 4000)
    yield "A launch outside the window, over plain", paired(truediv, outside.cpu_ns, plain.cpu_ns), 1.1
    yield "A launch under `--keep`, over recorded", paired(truediv, kept.cpu_ns, recorded.cpu_ns), 1.1
