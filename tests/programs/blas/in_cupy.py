"""One matrix product, with no kernel of CuPy's own."""

import cupy as cp
import numpy as np

a, b = (np.random.default_rng(seed).random(shape, "f4") for seed, shape in enumerate([(24, 16), (16, 8)]))
print(np.allclose((cp.asarray(a) @ cp.asarray(b)).get(), a @ b))
