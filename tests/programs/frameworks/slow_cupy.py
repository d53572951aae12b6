"""Trains a network with two slow habits, as in the manual's pictures. Given a width, it takes no time to load data."""

import sys
import time

import cupy as cp
import numpy as np
from cupy.cuda import nvtx

width, loading = (int(sys.argv[1]), 0) if sys.argv[1:] else (384, 0.012)
random = np.random.default_rng(0)
first = cp.asarray(random.normal(0, 0.1, (128, width)).astype("f4"))
second = cp.asarray(random.normal(0, 0.1, (width, 64)).astype("f4"))


def load_batch(step):
    time.sleep(33 * loading if step == 16 else loading)
    pieces = random.normal(size=(256, 32)).astype("f4")
    points = cp.empty(pieces.shape, "f4")
    for index, piece in enumerate(pieces):
        points[index].set(piece)  # small-copies
    return points.reshape(64, 128)


for step in range(24):
    nvtx.RangePush(f"step {step + 1}")
    points = load_batch(step)
    nvtx.RangePush("forward")
    hidden = cp.tanh(points @ first)
    error = hidden @ second - points[:, :64]
    nvtx.RangePop()
    nvtx.RangePush("backward")
    back = (error @ second.T) * (1 - hidden * hidden)
    second -= 0.001 * (hidden.T @ error)
    first -= 0.001 * (points.T @ back)
    nvtx.RangePop()
    nvtx.RangePush("check")
    assert all(abs(row).max() < 100 for row in second[:24])  # frequent-sync
    nvtx.RangePop()
    nvtx.RangePop()
