"""The answer, in a terminal of 80 columns."""

from typing import Any

import pandas as pd

from sim.cli.table import print_table, say
from sim.report import wording
from sim.report.answers import OUTCOMES, asked, in_practice
from sim.report.results import Results

_MOST_ROWS = 18


def print_summary(results: Results) -> None:
    """Print the answer in words, what is absent, and three tables for each (ε, δ)."""
    for question, answer, detail in wording.headlines(results):
        say(f"{question} {answer}.", bold=True)
        say(detail)
    for caution in wording.cautions(results):
        say(f"\n{caution}", bold=True)
    shown, notes = results.leading_answers(_MOST_ROWS), wording.Notes()
    for (epsilon, delta), rows in shown.groupby(["epsilon", "delta"], sort=False):
        say(f"\n{wording.target(epsilon, delta)}", bold=True)
        _print_verdicts(rows, notes)
        say()
        _print_practice(rows, in_practice(asked(results.verdicts, epsilon, delta)))
        say()
        _print_widths(rows)
    say()
    say(f"Intervals are at {wording.confidence(results)}. Measured widths are interpolated between the swept ones.")
    for line in notes.lines():
        say(line)
    if len(shown) < len(results.answers):
        say(f"Shown: {len(shown)} of {len(results.answers):,} rows, with any violations. widths.csv has them all.")


def _name(row: Any) -> str:
    return f"{row.skeleton} {row.activation}"


def _print_verdicts(rows: pd.DataFrame, notes: wording.Notes) -> None:
    print_table(
        ["network", "theorem's\nwidth", "tested\nat", "errors\nabove ε", "chance", "verdict"],
        [[_name(row), *wording.verdict_cells(row, notes)] for row in rows.itertuples()],
        align="lrrrrl",
    )


def _print_practice(rows: pd.DataFrame, outcomes: pd.Series) -> None:
    """List each network's swept widths under what the trials say of (ε, δ), whatever the theorem claims."""
    networks = [(_name(row), outcomes[row.skeleton, row.activation]) for row in rows.itertuples()]
    shown = [outcome for outcome in OUTCOMES if outcome != "inconclusive" or outcome in outcomes.tolist()]

    def widths(found: pd.Series, outcome: str) -> str:
        return "; ".join(map(wording.whole, found.index[found == outcome])) or wording.NOTHING

    print_table(
        ["network", *(f"in practice,\n{outcome} at" for outcome in shown)],
        [[name, *(widths(found, outcome) for outcome in shown)] for name, found in networks],
        align="l" * (1 + len(shown)),
    )


def _print_widths(rows: pd.DataFrame) -> None:
    print_table(
        ["network", "sharpest\nproved", "predicted", "measured", "theorem /\nmeasured"],
        [[_name(row), *wording.width_cells(row)] for row in rows.itertuples()],
        align="lrrrr",
    )
