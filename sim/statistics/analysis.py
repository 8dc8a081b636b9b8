"""Every statistic of a sweep, from one reading of its trials."""

from dataclasses import dataclass, replace

import xarray as xr

from sim.statistics.description import LEVELS, curves, description, error_levels
from sim.statistics.induction import well_initialised
from sim.statistics.rates import rates
from sim.statistics.reading import Cells, Numbers
from sim.statistics.tally import Wanted, tally
from sim.statistics.verdict import Claims
from sim.statistics.widths import side_by_side


@dataclass(frozen=True)
class Analysis:
    """What `verdicts`, `describe`, `tail_curves`, `fitted_rate`, `three_widths` and the others return."""

    verdicts: xr.Dataset
    description: xr.Dataset
    tail_curves: xr.Dataset
    rates: xr.Dataset
    widths: xr.Dataset
    cosine: xr.Dataset  # describe(ds, of="cosine")
    matrix: xr.Dataset | None  # matrix_errors, if the sweep holds Gram matrices
    nodes: xr.Dataset | None  # well_initialised, if it recorded every node


def analyse(
    ds: xr.Dataset, *, epsilons: Numbers = None, deltas: Numbers = None, confidence: float | None = None
) -> Analysis:
    """Return all the statistics at the cost of one pass over the store."""
    cells = Cells(ds, confidence)
    claims = Claims(cells, epsilons, deltas)
    plain = Wanted(levels=LEVELS, error_levels=error_levels(claims.deltas))
    wanted = [replace(plain, thresholds=claims.thresholds, tails=True), replace(plain, of="cosine")]
    wanted += [replace(plain, of="matrix")] if "gram" in ds else []
    counts = tally(cells, *wanted)
    described = [description(cells, claims.theory, *each, claims.deltas) for each in zip(wanted, counts, strict=True)]
    return Analysis(
        verdicts=claims.judge(counts[0]),
        description=described[0],
        tail_curves=curves(cells, "kernel", counts[0]),
        rates=rates(cells, "kernel", counts[0]["error_quantiles"][:, :, 0]),
        widths=side_by_side(cells, claims.theory, counts[0], claims.epsilons, claims.deltas),
        cosine=described[1],
        matrix=described[2] if "gram" in ds else None,
        nodes=well_initialised(ds, epsilons=claims.epsilons, confidence=confidence) if "node_error" in ds else None,
    )
