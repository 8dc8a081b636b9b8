"""Appendix B: what a product of linear functions costs in H_S, and how a skeleton favours neighbouring inputs.

The least norm of an interpolant rises with the number of points towards the function's own norm, which Lemmas 10
and 11 bound from above.

Run: python analysis/kernel_space_norms.py [OUTPUT_DIR]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sim
from sim.report.style import PALETTE

COUNTS = (10, 20, 40, 80, 160, 320, 640, 1280)
SKELETONS = {"one dense layer": sim.mlp(1, "relu", inputs=4), "binary tree": sim.tree(2, "relu")}
PRODUCTS = {"one input": [0], "two neighbours": [0, 1], "two distant inputs": [0, 3], "all four": [0, 1, 2, 3]}

angles = np.random.default_rng(0).uniform(0, 2 * np.pi, (max(COUNTS), 4))
x = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
direction = np.array([1.0, 0.0])

figure = Figure(figsize=(9, 4), layout="constrained")
for ax, (title, s) in zip(figure.subplots(1, 2, sharey=True), SKELETONS.items(), strict=True):
    for (label, inputs), colour in zip(PRODUCTS.items(), PALETTE, strict=False):
        values = (x[:, inputs] @ direction).prod(axis=1)
        norms = [sim.interpolate(s, x[:count], values[:count]).norm for count in COUNTS]
        bound = sim.product_norm_bound(s, [[(index, direction) for index in inputs]])
        print(f"{title}, {label}: interpolant {norms[-1]:.2f}, bound {bound:.2f}")
        ax.loglog(COUNTS, norms, color=colour, marker="o", markersize=3, label=label)
        ax.axhline(bound, color=colour, linestyle=(3 * (inputs == [0, 3]), (3, 3)), linewidth=1)
    ax.set(title=title, xlabel="points interpolated")
figure.axes[0].set_ylabel("norm in $H_S$ (dashed: Lemmas 10 and 11)")
figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
for suffix in ("pdf", "png"):
    figure.savefig(folder / f"kernel_space_norms.{suffix}")
