"""Your own activations: `skelsim run 'activations=[examples/activations.py:hard_tanh]'`. They need no normalising."""

import numpy as np


def my_tanh(x):
    return 1 - 2 / (np.exp(2 * x) + 1)


def hard_tanh(x):
    return np.clip(x, -1.0, 1.0)
