"""Decide from their shapes which subjects are mirror images of a reference."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shapekin.arrays import Floats, Mask
from shapekin.registration.candidates import MIN_COST

_CHIRAL_COST_RATIO = 2.5
"""Shapes are chiral if the worse reflection costs this many times more, at the median."""

DECISIVE_COST_RATIO = 1.5
"""A chiral shape's reflection is decided if the other one costs this many times more."""


class Reflections(NamedTuple):
    """Masks (N,) of the subjects to mirror, and of those whose shape did not decide that."""

    is_mirrored: Mask
    is_undecided: Mask


def compute_mirror_gains(costs: ArrayLike) -> Floats:
    """Return the ratios (N,) of `costs` (N, 2): those of each shape, and of its mirror image."""
    plain, mirrored = np.maximum(costs, MIN_COST).T
    return plain / mirrored


def has_chirality(gains: Floats) -> bool:
    """Return whether shapes with these mirror `gains` (N,) have a left and a right form."""
    return bool(np.median(np.maximum(gains, 1 / gains)) >= _CHIRAL_COST_RATIO)


def decide_reflections(gains: Floats, is_chiral: bool) -> Reflections:
    """Decide the reflections of shapes whose mirror images fit `gains` (N,) times better.

    Shapes that are not chiral are never mirrored. Undecided chiral shapes follow the majority.
    """
    is_mirrored = is_chiral & (gains > DECISIVE_COST_RATIO)
    is_plain = is_chiral & (gains < 1 / DECISIVE_COST_RATIO)
    is_majority_mirrored = is_mirrored.sum() > is_plain.sum()
    return Reflections(
        ~is_plain if is_majority_mirrored else is_mirrored, ~(is_mirrored | is_plain)
    )
