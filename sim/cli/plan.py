"""`skelsim plan`: what a sweep needs, before it is run."""

from dataclasses import replace

from sim import statistics
from sim.cli.table import print_table, say
from sim.errors import InputError
from sim.resources import format_bytes
from sim.sweeps.cells import Cell, Sweep, build_sweep
from sim.sweeps.cluster_config import BATCH_KINDS
from sim.sweeps.config import load_configs
from sim.sweeps.dataset import open_sweep
from sim.sweeps.draft import with_stored_rhos
from sim.sweeps.layout import Costs, check_resources
from sim.sweeps.plan import Plan, plan_sweep, scratch_store, timed
from sim.sweeps.progress import format_duration
from sim.sweeps.submit import check_job_size
from sim.sweeps.survey import survey_cell
from sim.sweeps.tasks import cell_jobs

# These hardly depend on the sweep, and are too slow to rehearse: imports, and drawing the report's figures.
_START_SECONDS, _PAGE_SECONDS = 1.5, 3.0
_PROCESS_BYTES = 300e6
_FEW_BYTES, _MANY_BYTES = 2**14, 2**23
_NETWORKS_REHEARSED = 3
_CELLS_SHOWN = 3


def main(args: list[str]) -> int:
    """Print the plan of each job that the arguments describe."""
    for sweep in [with_stored_rhos(build_sweep(config)) for config in load_configs(args)]:
        for note in sweep.notes:
            say(note)
        plan = plan_sweep(sweep)
        say(f"Plan for {sweep.config.store}", bold=True, wrap=False)
        print_table(["", "still to do"], _rows(sweep, plan), align="ll")
        _remarks(sweep, plan)
    return 0


def _rows(sweep: Sweep, plan: Plan) -> list[tuple[str, str]]:
    config, at_once = sweep.config, min(plan.cores, max(plan.total("chunks"), 1))
    task_bytes = max(layout.memory for layout in plan.layouts)
    threads = at_once if config.cluster.kind == "local" else min(config.cluster.job_cores, at_once)
    around = _START_SECONDS + _analysis_seconds(sweep, plan) + _PAGE_SECONDS * config.report
    return [
        ("cells", f"{sum(layout.seconds > 0 for layout in plan.layouts):,} of {len(plan.layouts):,}"),
        ("trials", f"{plan.total('trials'):,} of {plan.trials_planned:,}"),
        ("tasks", f"{plan.total('tasks'):,}, for {plan.total('chunks'):,} chunks"),
        ("files", f"{plan.total('files'):,}"),
        ("disk", format_bytes(plan.total("bytes"))),
        ("memory", f"{format_bytes(_PROCESS_BYTES + threads * task_bytes)} for a process of {threads} threads"),
        ("core-hours", f"{float(f'{plan.core_seconds / 3600:.2g}'):,g}"),
        ("time", f"{format_duration(plan.sampling_seconds + around)} on {plan.cores:,} core{'s' * (plan.cores > 1)}"),
        ("", f"of which {format_duration(around)} to start, analyse and report"),
    ]


def _remarks(sweep: Sweep, plan: Plan) -> None:
    config = sweep.config
    if config.stop != "never":
        say(f"These are upper limits: stop={config.stop} ends cells early.")
    if config.cluster.kind != "local":
        say("Times are for cores like this machine's, and leave out any wait in a queue.")
    if config.cluster.kind in BATCH_KINDS and plan.sampling_seconds > config.cluster.job_seconds:
        say("That is over cluster.walltime: `skelsim run` renews its jobs, and `skelsim submit` must be repeated.")
    total = sum(layout.seconds for layout in plan.layouts)
    ranked = sorted(zip(plan.layouts, sweep.cells, strict=True), key=lambda item: -item[0].seconds)
    for layout, cell in ranked[:_CELLS_SHOWN]:
        if len(ranked) > _CELLS_SHOWN and layout.seconds > 0.2 * total:
            name = f"{cell.skeleton_label} with {cell.activation_label} at width {cell.width:,}"
            say(f"About {layout.seconds / total:.0%} of the sampling is {name}.")
    try:
        check_resources(config, sweep.cells, plan.layouts)
        if config.cluster.kind in BATCH_KINDS:
            check_job_size(sweep, plan.layouts)
    except InputError as refusal:
        say(f"As it stands it cannot run. {refusal}")


def _analysis_seconds(sweep: Sweep, plan: Plan) -> float:
    """Rehearse the analysis on tiny stores, to find its cost for each network, each cell and each trial."""
    config = sweep.config
    networks = list({(cell.skeleton_label, cell.activation_label): cell for cell in sweep.cells}.values())
    trial_bytes = Costs(networks[0], config.method, nodes=config.record_nodes).trial_bytes
    few, many = (
        min(config.trials, max(size // trial_bytes, least)) for size, least in ((_FEW_BYTES, 2), (_MANY_BYTES, 4))
    )
    _, per_cell = _rehearse(sweep, networks[0], few)  # the first analysis of all also imports
    per_trial = max(_rehearse(sweep, networks[0], many)[1] - per_cell, 0) / (many - few) if many > few else 0
    others = networks[: 0 : -max(len(networks) // _NETWORKS_REHEARSED, 1)][:_NETWORKS_REHEARSED]
    per_network = sum(max(first - again, 0) for first, again in (_rehearse(sweep, cell, few) for cell in others))
    extra_trials = max(plan.trials_planned - few * len(sweep.cells), 0)
    return per_network / max(len(others), 1) * len(networks) + per_cell * len(sweep.cells) + per_trial * extra_trials


def _rehearse(sweep: Sweep, cell: Cell, trials: int) -> tuple[float, float]:
    """Return the seconds of analysing a narrow cell for the first time, and again with its theory in the cache."""
    with scratch_store(sweep, [replace(cell, width=16)], trials) as scratch:
        (entry,) = scratch.entries
        for job in cell_jobs(scratch.store, entry, survey_cell(scratch.store, entry.stored, verify=False)):
            job.run()
        first, again = (timed(lambda: statistics.analyse(open_sweep(scratch.store.path))) for _ in range(2))
    return first, again
