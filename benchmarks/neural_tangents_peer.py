"""Neural Tangents' side of speed.py, which runs it in the peer's own environment: JSON in, JSON out."""

import json
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import neural_tangents as nt
import numpy as np
from neural_tangents import stax

TANH_SCALE = 1.5925374197228314


def network(depth, width, activation, gain):
    return stax.serial(*[layer for _ in range(depth) for layer in (stax.Dense(width, W_std=gain), activation)])


def best_time(job, repeats=3):
    job().block_until_ready()  # compiling is not counted
    times = []
    for _ in range(repeats):
        start = time.process_time()
        job().block_until_ready()
        times.append(time.process_time() - start)
    return min(times)


def trial_time(depth, pair, samples=20):
    """Take the quicker of the library's plain use and its use under `jax.jit`."""
    initialise, apply, _ = network(depth, 1024, stax.Relu(), 2**0.5)
    estimate = nt.monte_carlo_kernel_fn(initialise, apply, jax.random.PRNGKey(0), samples)
    plain = partial(estimate, pair, None, "nngp")

    @jax.jit
    def one_trial(key):  # the key is an argument, or the compiler could fold the weights into constants
        return nt.monte_carlo_kernel_fn(initialise, apply, key, 1)(pair, None, "nngp")

    return min(best_time(plain) / samples, best_time(partial(one_trial, jax.random.PRNGKey(0)), samples))


if __name__ == "__main__":
    request = json.load(sys.stdin)
    pair, points = (np.array(request[name]) for name in ("pair", "points"))
    trial = trial_time(request["depth"], jnp.array(pair * pair.shape[1] ** 0.5))
    tanh = stax.ElementwiseNumerical(lambda x: TANH_SCALE * jnp.tanh(x), deg=25)
    kernel_fn = network(request["depth"], 1, tanh, 1.0)[2]
    exact = partial(jax.jit(lambda x: kernel_fn(x, None, "nngp")), jnp.array(points * points.shape[1] ** 0.5))
    json.dump({"trial": trial, "tanh": best_time(exact), "tanh_row": exact()[0].tolist()}, sys.stdout)
