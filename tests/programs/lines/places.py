"""Calls HIP from many kinds of place. Just before each call, on its line, it prints the stack as Python sees it."""

import asyncio
import ctypes
import json
import sys
import threading
from ctypes import byref, c_size_t, c_void_p

hip = ctypes.CDLL(sys.argv[1])
data, module, kernel, stream, graph = (c_void_p() for _ in range(5))


def here(name):
    frames, frame = [], sys._getframe(1)
    while frame:
        frames.append([frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name])
        frame = frame.f_back
    print(json.dumps([name, frames]))
    return getattr(hip, name)


def fill():
    assert here("hipMemsetAsync")(data, 1, c_size_t(256), stream) == 0


def launch():
    values = [data, ctypes.c_char(1), ctypes.c_double(2)]
    pointers = (c_void_p * 3)(*map(ctypes.addressof, values))
    assert here("hipModuleLaunchKernel")(kernel, 1, 1, 1, 64, 1, 1, 0, stream, pointers, None) == 0


def generate():
    yield fill()
    yield from (fill() for _ in range(2))


def descend(depth):
    return descend(depth - 1) if depth else launch()


async def wait():
    await asyncio.sleep(0)
    here("hipStreamSynchronize")(stream)


class Layer:
    def __init__(self):
        fill()

    def __del__(self):
        fill()

    @property
    def größe(self):
        return launch()


def drop():
    layer = Layer()
    return layer.größe


here("hipMalloc")(byref(data), c_size_t(256))
hip.hipStreamCreate(byref(stream))
hip.hipModuleLoad(byref(module), sys.argv[2].encode())
hip.hipModuleGetFunction(byref(kernel), module, b"blend")
# The interpreter rewrites instructions that it has run often.
for _ in range(70):
    launch()
    launch()
    drop()
list(generate())
descend(100)
asyncio.run(wait())
thread = threading.Thread(target=fill)
thread.start()
thread.join()

hip.hipStreamBeginCapture(stream, 0)
launch()
hip.hipStreamEndCapture(stream, byref(graph))

# Each code object is freed before the next is made, which mostly gets its address.
for index in range(40):
    exec(compile("\n" * (index % 3) + "fill()", f"made{index // 2}.py", "exec"))  # noqa: S102
far = "for _ in [0, 1]:\n fill()" + "\n" * 5000 + " [" + "fill," * 300 + "fill(), # a private remark\n fill()]"
for name in ["far.py", "é.py", "模型.py", "🙂.py"]:
    exec(compile(far, name, "exec"))  # noqa: S102

assert here("hipMemcpy")(None, data, c_size_t(4), 2) != 0
here("hipMemcpy")(ctypes.create_string_buffer(256), data, c_size_t(256), 2)
here("hipFree")(data)
