"""The answer, in a terminal of 80 columns."""

import pandas as pd

from sim.cli.table import print_table, say
from sim.report import wording
from sim.report.results import Results

_MOST_ROWS = 18


def print_summary(results: Results) -> None:
    """Print the answer in words, what is absent, and a table of verdicts and one of widths for each (ε, δ)."""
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
        _print_widths(rows)
    say()
    say(f"Intervals are at {wording.confidence(results)}. Measured widths are interpolated between the swept ones.")
    for line in notes.lines():
        say(line)
    if len(shown) < len(results.answers):
        say(f"Shown: {len(shown)} of {len(results.answers):,} rows, with any violations. widths.csv has them all.")


def _print_verdicts(rows: pd.DataFrame, notes: wording.Notes) -> None:
    print_table(
        ["network", "theorem's\nwidth", "tested\nat", "errors\nabove ε", "chance", "verdict"],
        [[f"{row.skeleton} {row.activation}", *wording.verdict_cells(row, notes)] for row in rows.itertuples()],
        align="lrrrrl",
    )


def _print_widths(rows: pd.DataFrame) -> None:
    print_table(
        ["network", "sharpest\nproved", "predicted", "measured", "theorem /\nmeasured"],
        [[f"{row.skeleton} {row.activation}", *wording.width_cells(row)] for row in rows.itertuples()],
        align="lrrrr",
    )
