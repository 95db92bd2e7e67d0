"""Randomness that touches no global state."""

import numpy as np

from pyg_spectral.graph.checks import check_count


def random_state(seed: int) -> np.random.RandomState:
    """NumPy freezes this generator's stream, so a seed means the same in every version."""
    return np.random.RandomState(check_count(seed, "seed", most=2**32 - 1))
