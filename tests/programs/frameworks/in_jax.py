"""Trains with JAX, which runs each step as a graph, copies on worker threads and waits by host functions."""

import jax
import jax.numpy as jnp
import task

assert jax.default_backend() == "gpu"


def loss_of(weights, points, classes):
    return jnp.square(jnp.tanh(points @ weights[0]) @ weights[1] - classes).sum()


@jax.jit
def improve(weights, points, classes):
    loss, slopes = jax.value_and_grad(loss_of)(weights, points, classes)
    return [values - task.RATE / task.BATCH * slope for values, slope in zip(weights, slopes)], loss


weights = [jnp.asarray(values) for values in task.weights()]
for points, classes in task.batches(20):
    weights, loss = improve(weights, points, classes)
    print(float(loss))
