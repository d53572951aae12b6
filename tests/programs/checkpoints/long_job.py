"""Uploads a new batch of 1 MiB in each of STEPS steps. The last looks a row up far outside its table."""

import sys

import cupy as cp
import numpy as np

steps, random = int(sys.argv[1]), np.random.default_rng(0)
look_up = cp.ElementwiseKernel("raw float32 table, int64 row", "float32 out", "out = table[row]", "look_up")
total = cp.zeros(8, "f4")
for step in range(1, steps + 1):
    table, rows = cp.asarray(random.random(1 << 18, "f4")), random.integers(0, 64, 8)
    rows[3] = 1 << 30 if step == steps else rows[3]
    total += look_up(table, cp.asarray(rows))
    total.get()
