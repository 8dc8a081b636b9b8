"""When a cell has had enough trials. Both rules use confidence sequences, so looking again and again is safe."""

import json

import numpy as np
import xarray as xr

from sim.errors import positive, unknown
from sim.statistics.reading import GRID, Cells
from sim.statistics.tally import Wanted, tally
from sim.statistics.verdict import verdicts


def settled(ds: xr.Dataset, *, stop: str | None = None, precision: float | None = None) -> xr.DataArray:
    """Return, on the (skeleton, activation, width) grid, whether a cell needs no more trials.

    With `stop="verdict"` it needs none once no row of it is inconclusive, in practice or at the promised ε. With
    `stop="precision"`, once every (1-δ) quantile of its error is known to that relative `precision`. Both default to
    the sweep's own settings.
    """
    config = json.loads(ds.attrs.get("config", "{}"))
    stop = config.get("stop") if stop is None else stop
    cells = Cells(ds.assign_attrs(sequential=1))
    if stop == "verdict":
        rows = verdicts(cells.ds)
        # Where only importance sampling reaches δ, more plain trials would not decide the promise either.
        promise_open = (rows["promised_verdict"] == "inconclusive") & (rows["evidence"] == "counts")
        done = ((rows["in_practice"] != "inconclusive") & ~promise_open).values
    elif stop == "precision":
        done = _precise(cells, positive("precision", config.get("precision") if precision is None else precision))
    elif stop == "never":
        done = np.zeros(len(cells), dtype=bool)
    else:
        raise unknown("stopping rule", stop, ("never", "verdict", "precision"))
    mask = np.ones([len(cells.labels(name)) for name in GRID], dtype=bool)
    mask[tuple(cells.positions.T)] = done.reshape(len(cells), -1).all(axis=1)
    return xr.DataArray(mask, {name: cells.labels(name) for name in GRID}, name="settled")


def _precise(cells: Cells, precision: float) -> np.ndarray:
    (counts,) = tally(cells, Wanted(error_levels=tuple(1 - delta for delta in cells.deltas())))
    value, low, high = np.moveaxis(counts["error_quantiles"], -1, 0)
    return (low >= value * (1 - precision)) & (high <= value * (1 + precision))
