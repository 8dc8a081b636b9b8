"""Lemma 18 on scikit-learn's digits: fit f in H_S, then carry it to the last layer of random networks.

The task is to tell 0-4 from 5-9, under the hinge loss, which is 1-Lipschitz. The proof thins f by
Lemma 19 to a tolerance of M sqrt(epsilon), which at these widths leaves nothing of it. A small tolerance shows what
the network can really do.

Run: python analysis/last_layer_transfer.py [OUTPUT_DIR]     (needs skelsim[digits])
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import sim
from sim.report.style import PALETTE

WIDTHS, NETWORKS, TRAIN, TEST = (16, 64, 256, 1024, 4096, 16384), 5, 300, 300
TOLERANCES = {"the proof's tolerance": None, "tolerance 0.01": 0.01}

digits = load_digits()
rows = np.random.default_rng(0).permutation(len(digits.data))[: TRAIN + TEST]
x = digits.data[rows] - digits.data.mean(axis=0)
x /= np.linalg.norm(x, axis=1, keepdims=True)
labels = np.where(digits.target[rows] < 5, 1.0, -1.0)


def held_out_loss(predictions: np.ndarray) -> float:
    return float(np.maximum(0, 1 - labels[TRAIN:] * predictions).mean())


s = sim.mlp(1, "relu")
f = sim.interpolate(s, x[:TRAIN], labels[:TRAIN], ridge=0.003)
loss = held_out_loss(f(x[TRAIN:]))
print(f"f has norm M = {f.norm:.2f} and held-out loss {loss:.3f}")

gaps, norms = np.empty((2, len(TOLERANCES), len(WIDTHS), NETWORKS))
epsilons = np.empty((len(WIDTHS), NETWORKS))
for column, trial in np.ndindex(epsilons.shape):
    features = sim.network_features(s, x, WIDTHS[column], trial=trial)
    for row, tolerance in enumerate(TOLERANCES.values()):
        carried = sim.transfer(f, features[:TRAIN], tolerance=tolerance)
        gaps[row, column, trial] = abs(held_out_loss(features[TRAIN:] @ carried.last_layer) - loss)
        norms[row, column, trial], epsilons[column, trial] = carried.norm, carried.epsilon

figure = Figure(figsize=(9, 4), layout="constrained")
left, right = figure.subplots(1, 2, sharex=True)
for ax, results in ((left, gaps), (right, norms)):
    for label, values, colour in zip(TOLERANCES, results, (PALETTE[4], PALETTE[0]), strict=True):
        ax.fill_between(WIDTHS, values.min(axis=1), values.max(axis=1), color=colour, alpha=0.2, linewidth=0)
        ax.plot(WIDTHS, values.mean(axis=1), color=colour, marker="o", markersize=3, label=label)
left.plot(WIDTHS, 4 * f.norm * np.sqrt(epsilons).mean(axis=1), "--", color=PALETTE[1], label="Lemma 18: 4 M √ε, √2 M")
left.set(title="Change in held-out hinge loss", xlabel="width r", xscale="log", yscale="log")
right.axhline(np.sqrt(2) * f.norm, linestyle="--", color=PALETTE[1])
right.axhline(f.norm, linestyle=":", color="grey")
right.set(title=f"Norm of the last layer (dotted: M = {f.norm:.1f})", xlabel="width r")
figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
figure.suptitle(f"Digits 0-4 against 5-9, one ReLU layer: mean and range of {NETWORKS} networks", fontsize="medium")
for width, epsilon, gap in zip(WIDTHS, epsilons.mean(axis=1), gaps[1].mean(axis=1), strict=True):
    print(f"r = {width}: epsilon {epsilon:.3f}, change in loss {gap:.4f} at tolerance 0.01")

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
for suffix in ("pdf", "png"):
    figure.savefig(folder / f"last_layer_transfer.{suffix}")
