"""Whether a new subject is mirrored: by its side, or else by its shape."""

from collections.abc import Sequence

import numpy as np

from shapekin.arrays import Floats
from shapekin.errors import InputError
from shapekin.model.shape_model import ShapeModel
from shapekin.model.source import Side
from shapekin.registration.candidates import CHIRALITY
from shapekin.registration.chirality import MIN_CHIRALITY
from shapekin.registration.reflection import compute_mirror_gains, decide_reflections, has_chirality

_FRAGMENT_COST_EXPONENT = 4
"""An estimate's cost to this power varies like a squared distance."""


class MirrorRule:
    """With `has_sides`, a subject whose mirroring neither sides nor shape decide is refused."""

    def __init__(self, model: ShapeModel, has_sides: bool) -> None:
        self.side = model.provenance.get("preparation", {}).get("side")
        self._has_sides, self._is_unaligned = has_sides, model.align == "none"
        # A build that mirrored subjects without sides has found the shapes to be chiral.
        self._is_chiral = has_sides or (self.side is None and bool(model.mirrored.any()))
        # NaN if the build had no reason to measure it, or was made by an earlier release.
        self._chirality = float(model.subject_arrays.get(CHIRALITY, [np.nan])[0])
        self._is_paired = bool(
            self.side or model.mirrored.any() or self._chirality >= MIN_CHIRALITY
        )

    @property
    def needs_decisive_shape(self) -> bool:
        """Whether `decide_by_costs` applies. Otherwise the better fit wins, with its margin."""
        return self._has_sides or not self._is_paired

    def get_diagnostics(self) -> dict[str, float]:
        """Return the entries of `subject_arrays` by which a fitted file keeps this rule."""
        return {} if np.isnan(self._chirality) else {CHIRALITY: self._chirality}

    def apply_side(self, side: Side | None, mirror: bool | None) -> bool | None:
        """Return whether to mirror, or None if the shape decides. Sides override `mirror`."""
        mirror = mirror if side is None or self.side is None else side != self.side
        is_midline = self._chirality < MIN_CHIRALITY and not self._is_paired
        return (
            bool(mirror) if (self._is_unaligned or is_midline) and not self._has_sides else mirror
        )

    def decide_for_fragment(self, subject_id: str, costs: Sequence[float]) -> tuple[bool, float]:
        """Return whether to mirror, and the margin, given the costs of both estimates."""
        if self.needs_decisive_shape:
            gain = np.clip(costs[0] / costs[1], 1e-3, 1e3) ** _FRAGMENT_COST_EXPONENT
            return self.decide_by_costs(subject_id, [gain, 1.0]), np.inf
        return costs[1] < costs[0], max(costs) / min(costs)

    def decide_by_costs(self, subject_id: str, costs: Sequence[float] | Floats) -> bool:
        """Return whether to mirror a subject, given its cost and that of its mirror image."""
        gains = compute_mirror_gains(np.array([costs]))
        is_mirrored, is_undecided = decide_reflections(
            gains, self._is_chiral or has_chirality(gains)
        )
        if self._has_sides and is_undecided[0]:
            cause, remedy = "it has no side, though other subjects do", "give it one"
            if self.side is None:
                cause = "the model has no side to compare a subject's with"
                remedy = "build the model with a `side` column, or remove that column here"
            raise InputError(
                f"subject {subject_id}: {cause}, and its shape is too symmetric to tell whether "
                f"to mirror it; {remedy}"
            )
        return bool(is_mirrored[0])
