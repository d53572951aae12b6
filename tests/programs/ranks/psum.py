"""Sums over two GPUs with JAX, which calls RCCL for it."""

import jax
import numpy as np

step = jax.pmap(lambda x: jax.lax.psum(x * 2, "i") + 1, axis_name="i")
x = np.arange(32, dtype=np.float32).reshape(2, 16)
for _ in range(3):
    x = step(x)
print(np.asarray(x)[:, :3])
