"""The checks on numbers that every public function shares."""

import numpy as np
import pytest
import xarray as xr

import sim


@pytest.mark.parametrize("wrap", [np.float64, np.array, xr.DataArray])
def test_numbers_taken_from_arrays_are_numbers(wrap):
    skeleton = sim.mlp(3, "relu")
    assert sim.theorem15_width(skeleton, wrap(0.1), wrap(0.05)) == 72_087
    assert sim.theorem15_epsilon(skeleton, wrap(72_087), 0.05) == pytest.approx(0.1, rel=1e-4)


@pytest.mark.parametrize("epsilon", [np.array(True), np.array([0.1, 0.2]), np.array(np.nan), "0.1"])
def test_other_things_are_refused(epsilon):
    with pytest.raises(sim.InputError, match="epsilon must be a positive number"):
        sim.theorem15_width(sim.mlp(3, "relu"), epsilon, 0.05)
