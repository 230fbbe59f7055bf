"""The training subjects of a prior, and the subjects that each is left out with."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shapekin.analysis.conditioning import CovariateDesign
from shapekin.analysis.screening import is_fitted
from shapekin.arrays import Floats, Indices
from shapekin.errors import InputError
from shapekin.geometry.surface import unit
from shapekin.geometry.transforms import apply
from shapekin.model.shape_model import ShapeModel
from shapekin.registration.references import select_evenly

MAX_SUBJECTS = 128
"""A larger cohort is subsampled, which bounds the cost of a fit."""

_MAX_RELATIVES = 8
_RELATIVE_DISTANCE_RATIO = 0.65
"""Shapes are relatives if they are this much closer than any other: two sides, or two scans."""


@dataclass(frozen=True, eq=False)
class TrainingCohort:
    """T subjects' `offsets` (T, M, 3) from `mean` (M, 3), and their covariate `design` (T, P).

    Unless `is_real`, the subjects are made up, and have only the covariance of the real ones.
    """

    mean: Floats
    offsets: Floats
    normals: Floats
    """(T, M, 3), and 0 where they are unknown."""
    design: Floats
    is_real: bool

    @cached_property
    def contrasts(self) -> Floats:
        """(T, T - P): an orthonormal basis of the combinations that the design does not explain."""
        return np.linalg.svd(self.design)[0][:, self.design.shape[1] :]

    @cached_property
    def design_inverse(self) -> Floats:
        return np.linalg.pinv(self.design)

    @cached_property
    def left_out_groups(self) -> list[Indices]:
        """For each subject that the others can predict: its row, and then those of its relatives.

        A subject that is predicted from its own other side would make new subjects look atypical.
        """
        gram = self._shapes @ self._shapes.T
        squared = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
        np.fill_diagonal(squared, np.inf)
        groups = [np.append(row, _find_nearest_group(squared[row])) for row in range(len(gram))]
        bases = [self.contrasts[group] for group in groups]
        return [
            group
            for group, basis in zip(groups, bases, strict=True)
            if np.linalg.eigvalsh(basis @ basis.T)[0] > 1e-6
        ]

    @cached_property
    def left_out_rows(self) -> Indices:
        return np.array([group[0] for group in self.left_out_groups], np.intp)

    def truncate_modes(self, count: int) -> tuple[TrainingCohort, Floats]:
        """Return a cohort with this regression and the `count` leading modes of its residuals.

        Also return the matrix (T, P + `count`) that combines these subjects into those.
        """
        rows = self.offsets.reshape(len(self.offsets), -1)
        gram = self.contrasts.T @ (rows @ rows.T) @ self.contrasts
        modes = self.contrasts @ np.linalg.eigh(gram)[1][:, -count:] * np.sqrt(count / len(gram))
        combinations = np.hstack([self.design_inverse.T, modes])
        offsets = np.tensordot(combinations.T, self.offsets, 1)
        design = np.eye(len(offsets), self.design.shape[1])
        return TrainingCohort(self.mean, offsets, 0 * offsets, design, is_real=False), combinations

    def find_relatives(self, points: Floats) -> Indices:
        """Return the rows of the relatives of the world `points` (M, 3), such as its own row."""
        differences = self._shapes - _normalise_shapes(points[None])
        return _find_nearest_group(np.vecdot(differences, differences))

    @cached_property
    def _shapes(self) -> Floats:
        return _normalise_shapes(self.mean + self.offsets)


def _normalise_shapes(shapes: Floats) -> Floats:
    """Remove size, as a single dominant mode would make unrelated shapes close by chance."""
    rows = (shapes - shapes.mean(axis=1, keepdims=True)).reshape(len(shapes), -1)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)


def _find_nearest_group(squared_distances: Floats) -> Indices:
    """Return the indices of the few distances that a wide gap separates from all others."""
    order = np.argsort(squared_distances, kind="stable")
    nearest = squared_distances[order[: 1 + min(_MAX_RELATIVES, len(order) // 3)]]
    gaps = np.flatnonzero(nearest[:-1] < _RELATIVE_DISTANCE_RATIO**2 * nearest[1:])
    return order[: gaps.max(initial=-1) + 1]


def make_design(model: ShapeModel, columns: Sequence[str]) -> CovariateDesign | None:
    """Return the regression on the covariates in `columns`, or None if there are none."""
    if columns and is_fitted(model):
        raise InputError(
            f"using {', '.join(columns)} needs the model's training subjects, which a fitted "
            "file or a posterior lacks; give the model that `build` wrote"
        )
    return CovariateDesign(model, columns) if columns else None


def select_cohort(model: ShapeModel, design: CovariateDesign | None) -> TrainingCohort:
    """Return up to about MAX_SUBJECTS of the subjects that have the covariates of `design`."""
    if is_fitted(model):
        return _make_surrogate_cohort(model)
    rows = design.rows if design else np.arange(len(model.ids))
    matrix = design.matrix if design else np.ones((len(rows), 1))
    # The extremes of each column keep a small group in the sample.
    extremes = np.argsort(-matrix[:, 1:], axis=0, kind="stable")[:3]
    selected = np.union1d(select_evenly(len(rows), MAX_SUBJECTS), extremes)
    offsets = apply(model.transforms[rows[selected]], model.local_points[rows[selected]])
    offsets -= model.mean
    if len(selected) < len(rows):  # give the sample the regression of the whole cohort
        overall = np.tensordot(np.linalg.pinv(matrix) @ model.scores[rows], model.modes, 1)
        sampled = np.tensordot(np.linalg.pinv(matrix[selected]), offsets, 1)
        offsets += np.tensordot(matrix[selected], overall - sampled, 1)
    normals = np.zeros_like(offsets)
    if "normals" in model.subject_arrays:
        inverses = np.linalg.inv(model.transforms[rows[selected], :3, :3])
        normals = unit(model.subject_arrays["normals"][rows[selected]] @ inverses)
    return TrainingCohort(model.mean, offsets, normals, matrix[selected], is_real=True)


def _make_surrogate_cohort(model: ShapeModel) -> TrainingCohort:
    """Return K + 1 shapes whose mean and sample covariance are those of the model's K modes."""
    count = min(len(model.std), MAX_SUBJECTS - 1)
    draws = np.random.default_rng(0).standard_normal((count + 1, count))
    scores = np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(count) * model.std[:count]
    offsets = np.tensordot(scores, model.modes[:count], 1)
    return TrainingCohort(model.mean, offsets, 0 * offsets, np.ones((count + 1, 1)), is_real=False)
