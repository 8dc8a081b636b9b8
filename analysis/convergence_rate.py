"""Does the error fall as 1/√r? The fitted rate where the theorem applies and where it does not.

Runs a small sweep, and uses `sim.statistics` and a figure of `sim.report` on axes of its own.
Run: python analysis/convergence_rate.py [OUTPUT_DIR]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

import sim
from sim.report import style

SWEEP = ["skeletons=[mlp:3]", "activations=[tanh,relu,step,exp]", "widths=[4,16,64,256,1024,4096]", "rhos=[0.5]"]
RANGES = {"r from 4 to 64": slice(4, 64), "r from 256 to 4,096": slice(256, 4096)}

with tempfile.TemporaryDirectory() as scratch:
    command = [sys.executable, "-m", "sim", "run", *SWEEP, "trials=10000", "report=false", "store=sweep.zarr"]
    subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
    ds = sim.open_sweep(Path(scratch) / "sweep.zarr")
    fits = {name: sim.statistics.fitted_rate(ds.sel(width=widths)).squeeze() for name, widths in RANGES.items()}
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    rates, deviation = figure.subplots(1, 2)
    sim.report.plot_deviation(deviation, sim.report.Results(ds), activation="exp")

rates.axhline(-0.5, **style.PREDICTED, label="first-order theory")
for (name, fit), look in zip(fits.items(), style.SERIES, strict=False):
    print(name, fit[["rate", "rate_low", "rate_high"]].reset_coords(drop=True).to_dataframe().round(2), sep="\n")
    bars = [fit.rate - fit.rate_low, fit.rate_high - fit.rate]
    rates.errorbar(fit.activation.values, fit.rate, bars, **look | {"markersize": 6}, label=name)
rates.set(ylabel="power of r in the median |error|", title="mlp:3, ρ = 0.5, with 95% intervals")
rates.margins(x=0.15)
rates.spines[["top", "right"]].set_visible(False)
rates.legend(frameon=False)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
for suffix in ("pdf", "png"):
    figure.savefig(folder / f"convergence_rate.{suffix}", dpi=150)
