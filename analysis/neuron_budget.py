"""Where to spend neurons: each layer's best width, and the variance that it saves over equal widths.

Run: python analysis/neuron_budget.py [OUTPUT_DIR]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sim
from sim.report.style import PALETTE

DEPTH, MEAN_WIDTH, TRIALS = 8, 512, 20_000
ACTIVATIONS = ("relu", "tanh", "softplus", "sigmoid")
x = sim.pair(0.5)

figure = Figure(figsize=(10, 4), layout="constrained")
split, saving = figure.subplots(1, 2)
for position, (name, colour, marker) in enumerate(zip(ACTIVATIONS, PALETTE, "o^Dv", strict=False)):
    skeleton = sim.mlp(DEPTH, name)
    best = sim.allocate_widths(skeleton, x, DEPTH * MEAN_WIDTH)
    split.plot(range(1, DEPTH + 1), list(best.values()), marker=marker, color=colour, label=name)
    predicted = [sim.first_order(skeleton, x, width).variance[0, 1] for width in (best, MEAN_WIDTH)]
    kernels = [sim.sample_kernels(skeleton, x, width, TRIALS)[:, 0, 1] for width in (best, MEAN_WIDTH)]
    squares = np.array([(kernel - kernel.mean()) ** 2 for kernel in kernels])
    ratio = squares[0].mean() / squares[1].mean()
    error = 1.96 * ratio * np.hypot(*squares.std(axis=1) / squares.mean(axis=1)) / np.sqrt(TRIALS)
    print(f"{name}: {list(best.values())}, variance ratio {predicted[0] / predicted[1]:.3f}, sampled {ratio:.3f}")
    first = position == 0
    saving.bar(name, predicted[0] / predicted[1], color="lightgrey", label="first-order theory" if first else None)
    saving.errorbar(name, ratio, error, fmt="o", color="black", label="sampled, 95% interval" if first else None)
split.axhline(MEAN_WIDTH, color="grey", linestyle=":", label="equal widths")
split.set(xlabel="layer", ylabel="width", yscale="log", title=f"Best split of {DEPTH * MEAN_WIDTH:,} neurons")
split.legend(frameon=False, fontsize="small")
saving.set(ylabel="Var $\\kappa_w$, best split / equal widths", ylim=(0, 1.1), title="What the split saves")
saving.legend(frameon=False, fontsize="small")

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
for suffix in ("pdf", "png"):
    figure.savefig(folder / f"neuron_budget.{suffix}")
