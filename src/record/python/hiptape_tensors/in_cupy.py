"""Follows CuPy's tensors, by giving the program memory pools that announce them."""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from typing import Any

from . import recorder
from .held import Held

# What a program can learn of a pool, or do to it, that blocks which are held back would change.
ACCOUNTING = ("free_all_blocks", "free_all_free", "free_bytes", "n_free_blocks", "set_limit", "used_bytes")


def follow(cupy: Any) -> None:
    """Whatever can fail comes before the first change to CuPy."""
    memory, ndarray, stream = cupy.cuda.memory, cupy.ndarray, cupy.cuda.stream._BaseStream
    plain_pool, pointer, out_of_memory = memory.MemoryPool, memory.MemoryPointer, memory.OutOfMemoryError
    new_array, init_array = ndarray.__new__, ndarray._init
    begin_capture, end_capture = stream.begin_capture, stream.end_capture
    held, is_finalizing, freed = Held(), sys.is_finalizing, recorder.freed
    # An allocator is told only a size. The array that its thread made last has its shape and type by then.
    latest = threading.local()
    type_name = functools.lru_cache(256)(lambda dtype: dtype.name)

    class PooledMemory(memory.BaseMemory):  # type: ignore[name-defined,misc]
        """Stands for a block of the pool's, which can then outlive it."""

        __class__ = property(lambda _: memory.PooledMemory)

        def __init__(self, block: Any) -> None:
            self._block = block
            self.ptr, self.size, self.device_id = block.ptr, block.size, block.device_id
            self.identity, self.pool = block.identity, block.pool

        def __getattr__(self, name: str) -> Any:
            return getattr(self.__dict__.get("_block"), name)

        def free(self) -> None:
            if self.ptr and not is_finalizing():
                freed(self.ptr)
                self.ptr = 0
                block = self.__dict__.pop("_block")
                if block.pool() is not None:
                    held.add(block, self.size)

        __del__ = free

    class MemoryPool(plain_pool):  # type: ignore[valid-type,misc]
        def malloc(self, size: int) -> Any:
            array = latest.__dict__.pop("array", lambda: None)()
            try:
                block = super().malloc(size)
            except out_of_memory:
                if not held.release():
                    raise
                block = None
            if block is None:
                block = super().malloc(size)
            if not block.ptr:
                return block
            try:
                is_its = array is not None and array.data is None and array.dtype is not None and array.nbytes == size
                form = (type_name(array.dtype), array.shape) if is_its else ("", None)
            except Exception as error:
                form = ("", None)
                recorder.warn(f"the type of a tensor of CuPy's is missing: {error!r}")
            recorder.allocated(block.ptr, int(size), *form)
            return pointer(PooledMemory(block.mem), 0)

        def __del__(self) -> None:
            held.release()

    def releasing(method: Any) -> Any:
        @functools.wraps(method)
        def release_first(*args: Any, **kwargs: Any) -> Any:
            held.release()
            return method(*args, **kwargs)

        return release_first

    @functools.wraps(new_array)
    def new(*args: Any, **kwargs: Any) -> Any:
        array = new_array(*args, **kwargs)
        latest.array = weakref.ref(array)
        return array

    def init(array: Any, *args: Any, **kwargs: Any) -> None:
        latest.array = weakref.ref(array)
        init_array(array, *args, **kwargs)

    # A pool that runs dry calls hipMalloc, which some modes of capture forbid.
    @functools.wraps(begin_capture)
    def begin(self: Any, *args: Any, **kwargs: Any) -> None:
        begin_capture(self, *args, **kwargs)
        held.pause(self.ptr)

    @functools.wraps(end_capture)
    def end(self: Any, *args: Any, **kwargs: Any) -> Any:
        held.resume(self.ptr)
        return end_capture(self, *args, **kwargs)

    for name in ACCOUNTING:
        if hasattr(plain_pool, name):
            setattr(MemoryPool, name, releasing(getattr(plain_pool, name)))
    pool = MemoryPool()
    ndarray.__new__, ndarray._init = staticmethod(new), init
    stream.begin_capture, stream.end_capture = begin, end
    cupy.cuda.MemoryPool = memory.MemoryPool = MemoryPool
    cupy._default_memory_pool = pool
    memory.set_allocator(pool.malloc)
