"""`skelsim report STORE`, and the tables that end a run."""

import argparse
from pathlib import Path

from sim import report
from sim.cli.table import say


def main(args: list[str]) -> int:
    """Write the report of a store, finished or not."""
    parser = argparse.ArgumentParser(
        prog="skelsim report",
        description="Write report.html, summary.csv, widths.csv and figures/ beside a store, finished or not: "
        "out.zarr gives out.report/. Nothing is sampled.",
    )
    parser.add_argument("store", type=Path, help="the folder that `skelsim run` wrote, such as out.zarr")
    finish(parser.parse_args(args).store, html=True)
    return 0


def finish(store: Path, *, html: bool) -> None:
    """Write the report's folder, and print the answer."""
    from sim.cli.summary import print_summary  # with pandas and xarray, which --help should not wait for

    results = report.Results(store, tables_only=not html)
    try:  # a closed pipe does not cost the files, nor a read-only folder the answer
        folder = report.write_report(results, html=html)
    finally:
        print_summary(results)
    say(f"Every comparison: {folder / 'summary.csv'}", wrap=False)
    if html:
        say(f"Report: {folder / 'report.html'}", wrap=False)
