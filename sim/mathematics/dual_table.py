"""The dual of any activation, kinked or steep, as a table of cubics.

A dual is analytic and at most 1 in the unit disc, so at distance e from ±1 it varies on no scale shorter than e.
Cells whose width is a fixed share of e therefore suit every activation, and the bits of the float e are their index.
With 256 cells to an octave, Cauchy's estimate bounds the error of a cubic by 2e-12.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev

from sim.mathematics.duals import Dual
from sim.mathematics.quadrature import Function, Mesh, crossings, even_ends, panel_rule, sheared_rule

_OCTAVES = 54  # 1 - |rho| is 0 or at least 2^-53
_CELL_BITS = 8
_CELLS = _OCTAVES << _CELL_BITS
_SHIFT = 52 - _CELL_BITS
_FIRST_CELL = (1023 - _OCTAVES) << _CELL_BITS
_SAMPLES = chebyshev.chebpts1(22)  # in log e, for each two octaves
_CUBIC = chebyshev.chebpts1(4) / 2 + 0.5


def tabulated_dual(function: Function, mesh: Mesh, reach: float, end_slopes: tuple[float, float]) -> Dual:
    """Return the dual of a normalised function. `end_slopes` are its derivatives at 1 and -1, if those are finite."""
    distances = 4.0 ** (np.arange(-_OCTAVES // 2, 0)[:, None] + (_SAMPLES + 1) / 2)
    falls, slopes, opposite = _falls(function, mesh, reach, distances.ravel())
    falls, slopes = falls.reshape(2, *distances.shape), slopes.reshape(2, *distances.shape)
    slopes[1] *= -1
    growing = np.abs(slopes[:, 0, 0]) > 1.05 * np.abs(slopes[:, 4, 0]) + 1e-3
    ends = np.where(growing, np.copysign(np.inf, slopes[:, 0, 0]), end_slopes)
    tops = np.array([1.0, opposite])
    return Dual(_table(-falls, tops, tops), _table(slopes, np.zeros(2), ends))


def _falls(function: Function, mesh: Mesh, reach: float, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return dual(±1) - dual(±(1 - e)) and its derivative in e, each of shape (2, distances), and dual(-1).

    The fall is half of E (f(X) - f(Y)) (f(±X) - f(±Y)). With X = m + t and Y = m - t, the distance e enters only
    through the variances of m and t, so one grid of function values serves every e.
    """
    both = Mesh(np.union1d(mesh.edges, -mesh.edges), (*mesh.kinks, *(-kink for kink in mesh.kinks)))
    graded = 3.0 ** np.arange(-math.ceil(_OCTAVES / 2 / math.log2(3)), 1)
    ends = np.unique(np.abs(np.concatenate([graded, even_ends(reach, 2.0), crossings(both, both, reach)])))
    t, outer = panel_rule(ends[ends <= reach])
    m, inner = sheared_rule(both, both, t, reach)
    right, left = (function((m + sign * t[:, None]).clip(-reach, reach)) for sign in (1, -1))
    change = right - left  # each row of m is symmetric about 0, so reversing it reflects the function
    products = np.stack([change * change, -change * change[:, ::-1]], axis=1) * (inner * outer[:, None])[:, None]
    half = m.shape[1] // 2
    products, square = products[..., half:] + products[..., half - 1 :: -1], m[:, half:] ** 2
    moments = np.concatenate([products, products * square[:, None]], axis=1)
    falls, slopes = np.empty((2, 2, len(distances)))
    for index, distance in enumerate(distances):
        along, across = 1 - distance / 2, distance / 2  # the two variances
        rows = slice(np.searchsorted(t, reach * math.sqrt(across)))
        sums = (moments[rows] @ np.exp(square[rows] * (-0.5 / along))[..., None])[..., 0]
        scaled = t[rows] ** 2 / across
        weights = np.exp(-scaled / 2) / (2 * math.pi * math.sqrt(along * across))
        plain, spread = np.split(weights @ sums, 2)
        falls[:, index] = plain
        slopes[:, index] = ((weights * (scaled - 1)) @ sums[:, :2] / across - (spread / along - plain) / along) / 4
    z, weights = panel_rule(np.union1d(even_ends(reach), both.features(reach)[0]))
    masses = weights * np.exp(-z * z / 2) * function(z)
    return falls, slopes, float(masses @ function(-z) / (masses @ function(z)))


def _table(samples: np.ndarray, offsets: np.ndarray, ends: np.ndarray) -> Function:
    """Return the function with these samples, (side, two octaves, sample), plus an offset and an end on each side."""
    starts = ((np.arange(2 << _CELL_BITS) + (1023 << _CELL_BITS)) << _SHIFT).view(np.float64)  # the cells of [1, 4)
    nodes = np.log2(starts[:, None] + np.diff(starts, append=4.0)[:, None] * _CUBIC) - 1
    degree = len(_SAMPLES) - 1
    to_nodes = chebyshev.chebvander(nodes, degree) @ np.linalg.inv(chebyshev.chebvander(_SAMPLES, degree))
    values = (samples @ to_nodes.reshape(-1, len(_SAMPLES)).T).reshape(2, _CELLS, 4)
    cubics = np.zeros((2, _CELLS + 1, 4))
    cubics[:, :-1] = values @ np.linalg.inv(np.vander(_CUBIC * 2.0**_SHIFT, increasing=True)).T
    cubics[:, -1, 0] = cubics[:, -2] @ (2.0**_SHIFT) ** np.arange(4)  # e = 1 opens a cell of its own
    cubics[..., 0] += offsets[:, None]
    cubics[:, 0] = 0.0  # no e but 0 falls in the first cell
    cubics[:, 0, 0] = ends
    columns = cubics.transpose(2, 1, 0).reshape(4, -1).copy()

    def evaluate(rho: np.ndarray) -> np.ndarray:
        bits = (1.0 - np.abs(rho)).view(np.int64)
        cell = bits >> _SHIFT
        cell -= _FIRST_CELL
        np.maximum(cell, 0, out=cell)
        cell += cell
        cell -= rho.view(np.int64) >> 63
        bits &= (1 << _SHIFT) - 1
        within = bits.astype(np.float64)
        total = columns[3].take(cell)
        for column in columns[2::-1]:
            total *= within
            total += column.take(cell)
        return total

    return evaluate
