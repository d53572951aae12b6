"""Trains with CuPy's own kernels and rocBLAS. The argument plants a mistake, or changes what is computed."""

import sys

import cupy as cp
import numpy as np
import task

variant = sys.argv[1] if sys.argv[1:] else ""
first, second = map(cp.asarray, task.weights())
rate = task.RATE * (2 if variant == "faster" else 1) / task.BATCH
pick = cp.ElementwiseKernel("raw float32 table, int64 index", "float32 out", "out = table[index]", "pick")

for step, (points, classes) in enumerate(task.batches(6)):
    if variant == "other-data" and step == 3:
        points[2, 1] += 1
    points, classes = cp.asarray(points), cp.asarray(classes)
    hidden = cp.tanh(points @ first)
    error = hidden @ second - classes
    if variant == "nan":
        cp.multiply(cp.asarray(np.array([3, -100])), 1)
        error = cp.sqrt((error * error).astype("f2") - np.float16(99 * (step == 3))).astype("f4")
    back = (error @ second.T) * (1 - hidden * hidden)
    second -= rate * (hidden.T @ error)
    first -= rate * (points.T @ back)
    print(float((error * error).sum()))

if variant == "exception":
    raise KeyError("a mistake that has nothing to do with the GPU")
if variant == "late-fault":
    cp.asarray(np.random.default_rng(1).random(1 << 22))
if variant.endswith("fault"):
    pick(first, cp.asarray(np.array([1, 1 << 28]))).get()
