"""Trains with tinygrad, which compiles its kernels with comgr and calls HIP through ctypes."""

import task
from tinygrad import Device, Tensor

assert Device.DEFAULT == "HIP"
weights = [Tensor(values).realize() for values in task.weights()]

for points, classes in task.batches(6):
    loss = ((Tensor(points) @ weights[0]).tanh() @ weights[1] - Tensor(classes)).square().sum()
    slopes = loss.gradient(*weights)
    print(loss.item())
    weights = [(values - slope * float(task.RATE / task.BATCH)).realize() for values, slope in zip(weights, slopes)]
