"""Dual activations that are power series, by Lemma 12(a), in a form that is quick to evaluate."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from sim.mathematics.quadrature import Function

_TOLERANCE = 1e-13


class Dual(NamedTuple):
    """A dual activation and its derivative. Each maps an array in [-1, 1] to a new array."""

    value: Function
    slope: Function


def horner(coefficients: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the polynomial with these coefficients, constant first, without a temporary array for each term."""
    if len(coefficients) == 1:
        return np.full_like(x, coefficients[0])
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total


def power_series(coefficients: np.ndarray) -> Function:
    """Return a polynomial as a function. Even and odd terms are summed apart, since one kind is often absent."""
    even, odd = (np.trim_zeros(coefficients[start::2], "b") for start in (0, 1))

    def evaluate(rho: np.ndarray) -> np.ndarray:
        square = rho * rho
        total = horner(odd, square) if len(odd) else np.zeros_like(rho)
        total *= rho
        if len(even):
            total += horner(even, square)
        return total

    return evaluate


def economised(coefficients: np.ndarray) -> np.ndarray:
    """Return a shorter polynomial that equals a power series with non-negative coefficients on [-1, 1], to 1e-13.

    Dropping Chebyshev terms shortens tanh's dual from about 110 terms to 30. The series itself is kept if the
    shorter one would lose its digits to cancellation.
    """
    allowed = _TOLERANCE * coefficients.sum()
    series = np.where(coefficients > 1e-6 * allowed, coefficients, 0.0)
    series = series[: np.flatnonzero(series).max(initial=0) + 1]
    terms = _to_chebyshev(series)
    short = np.zeros(len(terms))
    for start in (0, 1):
        part = terms[start::2]
        kept = np.count_nonzero(np.cumsum(part[::-1]) > allowed / 2)
        short[start::2][:kept] = part[:kept]
        if kept:  # the dropped terms are 1 at rho = 1, and so is this one
            short[start + 2 * (kept - 1)] += part[kept:].sum()
    powers = chebyshev.cheb2poly(short)
    return powers if np.abs(powers).sum() * 1e-16 <= 3 * allowed else series


def _to_chebyshev(coefficients: np.ndarray) -> np.ndarray:
    """Do what chebyshev.poly2cheb does, twenty times sooner: T_n is (z^n + z^-n)/2 when rho is (z + 1/z)/2."""
    laurent = coefficients[-1:].copy()
    for coefficient in coefficients[-2::-1]:
        laurent = np.convolve(laurent, (0.5, 0.0, 0.5))
        laurent[len(laurent) // 2] += coefficient
    terms = 2 * laurent[len(laurent) // 2 :]
    terms[0] /= 2
    return terms


def series_dual(squares: np.ndarray) -> Dual:
    """Return the dual whose coefficients, the squares of the Hermite coefficients, are given."""
    slopes = np.append(squares[1:] * np.arange(1, len(squares)), 0.0)
    return Dual(power_series(economised(squares)), power_series(economised(slopes)))
