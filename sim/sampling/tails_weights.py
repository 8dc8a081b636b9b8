"""Trials along a tilted path, each reduced to the logarithm of an unbiased estimate of one tail's probability."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import special

from sim.mathematics.skeleton import Skeleton
from sim.resources import require_memory
from sim.sampling.slots import assign_slots
from sim.sampling.tails_tilt import Network, Path, tilted

_SLICE_NEURONS = 2**22  # work between two chances to see Ctrl-C
_FIRST_STRAND = 2**31  # the plain sampler's strands lie below it


def _propagate(
    s: Skeleton, inputs: np.ndarray, bias: float, trials: int, node_fn: Callable[[int, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Apply `node_fn` to each node's parent mean, of shape (3, trials), and return its result for the output."""
    slots = assign_slots(s)
    require_memory(24 * trials * (max(slots) + 12), f"Importance sampling of {trials:,} trials", "Use fewer trials.")
    kernels = np.empty((max(slots) + 1, 3, trials))
    for index, node in enumerate(s.nodes):
        parents = (inputs[p, :, None] if p < s.inputs else kernels[slots[p - s.inputs]] for p in node.parents)
        mean = sum(parents, np.zeros((3, trials))) / len(node.parents)
        kernels[slots[index]] = node_fn(index, (1 - s.bias) * mean + bias)
    return kernels[slots[-1]]


def exact_trials(
    network: Network, path: Path, side: int, threshold: float, trials: int, key: np.ndarray, threads: int
) -> np.ndarray:
    """Draw every neuron from its tilted cells. The tail is above `threshold` if `side` is 1, and below it if -1."""
    from sim.sampling import tails_draws  # numba is slow to import, and wide networks never need it
    from sim.sampling.activation_code import entry_points
    from sim.sampling.lanes import LANES

    s, padded = network.skeleton, trials + -trials % LANES
    log_weights = np.zeros(padded)

    def draw_node(index: int, sigma: np.ndarray) -> np.ndarray:
        activation, width = s.activations[index], int(network.widths[index])
        table = tails_draws.table(tilted(activation, path.sigmas[index], path.tilts[index]))
        deviations = np.sqrt(sigma[::2])
        product = np.sqrt(sigma[0] * sigma[2])
        rho = np.divide(sigma[1], product, out=np.zeros(padded), where=product > 0).clip(-1, 1)
        units = deviations if activation.homogeneous else np.ones_like(deviations)  # keeps any depth within float32
        along, across = np.sqrt((1 + rho) / 2), np.sqrt((1 - rho) / 2)
        sizes = np.ones_like(deviations) if activation.homogeneous else deviations
        factors = np.stack([along, across, along, -across]) * sizes[[0, 0, 1, 1]]
        strand, step = _FIRST_STRAND + 2 * index + (side > 0), LANES * math.ceil(_SLICE_NEURONS / LANES / width)

        def draw(first: int) -> np.ndarray:
            return tails_draws.draw(table, code[index], key, strand, first, width, factors[:, first : first + step])

        sums = np.hstack(list(pool.map(draw, range(0, padded, step))))
        log_weights[:] += sums[3]
        return sums[:3] * (units[[0, 0, 1]] * units[[0, 1, 1]] * (activation.scale**2 / width))

    inputs = np.where([False, True, False], network.correlations[:, None], 1.0)
    with (
        entry_points(s.activations, np.dtype(np.float32), full_range=False) as code,
        ThreadPoolExecutor(threads) as pool,
    ):
        kernel = _propagate(s, inputs, s.bias, padded, draw_node)[1]
    return np.where(side * (kernel - threshold) <= 0, -np.inf, log_weights)[:trials]


def saddlepoint_trials(
    network: Network, path: Path, side: int, epsilon: float, trials: int, key: np.ndarray
) -> tuple[np.ndarray, float]:
    """Take each node's mean over its tilted neurons as normal, at a cost that does not grow with the width.

    Also return the size of what that neglects, which is of order 1/r: the largest variance of a relative change in
    a node's Σ, plus the largest kurtosis of a node's tilted noise over its width.
    """
    s, generator = network.skeleton, np.random.default_rng([*key, side + 1])
    log_weights, sizes = np.full(trials, -path.rate), np.zeros((len(s.nodes), 2))

    def draw_node(index: int, change: np.ndarray) -> np.ndarray:
        (a, b), tilt, width = path.sigmas[index], path.tilts[index], network.widths[index]
        cells = tilted(s.activations[index], path.sigmas[index], tilt)
        mean, covariance = cells.moments(cells.masses)
        units = np.array([a, b, math.sqrt(a * b)]) * (np.array([a, b, min(a, b)]) > 1e-14 * (a + b))
        relative = np.divide(change, units[:, None], out=np.zeros_like(change), where=units[:, None] > 0)
        first, second = 2 * mean[3:5] + 1  # E z1² and E z2²
        curvature = covariance[3:, 3:] + np.diag([0.5 - first, 0.5 - second, 1 - first - second])
        moved = covariance[:3, 3:] @ relative
        gain = mean[3:] @ relative + np.sum(relative * (curvature @ relative), axis=0) / 2 - tilt @ moved[:2]
        log_weights[:] += width * gain
        spread = max(0.0, tilt @ covariance[:2, :2] @ tilt)
        fourth = np.sum(cells.masses * (tilt @ cells.features[:2] - tilt @ mean[:2]) ** 4)
        sizes[index] = np.mean(relative**2, axis=1).max(), fourth / spread**2 / width if spread**2 else 0.0
        if index == len(s.nodes) - 1:  # the output's own noise is integrated out
            beyond = side * (path.kernel - network.limit.kernel + moved[0] - moved[1]) - epsilon
            size = math.sqrt(width * spread)
            log_weights[:] += size**2 / 2 + special.log_ndtr(beyond * width * abs(tilt[0]) / size - size)
            return moved
        variances, axes = np.linalg.eigh(covariance[:3, :3] / width)
        noise = (axes * np.sqrt(variances.clip(min=0))) @ generator.standard_normal((3, trials))
        log_weights[:] -= width * tilt @ noise[:2]
        return moved + noise

    _propagate(s, np.zeros((s.inputs, 3)), 0.0, trials, draw_node)
    return log_weights, float(sizes.max(axis=0).sum())
