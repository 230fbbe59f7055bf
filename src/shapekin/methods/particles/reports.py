"""The layout of the two outputs of `relax_particles`: a subject's report and its scores.

Each is one packed array, so that the sum over the cohort is a matrix product. Kernels index them
with the constants below, and Python code unpacks them into named tuples.
"""

from typing import NamedTuple, Self

import numpy as np

from shapekin.arrays import Floats

# The first rows of two blocks of a report (D + 6, M), counted from its end.
REPULSION_ROW, NORMALS_ROW = -6, -3

# The scores (METRIC_COUNT + modes,) hold the `Metrics`, and then the mode scores Ue.
PRIOR_ENERGY, SAMPLING_ENERGY, SQUARED_DISPLACEMENT = range(3)
METRIC_COUNT = 3


class Report(NamedTuple):
    """The `residual` e (..., D, M), tangential `repulsion` (..., 3, M), and unit `normals`."""

    residual: Floats
    repulsion: Floats
    normals: Floats

    @classmethod
    def from_packed(cls, packed: Floats) -> Self:
        """Return writable views of `packed` (..., D + 6, M)."""
        return cls(
            packed[..., :REPULSION_ROW, :],
            packed[..., REPULSION_ROW:NORMALS_ROW, :],
            packed[..., NORMALS_ROW:, :],
        )


class Metrics(NamedTuple):
    """e·Ae, the sampling energy per particle, and the mean squared displacement in spacings."""

    prior_energy: float
    sampling_energy: float
    squared_displacement: float


def allocate_outputs(
    subject_count: int, feature_count: int, particle_count: int, mode_count: int
) -> tuple[Floats, Floats]:
    """Return zeroed reports (n, D + 6, M) and scores (n, METRIC_COUNT + modes)."""
    return (
        np.zeros((subject_count, feature_count - REPULSION_ROW, particle_count), np.float32),
        np.zeros((subject_count, METRIC_COUNT + mode_count), np.float32),
    )
