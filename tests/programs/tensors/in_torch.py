"""Trains with PyTorch's CPU build on pinned memory, through custom operators that launch a HIP kernel.

The arguments are a mistake to plant, and torch_pool.hip as a library.
"""

import ctypes
import sys

import torch

habit, library = sys.argv[1], ctypes.CDLL(sys.argv[2])
library.use_pool()
library.launch_twice.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int]
torch.set_num_threads(1)
torch.manual_seed(0)


def twice(values):
    values = values.contiguous()
    out = torch.empty_like(values)
    library.launch_twice(out.data_ptr(), values.data_ptr(), values.numel())
    return out


torch.library.define("demo::twice", "(Tensor values) -> Tensor")
torch.library.impl("demo::twice", "cpu", twice)
torch.library.register_autograd("demo::twice", lambda _, gradient: torch.ops.demo.twice(gradient))

layer = torch.nn.Linear(8, 16)
for _ in range(4):
    loss = torch.ops.demo.twice(layer(torch.ones(8, 8))).square().mean()
    loss.backward()
    with torch.no_grad():
        for weights in layer.parameters():
            weights -= 0.01 * weights.grad
    layer.zero_grad()
    print(loss.item())

# PyTorch computes these in other ways if it believes that someone intercepts its operators.
attention, inputs = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.randn(2, 3, 8)
attention(inputs).prod(-1).sum().backward()
with torch.inference_mode():
    print(attention.linear1.weight.grad.tolist(), attention.eval()(inputs).tolist())

# Each of these fits only once the one before has gone back.
for _ in range(3):
    torch.empty(150_000)

# This storage borrows its memory, so its end frees nothing.
kept = torch.ones(128)
torch.from_numpy(kept.numpy())[1:].sum()
print(torch.ops.demo.twice(kept).sum().item())

if habit == "stale":
    weights = torch.ones(8, 16)  # allocated
    address = weights.data_ptr()
    del weights  # freed
    out = torch.full((8, 16), 99.0)
    library.launch_twice(out.data_ptr(), address, 128)  # used

if habit == "overrun":
    out = torch.zeros(100)
    library.launch_twice(out.data_ptr(), kept.data_ptr(), 110)
