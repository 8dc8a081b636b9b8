"""Time and peak memory of every statistic on a large store: python benchmarks/summarise.py [TRIALS] [PAIRS]

TRIALS (default 1e8) are drawn into one cell, the hardest case for memory, in a temporary store of 24 bytes a trial
and pair. A fresh process then analyses it. The first pair is a point with itself under one identity layer, where
r κ_w is a chi-square, so the results are printed beside their exact values.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import optimize, special

import sim
from sim.estimate import Estimate

WIDTH, DELTA = 8, 0.05
LIMIT_BYTES = 1e9


def draw(store: Path, trials: int, pairs: int) -> None:
    rhos = ",".join(f"{rho:.4f}" for rho in np.linspace(1, -0.9, pairs))
    settings = ["skeletons=[mlp:1]", "activations=[identity]", f"widths=[{WIDTH}]", f"deltas=[{DELTA},1e-5]"]
    settings += [f"rhos=[{rhos}]", f"trials={trials}", f"store='{store}'"]
    for step in (["--prepare"], ["--share", "1/1"]):  # as a job array does, which skips the analysis
        subprocess.run([sys.executable, "-m", "sim", "run", *settings, *step], check=True, stdout=subprocess.DEVNULL)


def exact_error_quantile() -> float:
    def beyond(error: float) -> float:
        return special.chdtrc(WIDTH, WIDTH * (1 + error)) + special.chdtr(WIDTH, WIDTH * max(1 - error, 0))

    return optimize.brentq(lambda error: beyond(error) - DELTA, 0, 10)


def measure(store: str) -> int:
    ds = sim.open_sweep(store)
    values = ds.sizes["trial"] * ds.sizes["pair"]
    print(f"{ds.sizes['trial']:,} trials of {ds.sizes['pair']} pair(s)")
    for function in (sim.statistics.verdicts, sim.statistics.analyse):
        wall, cpu = time.perf_counter(), time.process_time()
        result = function(ds)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"{function.__name__:9}{wall:7.1f} s, {1e9 * cpu / values:.0f} core-ns a trial and pair")
    first = result.description.isel(cell=0).sel(rho=1.0, delta=DELTA)
    for name, exact in {"bias": 0, "sd": (2 / WIDTH) ** 0.5, "error_quantile": exact_error_quantile()}.items():
        estimate = Estimate(*(first[name + end].item() for end in ("", "_low", "_high")))
        print(f"{name:15}{estimate}, exactly {exact:.6f}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak memory {peak / 1e6:.0f} MB, limit {LIMIT_BYTES / 1e6:.0f} MB")
    return int(peak > LIMIT_BYTES)


def main(trials: str = "1e8", pairs: str = "1") -> int:
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "large.zarr"
        draw(store, int(float(trials)), int(pairs))
        return subprocess.run([sys.executable, __file__, "--measure", store], check=False).returncode


if __name__ == "__main__":
    sys.exit(measure(sys.argv[2]) if sys.argv[1:2] == ["--measure"] else main(*sys.argv[1:]))
