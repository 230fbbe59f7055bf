"""The phases of a run: their particle counts, correspondence weights and iteration counts."""

from dataclasses import dataclass

import numpy as np

from shapekin.arrays import Indices
from shapekin.errors import InputError
from shapekin.geometry.neighbourhoods import OPPOSED
from shapekin.methods.particles.options import Options
from shapekin.model.cohort import Subject

_MIN_PARTICLES_PER_PART = 8
_RESET_INTERVAL = 3
"""The number of iterations between resets of flipped particles, after a split."""
_RESET_COSINE = 0.3


@dataclass(frozen=True)
class Phase:
    """Iterations at fixed particle `counts` (one per part) and correspondence `weight`.

    `regularization` has one value per iteration. Without `uses_statistics`, the prior is mean
    energy. `is_optimising` is false for the iterations that follow a split.
    """

    counts: tuple[int, ...]
    weight: float
    regularization: tuple[float, ...]
    uses_statistics: bool
    is_optimising: bool

    def has_drift(self, iteration: int) -> bool:
        """Return whether `iteration` updates the drift, which stops early to allow convergence."""
        return not self.is_optimising or iteration < min(5 * len(self.regularization) // 8, 20)

    def get_reset_cosine(self, completed_count: int) -> float | None:
        """Return the cosine to the mean normal below which a particle is reset.

        The result is None if no reset is due after `completed_count` iterations.
        """
        if not self.is_optimising:
            return None if completed_count % _RESET_INTERVAL else _RESET_COSINE
        is_last_drift = self.has_drift(completed_count - 1) and not self.has_drift(completed_count)
        return OPPOSED if is_last_drift else None

    @property
    def cost(self) -> int:
        return sum(self.counts) * len(self.regularization)


def compute_min_counts(
    typical: Subject, counts: tuple[int, ...], landmark_parts: Indices, options: Options
) -> tuple[int, ...]:
    """Return each part's minimum initial particle count, given the final `counts`.

    Contours start at their final count, and each landmark needs a particle.
    """
    uses_landmarks = options.landmarks != "off"
    landmark_counts = np.bincount(landmark_parts, minlength=len(counts)) * uses_landmarks
    min_counts = []
    for (name, part), count, landmark_count in zip(
        typical.parts.items(), counts, landmark_counts.tolist(), strict=True
    ):
        if landmark_count > count:
            raise InputError(
                f"part {name!r} has {landmark_count} landmarks, so points must be at least "
                f"{landmark_count}, got {count}"
            )
        min_counts.append(count if part.kind == "contour" else min(2 * landmark_count, count))
    return tuple(min_counts)


def make_schedule(
    counts: tuple[int, ...], min_counts: tuple[int, ...], options: Options
) -> list[Phase]:
    """Return the phases that lead to the final `counts`, with no part below its `min_counts`.

    Counts are halved, rounding up, so that each split doubles all but at most one particle.
    """
    initial_count = options.initial_points
    splittable_counts = [
        count for count, min_count in zip(counts, min_counts, strict=True) if min_count < count
    ] or [1]
    growth_factor = min(
        sum(splittable_counts) / initial_count,
        min(splittable_counts) / min(initial_count, _MIN_PARTICLES_PER_PART),
    )
    start, end = options.start_regularization, options.end_regularization
    constant = (start,) * options.split_iterations
    decaying = tuple(np.geomspace(end, start, options.iterations)[::-1].tolist())
    phases = []
    for halving_count in range(max(int(np.log2(growth_factor)), 0), -1, -1):
        halved_counts = (-(-count >> halving_count) for count in counts)
        level_counts = tuple(map(max, halved_counts, min_counts, strict=True))
        uses_statistics = sum(level_counts) >= options.statistics_after
        phases.append(
            Phase(
                level_counts, options.initial_weight, constant, uses_statistics, is_optimising=False
            )
        )
        if not halving_count or (options.multiscale and uses_statistics):
            phases.append(
                Phase(level_counts, options.weight, decaying, uses_statistics, is_optimising=True)
            )
    return phases
