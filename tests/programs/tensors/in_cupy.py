"""Uses CuPy's pool in the way that the argument names. It needs few kernels, since compiling them is slow."""

import sys

import cupy as cp
import numpy as np

habit = sys.argv[1]
pool = cp.get_default_memory_pool()
MIB = 1 << 20

if habit == "stale":
    weights = cp.asarray(np.ones((8, 16), "f"))  # allocated
    memory = cp.cuda.UnownedMemory(weights.data.ptr, weights.nbytes, None, 0)
    stale = cp.ndarray((8, 16), "f", cp.cuda.MemoryPointer(memory, 0))
    del weights  # freed
    other = cp.asarray(np.full((8, 16), 99, "f"))
    print((stale * np.float32(1)).get()[0, 0])  # used

if habit == "accounts":
    first = cp.empty(1000, "f")
    view = first[10:]
    del first
    print(pool.used_bytes(), view.data.mem.size, view.data.mem.identity, cp.cuda.get_allocator() == pool.malloc)
    print(isinstance(view.data.mem, cp.cuda.memory.PooledMemory))
    del view
    print(pool.used_bytes(), pool.free_bytes(), pool.n_free_blocks())
    cp.empty(2000, "e")
    pool.free_all_blocks()
    print(pool.total_bytes(), cp.empty(0).data.ptr)

    # Each of these fits only once the one before has gone back.
    own = cp.cuda.MemoryPool()
    own.set_limit(3 * MIB)
    with cp.cuda.using_allocator(own.malloc):
        for _ in range(3):
            cp.zeros(2 * MIB, "B")
        try:
            cp.empty(4 * MIB, "B")
        except cp.cuda.memory.OutOfMemoryError as error:
            print(error)

    # This mode forbids hipMalloc, so the block must come from the pool.
    with cp.cuda.Stream(non_blocking=True) as stream:
        cp.zeros(64, "f")
        stream.begin_capture(cp.cuda.runtime.streamCaptureModeGlobal)
        cp.zeros(64, "f")
        cp.zeros(64, "f")
        stream.end_capture().launch(stream)
        stream.synchronize()
    print(cp.asarray(np.arange(3, dtype=np.complex64)).get())

if habit == "budget":
    for _ in range(40):
        cp.empty(16 * MIB, "B")
    print(pool.total_bytes() // MIB)
