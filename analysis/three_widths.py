"""How wide is wide enough? The width that is proved, predicted and measured, against depth.

Run: python analysis/three_widths.py [OUTPUT_DIR]
"""

import sys
from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure
from scipy import special

import sim
from sim.report import style

EPSILON, DELTA, RHO = 0.1, 0.05, 0.5
DEPTHS, ACTIVATIONS = [1, 2, 3, 4, 5], ["relu", "tanh"]


def widths_of(depth: int, activation: str) -> xr.Dataset:
    skeleton, x = sim.mlp(depth, activation), sim.pair(RHO)
    needed = sim.needed_width(skeleton, x, EPSILON, DELTA, precision=0.05)
    variance = sim.first_order(skeleton, x, width=1).variance[0, 1]
    widths = {
        "theorem": sim.theorem15_width(skeleton, EPSILON, DELTA),
        "nodewise": sim.nodewise_width(skeleton, EPSILON, DELTA),
        "predicted": variance * (special.ndtri(DELTA / 2) / EPSILON) ** 2,
        "measured": needed.value,
        "low": needed.low,
        "high": needed.high,
    }
    return xr.Dataset(widths).astype(float).expand_dims(depth=[depth], activation=[activation])


widths = xr.combine_by_coords([widths_of(depth, activation) for depth in DEPTHS for activation in ACTIVATIONS])
widths["looseness"] = widths.theorem / widths.measured
print(widths.to_dataframe(["activation", "depth"]).round().astype(int).to_string())

figure = Figure(figsize=(8, 3.6), layout="constrained")
axes = figure.subplots(1, 2, sharey=True)
for ax, activation in zip(axes, ACTIVATIONS, strict=True):
    one = widths.sel(activation=activation)
    ax.plot(DEPTHS, one.theorem, **style.PROVED, marker="v", label="proved: Theorem 15")
    ax.plot(DEPTHS, one.nodewise, "s:", color=style.ORANGE, fillstyle="none", markersize=8, label="proved: sharper")
    ax.plot(DEPTHS, one.predicted, **style.PREDICTED, label="predicted: first-order theory")
    bars = [one.measured - one.low, one.high - one.measured]
    ax.errorbar(DEPTHS, one.measured, bars, fmt="o", color=style.BLUE, label="measured, with 95% interval")
    deepest, x = one.isel(depth=-1), DEPTHS[-1] + 0.18
    ax.annotate("", (x, deepest.measured), (x, deepest.theorem), arrowprops={"arrowstyle": "<->", "shrinkA": 0})
    gap = f"{float(f'{deepest.looseness.item():.2g}'):,.0f}×"
    ax.text(x + 0.06, (deepest.theorem * deepest.measured) ** 0.5, gap, va="center", rotation=90)
    ax.set(yscale="log", xlabel="depth", xticks=DEPTHS, xlim=(0.8, DEPTHS[-1] + 0.5), title=f"{activation} layers")
    ax.spines[["top", "right"]].set_visible(False)
axes[0].set_ylabel("width")
axes[0].legend(frameon=False, loc="upper left")
figure.suptitle(
    rf"The width at which $P(|\kappa_w - \kappa_S| > {EPSILON}) \leq {DELTA}$, for inputs at $\rho = {RHO}$"
)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
for suffix in ("pdf", "png"):
    figure.savefig(folder / f"three_widths.{suffix}", dpi=150)
