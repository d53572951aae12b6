"""Uploads, launches a kernel and reads back through AMD's Python bindings: bindings.py hip|cuda CODE_OBJECT"""

import array
import ctypes
import pathlib
import sys

N = 64


def checked(result):
    """The bindings return the status, and then the outputs."""
    status, *outputs = result
    if int(status) != 0:
        raise RuntimeError(status)
    return outputs[0] if outputs else None


def arguments(device):
    return (device, ctypes.c_byte(3), ctypes.c_double(100))


def through_hip(image, host, size):
    from rocm.bindings import hip

    stream = checked(hip.hipStreamCreate())
    device = checked(hip.hipMalloc(size))
    kernel = checked(hip.hipModuleGetFunction(checked(hip.hipModuleLoadData(image)), b"blend"))
    checked(hip.hipMemcpyAsync(device, host, size, hip.hipMemcpyKind.hipMemcpyHostToDevice, stream))
    checked(hip.hipModuleLaunchKernel(kernel, 1, 1, 1, N, 1, 1, 0, stream, None, arguments(device)))
    checked(hip.hipMemcpyAsync(host, device, size, hip.hipMemcpyKind.hipMemcpyDeviceToHost, stream))
    checked(hip.hipStreamSynchronize(stream))
    checked(hip.hipFree(device))


def through_cuda(image, host, size):
    from cuda.bindings import driver, runtime

    stream = checked(runtime.cudaStreamCreate())
    device = checked(runtime.cudaMalloc(size))
    kernel = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(image)), b"blend"))
    checked(runtime.cudaMemcpyAsync(device, host, size, runtime.cudaMemcpyKind.cudaMemcpyHostToDevice, stream))
    checked(driver.cuLaunchKernel(kernel, 1, 1, 1, N, 1, 1, 0, stream, None, arguments(device)))
    checked(runtime.cudaMemcpyAsync(host, device, size, runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost, stream))
    checked(runtime.cudaStreamSynchronize(stream))
    checked(runtime.cudaFree(device))


numbers = array.array("i", range(N))
through = {"hip": through_hip, "cuda": through_cuda}[sys.argv[1]]
through(pathlib.Path(sys.argv[2]).read_bytes(), numbers, N * numbers.itemsize)
print(numbers[0], numbers[-1])
