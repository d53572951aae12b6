"""Calls each function of rocBLAS or hipBLAS that works on vectors or matrices once, and reads back all that it was given.

The first argument is the library's functions.jsonl. Each function that succeeds is printed.
"""

import ctypes
import json
import re
import sys
from pathlib import Path

import numpy as np

declarations = Path(sys.argv[1])
name = declarations.parent.name
hip, library = ctypes.CDLL("libamdhip64.so"), ctypes.CDLL(f"lib{name}.so")
SLOT, BATCHES, TO_DEVICE, TO_HOST = 1024, 2, 1, 2
NUMBERS = {
    r"m|nrhs|cols": 2,
    r"n|rows": 3,
    r"k|kl|ku|inc.": 1,
    r"ld.*|elemsize": 4,
    r"stride.*": 16,
    r"batchcount": BATCHES,
    r"trans.?": 111,
    r"uplo": 121,
    r"diag": 131,
    r"side": 141,
    r".*": 0,
}
ENUMS = {"rocblas_datatype": 151, "hipblasComputeType_t": 2, "hipblasGemmAlgo_t": 160}
TYPES = {r".*(double_complex|DoubleComplex|f64)": "f8", r".*[hH]alf": "f2", r".*[bB]float16": "f2", r".*i32": "i4"}


def first(table, text, otherwise=None):
    return next((value for pattern, value in table.items() if re.fullmatch(pattern, text)), otherwise)


def copy(to, source, size, kind):
    assert hip.hipMemcpy(ctypes.c_void_p(to), ctypes.c_void_p(source), ctypes.c_size_t(size), kind) == 0


def is_on_host(function, param):
    if re.search("et_?(vector|matrix)", function, re.IGNORECASE):
        return (param in ("x", "a", "ap")) == ("set" in function.lower())
    if re.search("rotm?g|rotm", function, re.IGNORECASE):
        return param not in ("x", "y") and "batched" not in function.lower()
    is_sine = param in ("c", "s") and "rot" in function.lower()
    is_refusal = param == "info" and re.search("getrs|geqrf|gels", function)
    return param in ("alpha", "beta", "result", "results") or is_sine or is_refusal


def call(function):
    host, args = np.zeros(16 * SLOT, "u1"), []
    is_indirect = "batched" in function["name"].lower() and "strided" not in function["name"].lower()
    for index, (param, ty) in enumerate(function["params"]):
        param = param.replace("_", "").lower()
        if not ty.startswith("*"):
            number = handle.value if param == "handle" else ENUMS.get(ty, first(NUMBERS, param))
            args.append(0 if param == "invasize" else number)
            continue
        start = SLOT * sum(ty.startswith("*") for _, ty in function["params"][:index])
        values = host[start : start + SLOT - 16].view(first(TYPES, ty, "f4"))
        values[:] = 1 if values.dtype == "i4" else 0.5 + np.arange(len(values)) % 7 / 4
        if param == "inva" and "trsm" in function["name"].lower():
            args.append(0)
        elif is_on_host(function["name"], param):
            args.append(host.ctypes.data + start)
        elif is_indirect and (ty.count("*") == 2 or ty.endswith("void")):
            host[start + SLOT - 16 : start + SLOT].view("u8")[:] = [device.value + start, device.value + start + 512]
            args.append(device.value + start + SLOT - 16)
        else:
            args.append(device.value + start)
    # These take arrays of scalars, which only the device can have.
    is_on_device = bool(re.search("rot(m?g|m).*batched", function["name"], re.IGNORECASE))
    set_pointer_mode(handle, is_on_device)
    copy(device.value, host.ctypes.data, len(host), TO_DEVICE)
    status = getattr(library, function["name"])(*map(ctypes.c_int64, args))
    assert hip.hipDeviceSynchronize() == 0
    results = np.empty_like(host)
    copy(results.ctypes.data, device.value, len(host), TO_HOST)
    return status


handle, device = ctypes.c_void_p(), ctypes.c_void_p()
create, set_pointer_mode = (
    (library.rocblas_create_handle, library.rocblas_set_pointer_mode)
    if name == "rocblas"
    else (library.hipblasCreate, library.hipblasSetPointerMode)
)
assert create(ctypes.byref(handle)) == 0 and hip.hipMalloc(ctypes.byref(device), ctypes.c_size_t(16 * SLOT)) == 0
for function in map(json.loads, declarations.read_text().splitlines()):
    params = {param.lower() for param, _ in function["params"]}
    if params & {"n", "rows", "s", "d1"} and "solutions" not in function["name"] and call(function) == 0:
        print(function["name"])
