"""The calls of include/hiptape_tensors.h, for Python."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

# These keep the GIL, so that threads take turns no differently, and events come in the order in which they happened.
_library = ctypes.PyDLL(None)
_allocated = _library.hiptape_on_tensor_allocated
_address, _number, _text = ctypes.c_void_p, ctypes.c_uint64, ctypes.c_char_p
_allocated.argtypes = [_address, _number, _text, _address, _number, _text]
freed, released = _library.hiptape_on_tensor_freed, _library.hiptape_on_tensor_released
freed.argtypes = released.argtypes = [_address]
_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


def allocated(address: int, size: int, element: str = "", shape: Sequence[int] | None = None, op: str = "") -> None:
    if shape is not None and element in _PARTS:
        element, shape = _PARTS[element], (*shape, 2)
    sides = None if shape is None else (ctypes.c_int64 * len(shape))(*shape)
    _allocated(address, size, element.encode() or None, sides, len(shape or ()), op.encode() or None)


def warn(text: str) -> None:
    _library.hiptape_on_tensor_failure(text.encode(errors="replace"))
