"""Keeps freed tensors from being reused for a while. A stale pointer into a block that was reused cannot be seen."""

from __future__ import annotations

from collections import deque

MAX_BYTES = 256 << 20
MAX_TENSORS = 4096


class Held:
    """Takes no lock, since the garbage collector can call it from anywhere, itself included."""

    def __init__(self) -> None:
        self._blocks: deque[tuple[object, int]] = deque()
        self._bytes = 0
        self._reasons_to_pause: list[object] = []

    def add(self, owner: object, size: int) -> None:
        """The block goes back to its pool when `owner` is dropped."""
        if size <= MAX_BYTES and not self._reasons_to_pause:
            self._bytes += size
            self._blocks.append((owner, size))
        while (self._bytes > MAX_BYTES or len(self._blocks) > MAX_TENSORS) and self._release_oldest():
            pass

    def release(self) -> bool:
        """Returns whether it held any."""
        held_any = bool(self._blocks)
        while self._release_oldest():
            pass
        return held_any

    def pause(self, reason: object) -> None:
        """Holds nothing until it is resumed for each such reason."""
        self._reasons_to_pause.append(reason)
        self.release()

    def resume(self, reason: object) -> None:
        if reason in self._reasons_to_pause:
            self._reasons_to_pause.remove(reason)

    def _release_oldest(self) -> bool:
        try:
            _owner, size = self._blocks.popleft()
        except IndexError:
            self._bytes = 0
            return False
        self._bytes -= size
        return True
