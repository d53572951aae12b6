"""Ends while daemon threads are calling HIP."""

import ctypes
import sys
import threading

hip = ctypes.CDLL(sys.argv[1])
started = threading.Barrier(4)


def wait_forever():
    hip.hipDeviceSynchronize()
    started.wait()
    while True:
        hip.hipDeviceSynchronize()


for _ in range(3):
    threading.Thread(target=wait_forever, daemon=True).start()
started.wait()
