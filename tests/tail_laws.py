"""Exact values of P(|κ_w - κ_S| > ε), for the networks whose law is known."""

import math

import numpy as np
from scipy import integrate, optimize, special, stats


def _two_sided(log_moment, lowest, epsilon):
    """Invert the Mellin transform of a positive K11, along the vertical line through each tail's saddle."""

    def tail(x, low, high):
        def exponent(z):
            return log_moment(z) - z * math.log(x) - np.log(z * np.sign(low + high) + 0j)

        saddle = optimize.minimize_scalar(lambda c: exponent(c).real, bounds=(low, high), method="bounded").x
        top, step = exponent(saddle).real, 1e-2 * abs(saddle)
        scale = step / math.sqrt((exponent(saddle + step) + exponent(saddle - step)).real - 2 * top)
        heights = np.linspace(0, 40, 801) * scale
        values = [np.exp(exponent(saddle + 1j * height) - top).real for height in heights]
        return math.exp(top) * integrate.trapezoid(values, heights) / math.pi

    lower = tail(1 - epsilon, 0.98 * lowest, -1e-6) if epsilon < 1 else 0.0
    return tail(1 + epsilon, 1e-6, -8 * lowest * epsilon) + lower


def identity_diagonal(depth, width, epsilon):
    """Identity or abs layers on identical points: K11 is a product of factors chi2(r)/r."""
    half = width / 2
    return _two_sided(
        lambda z: depth * (special.loggamma(half + z + 0j) - special.gammaln(half) - z * math.log(half)), -half, epsilon
    )


def identity_fork(branches, width, epsilon):
    """The same for first-layer nodes that feed one output: their mean is chi2(kr)/kr, for k branches."""
    halves = np.array([branches * width / 2, width / 2])
    return _two_sided(
        lambda z: np.sum(special.loggamma(halves + z + 0j) - special.gammaln(halves) - z * np.log(halves)),
        -width / 2,
        epsilon,
    )


def relu_diagonal(depth, width, epsilon):
    """ReLU layers on identical points: factors (2/r) chi2(N) with N binomial. N under r/8 is left out (r ≥ 500)."""
    reach = min(3 * width // 8, 20 * math.isqrt(width))
    active = np.arange(width // 2 - reach, width // 2 + reach)
    log_chances = stats.binom.logpmf(active, width, 0.5) - special.gammaln(active / 2)

    def log_moment(z):
        terms = log_chances + special.loggamma(active / 2 + z + 0j) + z * math.log(4 / width)
        return depth * special.logsumexp(terms)

    return _two_sided(log_moment, -active[0] / 2, epsilon)


def identity_layer(rho, width, epsilon):
    """One identity layer: K12 = ((1 + rho) chi2(r) - (1 - rho) chi2(r)) / 2r."""
    second = np.linspace(0, width + 60 * math.sqrt(width) + 200, 200_001)
    law = stats.chi2(width)
    high, low = ((2 * width * (rho + side * epsilon) + (1 - rho) * second) / (1 + rho) for side in (1, -1))
    return integrate.trapezoid(law.pdf(second) * (law.sf(high) + law.cdf(low)), second)


def step_layer(rho, width, epsilon):
    """One step layer: K12 = (2/r) Bin(r, (π - θ)/2π)."""
    kappa = 1 - math.acos(rho) / math.pi
    law = stats.binom(width, kappa / 2)
    return law.sf(math.floor((kappa + epsilon) * width / 2)) + law.cdf(math.ceil((kappa - epsilon) * width / 2) - 1)
