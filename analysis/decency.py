"""Decency measured: the tail's α against the deviation, and the dual's slope β against γ, beside the lemmas.

Run: python analysis/decency.py [OUTPUT_DIR]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sim
from sim.report.style import PALETTE

WIDTH, GAMMA = 100, 0.1
DEVIATIONS = {"relu": np.linspace(0.3, 4, 6), "gelu": np.linspace(0.3, 4, 6), "tanh": np.linspace(0.2, 1.1, 4)}
GAMMAS = (0.1, 0.4, 0.7)

figure = Figure(figsize=(10, 4), layout="constrained")
tail, slope = figure.subplots(1, 2)
for (name, deviations), colour, marker in zip(DEVIATIONS.items(), PALETTE, "o^D", strict=False):
    check = sim.check_decency(name, GAMMA, width=WIDTH, deviations=deviations)
    print(f"{name}: beta {check.beta:.6f}, stated {check.stated_beta:.6f} by {check.source}; holds: {check.holds}")
    tail.plot(deviations, check.alpha**2, marker, color=colour, markersize=5, label=f"{name}: measured")
    tail.plot(deviations, check.stated_alpha**2, "--", color=colour, label=f"{name}: {check.source}")
    checks = [sim.check_decency(name, gamma, width=WIDTH, deviations=[0.05], trials=1000) for gamma in GAMMAS]
    slope.plot(GAMMAS, [each.beta for each in checks], marker, color=colour, markersize=5)
    slope.plot(GAMMAS, [each.stated_beta for each in checks], "--", color=colour)
tail.set(xlabel="deviation $t$", ylabel="$\\alpha^2$", ylim=(0, None))
tail.set_title(f"No one $\\alpha$ covers ReLU's tail ($r$ = {WIDTH}, $\\gamma$ = {GAMMA})")
tail.legend(frameon=False, fontsize="small")
slope.set(xlabel="$\\gamma$", ylabel="$\\beta$", ylim=(0, None))
slope.set_title("Lipschitz constant of the extended dual")

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
for suffix in ("pdf", "png"):
    figure.savefig(folder / f"decency.{suffix}")
