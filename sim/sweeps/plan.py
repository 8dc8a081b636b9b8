"""What a sweep still needs. Sizes come from the store's layout, and time from drawing a few chunks for real.

The cost model that cuts cells into chunks is the same on every machine. The calibration finds the ratio of real to
modelled time on this one. It probes cells in proportion to their modelled cost, and every activation at least once,
since one that cannot be compiled is far slower than its model.
"""

import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from sim.resources import usable_cores
from sim.sweeps.cells import Cell, Sweep
from sim.sweeps.draft import Draft, Entry
from sim.sweeps.layout import Costs, Layout, local_threads
from sim.sweeps.store import locked
from sim.sweeps.survey import Gap, Survey
from sim.sweeps.tasks import Recipe

_PROBES = 12
_PROBE_SECONDS = 0.05
_PROBE_BYTES = 2**27
_TAIL_PROBES, _TAIL_PROBE_TRIALS = 6, 512


@dataclass(frozen=True)
class Plan:
    """The work that a sweep's store lacks. `layouts` has one entry for each cell."""

    layouts: list[Layout]
    trials_planned: int
    core_seconds: float
    cores: int  # how many work at once

    def total(self, name: str) -> int:
        """Add up trials, chunks, tasks, files or bytes."""
        return math.ceil(sum(getattr(layout, name) for layout in self.layouts))

    @property
    def sampling_seconds(self) -> float:
        """The time from the first trial to the last, once all the cores are there."""
        return self.core_seconds / max(1, min(self.cores, self.total("chunks") or self.cores))


def plan_sweep(sweep: Sweep) -> Plan:
    """Count and time what is missing. The sweep's own store is only read."""
    config, cluster = sweep.config, sweep.config.cluster
    draft = Draft(sweep, config.trials)
    surveys = draft.survey(verify=False)
    local = cluster.kind == "local"
    cores = min(local_threads(config), usable_cores()) if local else cluster.total_cores
    with threadpool_limits(1):
        seconds = _sampling_seconds(draft, surveys, threads=cores if local and not cluster.processes else 1)
        seconds += _tail_seconds(draft, surveys)
    return Plan(draft.layouts(surveys), sum(entry.stored.planned for entry in draft.entries), seconds, cores)


def _sampling_seconds(draft: Draft, surveys: list[Survey], threads: int) -> float:
    """Probes run on as many threads as the sweep will, so that shared cores and the GIL are counted."""
    groups: dict[str, list[tuple[Cell, float]]] = defaultdict(list)
    for entry, survey in zip(draft.entries, surveys, strict=True):
        if survey.gaps:
            modelled = entry.costs.layout(entry.stored, Survey(survey.gaps)).seconds
            groups[entry.cell.activation_label].append((entry.cell, modelled))
    total = sum(modelled for group in groups.values() for _, modelled in group)
    stands_for: dict[Cell, float] = defaultdict(float)
    for group in groups.values():
        group.sort(key=lambda item: item[1])
        ends = np.cumsum([modelled for _, modelled in group])
        count = math.ceil(_PROBES * ends[-1] / total)
        for place in np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count):
            stands_for[group[place][0]] += ends[-1] / count
    if not stands_for:
        return 0.0
    narrowed = {cell: _narrowed(draft.sweep, cell) for cell in stands_for}
    with scratch_store(draft.sweep, narrowed.values(), draft.sweep.config.trials) as scratch:
        slowdown = {_place(entry.cell): _slowdown(scratch, entry, threads) for entry in scratch.entries}
    return sum(modelled * slowdown[_place(narrowed[cell])] for cell, modelled in stands_for.items())


@contextmanager
def scratch_store(sweep: Sweep, cells: Iterable[Cell], trials: int) -> Iterator[Draft]:
    """Prepare a temporary store for these cells, with the sweep's settings but no tails."""
    with tempfile.TemporaryDirectory(prefix="skelsim-") as folder:
        settings = {"store": Path(folder) / "scratch.zarr", "trials": trials, "tail_trials": 0}
        distinct = tuple({_place(cell): cell for cell in cells}.values())
        draft = Draft(replace(sweep, config=sweep.config.model_copy(update=settings), cells=distinct), trials)
        with locked(draft.store.path):
            draft.publish("", None)
        yield draft


def _place(cell: Cell) -> tuple[str, str, int]:
    return cell.skeleton_label, cell.activation_label, cell.width


def _slowdown(scratch: Draft, entry: Entry, threads: int) -> float:
    """Draw and write a chunk on each thread, long enough to time, and return real over modelled time."""
    recipe = Recipe.of(scratch.store, entry)
    recipe.draw(0, 1, width=1)  # compile
    most = min(entry.stored.chunk_trials, entry.stored.planned)
    trials = min(most, math.ceil(_PROBE_SECONDS / entry.costs.trial_seconds / 64))
    with ThreadPoolExecutor(threads) as pool:

        def fill() -> None:
            list(pool.map(lambda chunk: recipe.fill_chunk(chunk, 0, trials), range(threads)))

        while (seconds := timed(fill)) < _PROBE_SECONDS and trials < most:
            trials = min(most, math.ceil(1.5 * trials * _PROBE_SECONDS / seconds))
        if seconds < 1:
            seconds = min(seconds, timed(fill))
    return seconds / entry.costs.chunk_seconds(Gap(range(1), 0, trials))


def _narrowed(sweep: Sweep, cell: Cell) -> Cell:
    """Halve the width until one trial is short and small. The model scales the rest."""
    while cell.width > 256:
        costs = Costs(cell, sweep.config.method, nodes=sweep.config.record_nodes)
        if costs.trial_seconds < _PROBE_SECONDS / 2 and costs.sampler_bytes < _PROBE_BYTES:
            break
        cell = replace(cell, width=cell.width // 2)
    return cell


def _tail_seconds(draft: Draft, surveys: list[Survey]) -> float:
    """Time tails spread over the sweep. Their cost follows the method that each ends up using, not the width."""
    tails = [
        (entry, epsilon, pair)
        for entry, survey in zip(draft.entries, surveys, strict=True)
        for epsilon in survey.tails
        for pair in range(len(entry.cell.pairs))
    ]
    chosen = np.random.default_rng(0).permutation(len(tails))[:_TAIL_PROBES]
    return sum(_one_tail(*tails[place]) for place in chosen) * len(tails) / max(len(chosen), 1)


def _one_tail(entry: Entry, epsilon: float, pair: int) -> float:
    """A search for the tilt and then a cost per trial: two short runs tell them apart."""
    from sim.sampling.tails import tail_probability

    def seconds(trials: int) -> float:
        cell = entry.cell
        arguments = cell.skeleton, cell.pairs[pair], cell.width, epsilon
        return timed(lambda: tail_probability(*arguments, trials=trials, threads=1))

    wanted = entry.stored.tail_trials
    seconds(2)  # compile
    few, more = min(wanted, _TAIL_PROBE_TRIALS), min(wanted, 4 * _TAIL_PROBE_TRIALS)
    base = seconds(few)
    return base if wanted == few else base + max(seconds(more) - base, 0) * (wanted - few) / (more - few)


def timed(work: Callable[[], object]) -> float:
    """Return the seconds that a call takes."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
