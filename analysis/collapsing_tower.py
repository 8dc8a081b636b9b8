"""Claim 1: with depth the kernel forgets its input, and a finite network strays from it sooner.

Run: python analysis/collapsing_tower.py [OUTPUT_DIR]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sim
from sim.report.style import PALETTE

DEPTH, TRIALS, RHO = 40, 1000, 0.5
WIDTHS = (32, 512)

figure = Figure(figsize=(11, 5.6), layout="constrained")
depths = np.arange(DEPTH + 1)
for name, (above, below) in zip(
    ("relu", "gelu", "step", "tanh"), figure.subplots(2, 4, sharex=True, sharey=True).T, strict=True
):
    limit = sim.activation(name).fixed_point()
    print(f"{name}: fixed point {limit:.6f}")
    above.plot(depths, sim.tower(name, np.linspace(-0.99, 0.99, 9), DEPTH), color="black", linewidth=0.7)
    above.set_title(f"{name}: $\\alpha_\\sigma$ = {limit:.3g}")
    for width, colour in zip(WIDTHS, PALETTE[1::-1], strict=True):
        kernels = sim.sample_kernels(sim.mlp(DEPTH, name), sim.pair(RHO), width, TRIALS, all_nodes=True)
        low, median, high = np.quantile(kernels[..., 0, 1], [0.25, 0.5, 0.75], axis=0)
        below.fill_between(depths[1:], low, high, color=colour, alpha=0.2, linewidth=0)
        below.plot(depths[1:], median, color=colour, label=f"r = {width}: median, quartiles")
    below.plot(depths, sim.tower(name, RHO, DEPTH), color="black", linewidth=1, label="exact kernel")
    below.set(xlabel="depth", ylim=(-1.05, 1.45))
    for ax in (above, below):
        ax.axhline(limit, color="grey", linestyle=":", label="fixed point")
figure.axes[0].set_ylabel("$\\kappa_S$ from nine correlations")
figure.axes[4].set_ylabel(f"$\\kappa_w$ from correlation {RHO}")
figure.axes[4].legend(frameon=False, loc="lower left", fontsize="small")

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
for suffix in ("pdf", "png"):
    figure.savefig(folder / f"collapsing_tower.{suffix}")
