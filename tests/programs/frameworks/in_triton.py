"""Trains a linear layer with a Triton kernel. CuPy holds the memory, in place of PyTorch."""

import cupy as cp
import task
import triton
import triton.language as tl
from triton.backends.amd import driver
from triton.backends.compiler import GPUTarget


class DriverWithoutTorch(driver.HIPDriver):
    def __init__(self):
        self.utils, self.launcher_cls = driver.HIPUtils(), driver.HIPLauncher

    def get_current_device(self):
        return cp.cuda.runtime.getDevice()

    def get_current_stream(self, device=None):
        return cp.cuda.get_current_stream().ptr

    def get_current_target(self):
        device = self.utils.get_device_properties(self.get_current_device())
        return GPUTarget("hip", device["arch"].split(":")[0], device["warpSize"])


class Floats:
    dtype = tl.float32

    def __init__(self, values):
        self.array = cp.asarray(values)

    def data_ptr(self):
        return self.array.data.ptr


@triton.jit
def improve(weights, losses, points, classes, rate, BATCH: tl.constexpr, FEATURES: tl.constexpr):
    """Each program trains the weights of one class."""
    own, rows, columns = tl.program_id(0), tl.arange(0, BATCH), tl.arange(0, FEATURES)
    inputs = tl.load(points + rows[:, None] * FEATURES + columns[None, :])
    old = tl.load(weights + own * FEATURES + columns)
    error = tl.sum(inputs * old[None, :], axis=1) - tl.load(classes + rows * tl.num_programs(0) + own)
    tl.store(weights + own * FEATURES + columns, old - rate * tl.sum(inputs * error[:, None], axis=0))
    tl.store(losses + own, tl.sum(error * error))


triton.runtime.driver.set_active(DriverWithoutTorch())
weights = Floats(task.weights()[0].T[: task.CLASSES].copy())
losses = Floats(cp.empty(task.CLASSES, cp.float32))
for points, classes in task.batches(6):
    rate = float(task.RATE / task.BATCH)
    improve[(task.CLASSES,)](weights, losses, Floats(points), Floats(classes), rate, task.BATCH, task.FEATURES)
    print(losses.array.get().sum())
