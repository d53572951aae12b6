"""Steps of training a small network: training.py cupy|jax. Each uploads a batch, and reads the loss back."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from turns import serve

np = importlib.import_module("numpy")
BATCH, WIDTH, LAYERS, RATE = 8, 32, 2, np.float32(0.01)
random = np.random.RandomState(0)


def new_array(rows: int) -> Any:
    return random.randn(rows, WIDTH).astype(np.float32)


def in_cupy() -> Callable[[], float]:
    cp = importlib.import_module("cupy")
    weights = [cp.asarray(new_array(WIDTH)) for _ in range(LAYERS)]

    def step() -> float:
        layers = [cp.asarray(new_array(BATCH))]
        for weight in weights:
            layers.append(cp.tanh(layers[-1] @ weight))
        error = layers[-1] - cp.asarray(new_array(BATCH))
        loss = (error * error).sum()
        for weight in reversed(weights):
            output = layers.pop()
            error = error * (1 - output * output)
            error, gradient = error @ weight.T, layers[-1].T @ error
            weight -= RATE * gradient
        return float(loss)

    return step


def in_jax() -> Callable[[], float]:
    jax = importlib.import_module("jax")
    weights = [jax.numpy.asarray(new_array(WIDTH)) for _ in range(LAYERS)]

    def loss_of(weights: Any, layer: Any, wanted: Any) -> Any:
        for weight in weights:
            layer = jax.numpy.tanh(layer @ weight)
        return ((layer - wanted) ** 2).sum()

    def update(weights: Any, batch: Any, wanted: Any) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(weights, batch, wanted)
        return [weight - RATE * gradient for weight, gradient in zip(weights, gradients, strict=True)], loss

    compiled = jax.jit(update)

    def step() -> float:
        weights[:], loss = compiled(weights, new_array(BATCH), new_array(BATCH))
        return float(loss)

    return step


serve({"cupy": in_cupy, "jax": in_jax}[sys.argv[1]]())
