"""The three widths side by side: proved, predicted and measured."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sim.report import style, wording
from sim.report.error_figures import curve
from sim.report.results import Results, choose

_MOST_NAMED = 12


def plot_widths(
    ax: Axes,
    results: Results,
    *,
    activation: str | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
) -> None:
    """Draw against depth the widths that are proved, predicted and measured for each skeleton's hardest pair."""
    activation = choose("activation", activation, [each for _, each in results.networks])
    epsilon, delta = results.pick("epsilon", epsilon), results.pick("delta", delta)
    rows = results.answers.query("activation == @activation and epsilon == @epsilon and delta == @delta")
    rows = rows.assign(depth=[results.depth((skeleton, activation)) for skeleton in rows["skeleton"]])
    rows = rows.sort_values("depth", kind="stable")
    joined = rows["depth"].is_unique and rows["skeleton"].str.replace(r"\d+", "", regex=True).nunique() == 1
    x = _place(ax, rows, named=not joined and len(rows) <= _MOST_NAMED)
    theorem, sharpest, predicted = (rows[name].to_numpy() for name in ("theorem_width", "sharpest_proved", "predicted"))
    estimate = [rows[f"measured{end}"].to_numpy() for end in ("", "_low", "_high")]
    bottom, top = style.log_axis(ax, "y", theorem, sharpest, predicted, estimate[0], above=0.4)
    line = {"markersize": 4} | ({} if joined else {"linestyle": "none"})
    curve(ax, x, np.where(theorem < top, theorem, np.nan), **style.PROVED | line, marker="v", label="Theorem 15")
    sharper = style.PROVED | {"color": style.ORANGE, "linestyle": "-."} | line
    curve(
        ax,
        x,
        np.where(sharpest < top, sharpest, np.nan),
        **sharper,
        marker="s",
        fillstyle="none",
        label="sharpest proved",
    )
    hollow = style.PREDICTED | line | {"markersize": 7}
    curve(
        ax,
        x,
        np.where(predicted > bottom, predicted, np.nan),
        **hollow,
        marker="D",
        fillstyle="none",
        label="predicted",
    )
    style.points(ax, x, *estimate, **style.SERIES[0], label="measured")
    if not np.isfinite([theorem, predicted, estimate[0]]).any():
        style.note(ax, "no width is proved, predicted or measured")
    style.legend(ax, "upper left", columns=2)
    heading = f"{style.literal(activation, 24)}, {wording.target(epsilon, delta)}"
    style.frame(ax, title=heading, xlabel="depth", ylabel="width r")


def _place(ax: Axes, rows: pd.DataFrame, *, named: bool) -> np.ndarray:
    """Return each skeleton's place along the x axis. Those of one depth stand side by side."""
    depth = rows["depth"].to_numpy()
    if named:
        x = np.arange(len(rows), dtype=float)
        ax.set_xticks(x, [str(each) for each in depth])
        for place, label in zip(x, rows["skeleton"], strict=True):
            ax.axvline(place, ymax=0.78, color="#dddddd", linewidth=0.6, zorder=0)
            where = {"transform": ax.get_xaxis_transform(), "rotation": 90, "ha": "right", "va": "top"}
            ax.text(
                place - 0.02 * len(rows), 0.78, style.literal(label, 24), fontsize="x-small", color=style.GREY, **where
            )
        ax.set_xlim(-0.7, len(rows) - 0.5)
        return x
    groups = rows.groupby("depth")["depth"]
    room = max(0.5, 0.04 * np.ptp(depth))
    ax.set_xlim(depth[0] - room, depth[-1] + room)
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    return depth + 0.8 * ((groups.cumcount() + 0.5) / groups.transform("size") - 0.5).to_numpy()
