"""Fits a line with CuPy. Its loss turns into NaN after a few steps, and the README shows how to find out why."""

import cupy as cp
import numpy as np

random = np.random.default_rng(0)
weights = cp.zeros(16, "f4")

for step in range(10):
    batch = cp.asarray(random.normal(4.0**step, 1, (32, 16)).astype("f4"))
    mean = batch.mean(axis=0)
    # In f32, this cancels to below zero once the mean is large.
    variance = (batch * batch).mean(axis=0) - mean * mean
    scale = cp.sqrt(variance + 1e-5)
    inputs = (batch - mean) / scale
    error = (inputs * weights).sum(axis=1) - inputs[:, 0]
    weights -= 0.1 * (inputs * error[:, None]).mean(axis=0)
    print(f"step {step}: loss {float((error * error).mean()):.3f}")
