"""The probability that |κ_w - κ_S| exceeds ε, far below 1/trials, by importance sampling. See docs/tails.md."""

import math
import sys
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from sim.errors import positive, probability, whole_number
from sim.estimate import Estimate
from sim.mathematics.exact import exact_kernel
from sim.mathematics.first_order import Width, single_pair
from sim.mathematics.skeleton import Skeleton
from sim.mathematics.suprema import growth_rate, supremum, value_range
from sim.resources import usable_cores
from sim.sampling.kernels import sample_kernels
from sim.sampling.streams import stream_key
from sim.sampling.tails_tilt import Network, Path
from sim.sampling.tails_weights import exact_trials, saddlepoint_trials

FEWEST_EFFECTIVE = 50
SADDLEPOINT_WIDTH = 2**14
_LARGEST_NEGLECT = 0.02  # the saddlepoint method is used only where the terms it drops are smaller than this
_MOST_NEURONS = 10**7  # in one trial, for the methods that draw each of them
_COMMON_RATE = 2.0  # an event this likely is simply counted
_RELIABLE_RATE = 40.0  # up to here the tilt usually gives enough effective samples
_NEGLIGIBLE_RATE = 20.0  # a tail whose rate is this far above the other's is left out
_UNDERFLOW_RATE = 2000.0


@dataclass(frozen=True)
class TailEstimate(Estimate):
    """A tail probability. If `value` is NaN then `reason` says why; `low` and `high` still enclose the probability.

    `method` is "importance sampling", "saddlepoint", "counting" or "impossible".
    """

    effective_samples: float
    method: str
    reason: str = ""

    def __str__(self) -> str:
        return f"no estimate, at most {self.high:.2g}. {self.reason}" if self.reason else super().__str__()


def tail_probability(
    s: Skeleton,
    x: ArrayLike,
    width: Width,
    epsilon: float,
    *,
    trials: int = 10_000,
    seed: int = 0,
    confidence: float = 0.95,
    threads: int | None = None,
) -> TailEstimate:
    """Estimate P(|κ_w - κ_S| > ε) for the pair x. The default trials give about 3% standard error at 1e-12.

    The result depends on the seed, never on `threads`.
    """
    widths, epsilon = s.node_widths(width), positive("epsilon", epsilon)
    problem = _Problem(
        Network(s, widths, single_pair(s, x)),
        x,
        float(exact_kernel(s, x)[0, 1]),
        whole_number("trials", trials),
        seed,
        stream_key(s, widths, seed),
        1 - probability("confidence", confidence),
        usable_cores() if threads is None else whole_number("threads", threads),
    )
    return problem.solve(epsilon)


@dataclass(frozen=True)
class _Problem:
    network: Network
    x: ArrayLike = field(repr=False)
    kappa: float
    trials: int
    seed: int
    key: np.ndarray
    miss: float
    threads: int

    def solve(self, epsilon: float) -> TailEstimate:
        """Estimate the probability. Failing that, bound it by the probability of a smaller deviation, or by counts."""
        if not self._sides(epsilon):
            return TailEstimate(0.0, 0.0, 0.0, math.inf, "impossible")
        for activation in dict.fromkeys(self.network.skeleton.activations):
            if math.isinf(growth_rate(activation)):
                why = f"{activation.name} grows faster than linearly, so its tail comes from one huge neuron."
                return self._counted(epsilon, f"{why} No exponential tilt finds that.")
        found, rate = self._tilted(epsilon)
        if found and not found.reason:
            return found
        why = found.reason if found else "No usable tilt of the neurons reaches this deviation."
        smaller = epsilon
        for _ in range(12):
            if rate <= _RELIABLE_RATE:
                break
            smaller *= max(0.25, math.sqrt(_RELIABLE_RATE / 2 / rate))
            bound, rate = self._tilted(smaller)
            if bound and not bound.reason:
                why += f" The upper bound is that for ε = {smaller:.3g}."
                effective = found.effective_samples if found else 0.0
                return replace(bound, value=math.nan, low=0.0, effective_samples=effective, reason=why)
        return self._counted(epsilon, why)

    def _sides(self, epsilon: float) -> list[int]:
        """Return the signs of the deviations beyond ε that the range of σ(X)σ(Y) at the output allows."""
        output = self.network.skeleton.activations[-1]
        with np.errstate(all="ignore"):
            along, across = self.network.limit.sigmas[-1] if math.isfinite(self.network.limit.kernel) else (1, 1)
            products = np.nan_to_num(np.outer(*[value_range(output)] * 2), posinf=np.inf, neginf=-np.inf)
        low, high = products.min(), products.max()
        if not along or not across:  # the points are opposite or identical in every network
            sign = 1.0 if along else -1.0
            low, high = (side * supremum(lambda z, k=side: k * output(z) * output(sign * z)) for side in (-1, 1))
        return [side for side, room in ((1, high - self.kappa), (-1, self.kappa - low)) if room > epsilon]

    def _tilted(self, epsilon: float) -> tuple[TailEstimate | None, float]:
        """Return the estimate by tilting, where one is worth making, and the rate of the likelier tail."""
        sides = self._sides(epsilon)
        paths = {side: path for side in sides if (path := self.network.likeliest(side * epsilon))}
        rate = min((path.rate for path in paths.values()), default=math.inf)
        if not paths or not all(side in paths or self._negligible(side * epsilon, rate) for side in sides):
            return None, math.inf
        paths = {side: path for side, path in paths.items() if path.rate < rate + _NEGLIGIBLE_RATE}
        chances = np.maximum([math.exp(rate - path.rate) for path in paths.values()], 0.1)
        counts = dict(zip(paths, np.ceil(self.trials * chances / chances.sum()).astype(int).tolist(), strict=True))
        if self.network.widths.min() >= SADDLEPOINT_WIDTH and (found := self._saddlepoint(paths, counts, epsilon)):
            return found, rate
        if rate < _COMMON_RATE or self.network.widths.sum() > _MOST_NEURONS:
            return self._counted(epsilon, "The saddlepoint method is not accurate on this network."), 0.0
        tails = [
            exact_trials(self.network, path, side, self.kappa + side * epsilon, counts[side], self.key, self.threads)
            for side, path in paths.items()
        ]
        return self._combined(tails, "importance sampling", 0.0), rate

    def _negligible(self, deviation: float, rate: float) -> bool:
        """Say whether even a part of a deviation that no tilt reaches is far less likely than exp(-rate)."""
        nearer = (self.network.likeliest(part * deviation) for part in (0.85, 0.7, 0.5, 0.3, 0.1))
        return next((path.rate for path in nearer if path), 0.0) > rate + _NEGLIGIBLE_RATE

    def _saddlepoint(self, paths: dict[int, Path], counts: dict[int, int], epsilon: float) -> TailEstimate | None:
        """Return the estimate with its interval widened by what the method neglects, unless that is too much."""
        rate = min(path.rate for path in paths.values())
        allowance = max(map(self._rule_error, paths.values()))
        if not allowance < 0.25 * (1 + rate):
            return None
        # Past float64's range the trials only measure what is neglected, and a few are enough for that.
        counts = dict.fromkeys(paths, 256) if rate > _UNDERFLOW_RATE else counts
        drawn = [
            saddlepoint_trials(self.network, p, side, epsilon, counts[side], self.key) for side, p in paths.items()
        ]
        neglected = max(size for _, size in drawn)
        if not neglected < _LARGEST_NEGLECT:
            return None
        if rate > _UNDERFLOW_RATE:
            return TailEstimate(0.0, 0.0, sys.float_info.min, math.inf, "saddlepoint")
        return self._combined([tail for tail, _ in drawn], "saddlepoint", allowance + neglected)

    def _rule_error(self, path: Path) -> float:
        """Bound the error in log P that comes from quadrature, and from the gaps between the values of a jump."""
        network, output = self.network, self.network.skeleton.activations[-1]
        fine, fine_limit = (network.follow(each.tilts, fineness=2) for each in (path, network.limit))
        moved = (fine.kernel - fine_limit.kernel) - (path.kernel - network.limit.kernel)
        error = fine.rate - path.rate - network.widths[-1] * path.tilts[-1, 0] * moved
        gap = 0.0 if output.continuous else float(np.ptp(output(np.linspace(-4, 4, 81)))) ** 2
        return 2 * abs(error) + gap * abs(path.tilts[-1, 0])

    def _combined(self, tails: list[np.ndarray], method: str, allowance: float) -> TailEstimate:
        """Add up the tails' means. The interval is normal on the scale of log P, and `allowance` wider each way."""
        top = max(float(tail.max()) for tail in tails)
        parts = [np.exp(tail - top) / len(tail) for tail in tails] if math.isfinite(top) else []
        total = sum(float(part.sum()) for part in parts)
        effective = total**2 / sum(float(np.sum(part**2)) for part in parts) if parts else 0.0
        if not effective >= FEWEST_EFFECTIVE:
            why = f"The effective sample size is {effective:.1f} in {self.trials:,} trials, and {FEWEST_EFFECTIVE} are needed."
            return TailEstimate(math.nan, 0.0, 1.0, effective, method, why)
        error = math.sqrt(sum(float(part.var()) * len(part) for part in parts)) / total
        reach = allowance - float(special.ndtri(self.miss / 2)) * error
        value, low, high = (math.exp(min(0.0, top + math.log(total) + shift)) for shift in (0.0, -reach, reach))
        return TailEstimate(value, low, max(high, sys.float_info.min), effective, method)

    def _counted(self, epsilon: float, why: str) -> TailEstimate:
        """Count plain trials, with Clopper and Pearson's interval. `why` tells what kept the tilt from serving."""
        widths = tuple(map(int, self.network.widths))
        if sum(widths) > _MOST_NEURONS:
            why += f" A trial of more than {_MOST_NEURONS:,} neurons is too long to draw in full."
            return TailEstimate(math.nan, 0.0, 1.0, 0.0, "counting", why)
        kernels = sample_kernels(self.network.skeleton, self.x, widths, self.trials, self.seed, threads=self.threads)
        hits = int(np.count_nonzero(np.abs(kernels[:, 0, 1] - self.kappa) > epsilon))
        low = float(special.betaincinv(hits, self.trials - hits + 1, self.miss / 2)) if hits else 0.0
        high = float(special.betainccinv(hits + 1, self.trials - hits, self.miss / 2)) if hits < self.trials else 1.0
        if hits >= FEWEST_EFFECTIVE:
            return TailEstimate(hits / self.trials, low, high, hits, "counting")
        why += f" Plain sampling saw {hits} exceedances in {self.trials:,} trials, and an estimate needs {FEWEST_EFFECTIVE}."
        return TailEstimate(math.nan, low, high, hits, "counting", why.strip())
