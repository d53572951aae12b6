"""Starts a worker that uses HIP in each of the ways that multiprocessing has."""

import ctypes
import multiprocessing
import sys

hip = ctypes.CDLL(sys.argv[1])


def work(number):
    device, sent, back = ctypes.c_void_p(), ctypes.c_int(number), ctypes.c_int()
    assert hip.hipMalloc(ctypes.byref(device), 4) == 0
    assert hip.hipMemcpy(device, ctypes.byref(sent), 4, 1) == 0
    assert hip.hipMemcpy(ctypes.byref(back), device, 4, 2) == 0
    print(back.value, flush=True)


if __name__ == "__main__":
    for number, method in enumerate(["fork", "spawn", "forkserver"]):
        worker = multiprocessing.get_context(method).Process(target=work, args=[number])
        worker.start()
        worker.join()
