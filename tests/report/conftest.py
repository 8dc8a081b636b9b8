"""Small real stores, sampled in this process."""

import contextlib
import io

import pytest
import yaml

from sim import report
from sim.cli.main import main

MIXED = {"inputs": 2, "nodes": {"<i>$a$": {"in": ["x0", "x1"], "activation": "abs"}, "out": {"in": ["<i>$a$", "x0"]}}}
PLAIN = {
    "skeletons": ["mlp:1", "mlp:2"],
    "activations": ["relu"],
    "widths": [64, 512, 4096, "theorem"],
    "epsilons": [0.1],
    "deltas": [0.05],
    "rhos": [-0.5, 0.5],
    "trials": 2000,
}
# Names that are markup or formulas, an activation outside the theorem that also overflows, and every optional record.
AWKWARD = PLAIN | {
    "skeletons": [
        MIXED | {"name": "<b>=1+1"},
        {"name": "=1+1 $\\no$", "inputs": 1, "nodes": {"a": {"in": ["x0"]}}},
        "mlp:12",
    ],
    "activations": ["relu", "exp"],
    "widths": [8, 64],
    "trials": 100,
    "gram": True,
    "record_nodes": True,
}


def sample(folder, settings, share="1/1", name="out"):
    (folder / f"{name}.yaml").write_text(yaml.safe_dump(settings | {"store": str(folder / f"{name}.zarr")}))
    with contextlib.redirect_stdout(io.StringIO()):
        for flags in (["--prepare"], ["--share", share])[: 2 if share else 1]:
            assert main(["run", str(folder / f"{name}.yaml"), *flags]) == 0
    return folder / f"{name}.zarr"


@pytest.fixture
def make_store(tmp_path):
    return lambda share="1/1", name="out", **changes: sample(tmp_path, PLAIN | changes, share, name)


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    return report.Results(sample(tmp_path_factory.mktemp("plain"), PLAIN))


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    return report.Results(sample(tmp_path_factory.mktemp("awkward"), AWKWARD, name="it's <b> mine"))


@pytest.fixture(scope="session")
def awkward_folder(awkward):
    return report.write_report(awkward)
