"""Appendices A and C: duals, and how fast their Hermite series converge. The rougher the activation, the slower.

Run: python analysis/hermite_expansions.py [OUTPUT_DIR]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sim
from sim.report.style import PALETTE

DEGREE = 200

figure = Figure(figsize=(11, 3.6), layout="constrained")
duals, tails, sums = figure.subplots(1, 3)
rho, x = np.linspace(-1, 1, 401), np.linspace(-3, 3, 601)
for name, colour in zip(("step", "relu", "elu", "tanh", "gelu", "exp"), PALETTE, strict=False):
    activation = sim.activation(name)
    kept = np.cumsum(activation.hermite(DEGREE) ** 2)
    print(f"{name}: degrees up to 2, 4 and 6 hold {kept[2]:.4f}, {kept[4]:.4f} and {kept[6]:.4f} of the dual at 1")
    duals.plot(rho, activation.dual(rho), color=colour, label=name)
    tails.loglog(np.arange(1, DEGREE + 1), np.maximum(1 - kept[1:], 1e-16), color=colour)
duals.set(title="Dual activations", xlabel="correlation ρ", ylabel="$\\hat\\sigma(\\rho)$")
duals.legend(frameon=False, ncols=2, fontsize="small", loc="lower right")
tails.set(
    title="Largest error of the cut series", xlabel="degree n", ylabel="$1 - (b_0 + \\dots + b_n)$", ylim=(1e-12, 1)
)

relu = sim.activation("relu")
sums.plot(x, relu(x), color="black", linewidth=2.5, alpha=0.25, label="relu")
for degree, dashes in ((2, ":"), (6, "--"), (DEGREE, "-")):
    partial_sum = relu.hermite(degree) @ sim.hermite_polynomials(x, degree)
    sums.plot(x, partial_sum, color=PALETTE[1], linestyle=dashes, linewidth=1, label=f"degree {degree}")
sums.set(title="ReLU's Hermite expansion", xlabel="x", ylabel="σ(x)")
sums.legend(frameon=False, fontsize="small")

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
for suffix in ("pdf", "png"):
    figure.savefig(folder / f"hermite_expansions.{suffix}")
