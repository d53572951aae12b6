"""Follows PyTorch's tensors: each storage, from the first function that takes or returns it until it dies.

A TorchDispatchMode would see more, but PyTorch then computes some gradients by other formulas.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from typing import Any

from . import recorder
from .held import Held

UNKNOWN = (0, False)


class Storages:
    def __init__(self, torch: Any) -> None:
        self.held = Held()
        self._torch, self._is_finalizing = torch, sys.is_finalizing
        self._device = "cuda" if torch.version.hip else "cpu"
        self._plain_types = (torch.Tensor, torch.nn.Parameter)
        # For each announced address, its storage's id. A storage can lose its memory unseen, by being resized.
        self._owners: dict[int, int] = {}

    def announce(self, values: Any, op: str) -> None:
        # The tracer would record our questions about shapes.
        if self._torch._C._is_tracing():
            return
        try:
            with self._torch._C.DisableTorchFunction():
                for tensor in self._tensors_in(values):
                    self._announce(tensor, op)
        except Exception as error:
            recorder.warn(f"a tensor of PyTorch's is missing: {type(error).__name__}")

    def on_death(self, storage: Any) -> None:
        address, owns_memory = storage.__dict__.pop("_hiptape", UNKNOWN)
        if not address or self._is_finalizing():
            return
        if owns_memory and address == storage.data_ptr() and self._owners.get(address) == id(storage):
            recorder.freed(address)
            self.held.add(HeldStorage(self, storage), storage.nbytes())
        else:
            self.release(address, storage)

    def release(self, address: int, storage: Any) -> None:
        if self._owners.get(address) == id(storage) and not self._is_finalizing():
            del self._owners[address]
            recorder.released(address)

    def _tensors_in(self, values: Any) -> Iterator[Any]:
        for value in values:
            if type(value) in self._plain_types:
                yield value
            elif isinstance(value, (list, tuple)) and value and not isinstance(value[0], (int, float)):
                yield from self._tensors_in(value)

    def _announce(self, tensor: Any, op: str) -> None:
        if tensor.device.type != self._device:
            return
        try:
            storage = tensor.untyped_storage()
            address, size = storage.data_ptr(), storage.nbytes()
        except RuntimeError:
            # It has no memory of its own: it is sparse, or a transform's wrapper.
            return
        known, _ = storage.__dict__.get("_hiptape", UNKNOWN)
        if address == known:
            return
        self.release(known, storage)
        # One that cannot be resized borrows its memory, which may well outlive it.
        owns_memory = storage.resizable()
        storage._hiptape = (address, owns_memory)
        if size and (owns_memory or address not in self._owners):
            self._owners[address] = id(storage)
            is_whole = not tensor.is_nested and tensor.is_contiguous() and tensor.nbytes == size
            element = str(tensor.dtype).rpartition(".")[2]
            recorder.allocated(address, size, element, tensor.shape if is_whole else None, op)


class HeldStorage:
    """PyTorch allocates unseen too, so bytes count as freed only for as long as they are held back."""

    def __init__(self, storages: Storages, storage: Any) -> None:
        self._storages, self._storage = storages, storage

    def __del__(self) -> None:
        self._storages.release(self._storage.data_ptr(), self._storage)


def follow(torch: Any) -> None:
    """Whatever can fail comes before the first change to PyTorch."""
    if torch.__version__ < (2, 10):
        # Before that, a storage's Python object cannot keep the memory once PyTorch is done with it.
        raise NotImplementedError("that takes PyTorch 2.10 or newer")
    storages, overrides, is_compiling = Storages(torch), torch.overrides, torch.compiler.is_compiling
    held, out_of_memory = storages.held, torch.OutOfMemoryError
    plain_has_torch_function, plain_empty_cache = overrides.has_torch_function, torch.cuda.empty_cache
    backward_passes = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)

    def run(function: Any, args: Any, kwargs: Any) -> Any:
        # One of these cannot be tried twice, since it adds to gradients as it goes.
        if any(function is backward for backward in backward_passes):
            held.pause(backward_passes)
            try:
                return function(*args, **kwargs)
            finally:
                held.resume(backward_passes)
        try:
            return function(*args, **kwargs)
        except out_of_memory:
            if not held.release():
                raise
        return function(*args, **kwargs)

    class Mode(overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if is_compiling():
                return function(*args, **kwargs)
            storages.announce((*args, *kwargs.values()), "")
            result = run(function, args, kwargs)
            storages.announce([result], getattr(function, "__name__", "").strip("_"))
            return result

    def has_torch_function(values: Any) -> Any:
        """Attention layers leave their fused kernels if they find a mode, and this one must not count."""
        if is_compiling():
            return overrides.has_torch_function_variadic(*values)
        if overrides._get_current_function_mode() is not mode:
            return plain_has_torch_function(values)
        with overrides._pop_mode_temporarily():
            return plain_has_torch_function(values)

    @functools.wraps(plain_empty_cache)
    def empty_cache() -> None:
        held.release()
        plain_empty_cache()

    mode = Mode()
    torch.jit._builtins._register_builtin(has_torch_function, "aten::has_torch_function")
    mode.__enter__()
    overrides.has_torch_function = has_torch_function
    torch.UntypedStorage.__del__ = lambda storage: storages.on_death(storage)
    torch.cuda.empty_cache = torch.cuda.memory.empty_cache = empty_cache
