"""The Matérn covariance function."""

import numpy as np

from shapekin.arrays import Floats


def evaluate_matern(distances: Floats, length_scale: float) -> Floats:
    """Return the Matérn 3/2 correlation (1 + r) exp(-r), with r = `distances` / `length_scale`."""
    scaled = distances / length_scale
    return (1 + scaled) * np.exp(-scaled)
