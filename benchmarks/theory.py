"""Time the bounds, first-order theory and tail probabilities, each at a usual size and at ten times that.

python benchmarks/theory.py             # CPU seconds of a first call and of a later one
python benchmarks/theory.py coverage    # how often the tail's 95% interval holds the exact probability
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import sim
from sim.cli.table import print_table

RUNS = 400


def seconds(action: Callable[[float], object], rho: float) -> str:
    start = time.process_time()
    action(rho)
    return f"{time.process_time() - start:.3f}"


def points(count: int, rho: float) -> np.ndarray:
    x = np.random.default_rng(0).standard_normal((count, 20)) + rho
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def timings() -> None:
    relu, tanh = sim.mlp(3, "relu"), sim.mlp(3, "tanh")
    small, large = (sim.conv2d(side, 3, 1, "relu", layers=2) for side in (8, 20))

    def predict(s: sim.Skeleton) -> Callable[[float], object]:
        return lambda rho: sim.first_order(s, sim.pair(rho, s.inputs), 1000)

    def tail(s: sim.Skeleton, width: int, epsilon: float) -> Callable[[float], object]:
        return lambda rho: sim.tail_probability(s, sim.pair(rho, s.inputs), width, epsilon, threads=1)

    def plain(rho: float) -> object:
        return sim.sample_kernels(relu, sim.pair(rho), 1000, 10_000, threads=1)

    jobs: dict[str, Callable[[float], object]] = {
        "proved_widths, 3 tanh layers": lambda rho: sim.proved_widths(tanh, 0.1, rho / 10),
        "proved_widths, 300 tanh layers": lambda rho: sim.proved_widths(sim.mlp(300, "tanh"), 0.1, rho / 10),
        "first_order, pair, 3 ReLU layers": predict(relu),
        f"first_order, pair, conv2d of {len(small.nodes)} nodes": predict(small),
        f"first_order, pair, conv2d of {len(large.nodes)} nodes": predict(large),
        "first_order, 50 points, 3 ReLU layers": lambda rho: sim.first_order(relu, points(50, rho), 1000),
        "first_order, 500 points, 3 ReLU layers": lambda rho: sim.first_order(relu, points(500, rho), 1000),
        "for scale: 10,000 plain trials, 3 ReLU layers, r = 1,000": plain,
        "tail near 1e-12, 3 ReLU layers, r = 1,000": tail(relu, 1000, 0.95),
        "tail near 1e-12, 3 ReLU layers, r = 10,000": tail(relu, 10_000, 0.23),
        f"tail, conv2d of {len(small.nodes)} nodes, r = 256": tail(small, 256, 1.1),
        f"tail, conv2d of {len(large.nodes)} nodes, r = 256": tail(large, 256, 1.0),
        "tail, 3 tanh layers, r = 8,406,282": tail(tanh, 8_406_282, 0.1),
    }
    rows = [[name, seconds(job, 0.5), seconds(job, 0.51)] for name, job in jobs.items()]
    print_table(["work", "first call, s", "later call, s"], rows, align="lrr")


def coverage() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import tail_laws

    rows = []
    for name, depth, rho, width, epsilon, truth in [
        ("relu", 3, 1, 1000, 1.25, tail_laws.relu_diagonal(3, 1000, 1.25)),
        ("identity", 1, 0.5, 1000, 0.27, tail_laws.identity_layer(0.5, 1000, 0.27)),
        ("step", 1, 0.5, 1000, 0.2133, tail_laws.step_layer(0.5, 1000, 0.2133)),
        ("abs", 5, 1, 100, 6.5, tail_laws.identity_diagonal(5, 100, 6.5)),
        ("relu", 3, 1, 20_000, 0.21, tail_laws.relu_diagonal(3, 20_000, 0.21)),
        ("identity", 3, 1, 10**9, 5.5e-4, tail_laws.identity_diagonal(3, 10**9, 5.5e-4)),
    ]:
        s, x = sim.mlp(depth, name), sim.pair(rho)
        found = [sim.tail_probability(s, x, width, epsilon, seed=seed) for seed in range(RUNS)]
        ratios = np.array([each.value for each in found]) / truth
        covered = np.mean([each.low <= truth <= each.high for each in found])
        case = f"{name}, depth {depth}, rho {rho}, r {width:,}, ε {epsilon}"
        rows.append(
            [case, found[0].method, f"{truth:.3e}", f"{ratios.mean():.3f}", f"{ratios.std():.1%}", f"{covered:.1%}"]
        )
    print_table(["network", "method", "exact", "mean/exact", "s.e.", f"covered of {RUNS}"], rows, align="llrrrr")


if __name__ == "__main__":
    with threadpool_limits(1):
        coverage() if sys.argv[1:] == ["coverage"] else timings()
