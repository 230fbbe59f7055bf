"""Compare a subject with the normal: each point with its prediction from the rest of the shape.

A patch around the point is left out of that prediction, and so is any outlying region. A lesion
thus cannot drag its own expected position along. Left-out training subjects pass through the same
linear operations, and give the standard deviations.
"""

from typing import NamedTuple

import numpy as np

from shapekin.arrays import Floats, Indices, Mask
from shapekin.prediction.neighbours import Smoother, sum_neighbours
from shapekin.prediction.percentiles import Ranking, rank_statistics
from shapekin.prediction.posterior import NO_ROWS, SubjectRegression, compute_value_covariance
from shapekin.prediction.prior import Prior
from shapekin.prediction.sites import observe_planes

_PATCH_FRACTIONS = (0.012, 0.028)
"""Of all nodes. The smaller patch is the more sensitive, and the larger gives truer lengths."""

_OUTLIER_DEVIATION, _PEAK_FRACTION = 4.0, 0.7
"""A round excludes the patches of the nodes beyond this deviation and this part of the peak."""

_DEFECT_DEVIATION, _GROWTH_DEVIATION = 4.5, 1.5
_MAX_GROWTH_COUNT, _GROWTH_NEIGHBOUR_COUNT, _RING_COUNT = 5, 14, 7
_MAX_ROUND_COUNT = 6
_MAX_OUTLIER_FRACTION = 0.25
_VARIANCE_FLOOR = 0.1
"""The fraction of the mean variance that is added at each node."""

_MIN_DEVIATION = 5e-4
"""In radii: no standard deviation is below the error of a registration."""


class Deviations(NamedTuple):
    """At the M points: signed `distances` from the expected positions, and their `scores` in SD.

    Both are NaN where a point was not observed.
    """

    distances: Floats
    scores: Floats
    ranking: Ranking

    @classmethod
    def make_unknown(cls, point_count: int) -> Deviations:
        return cls(np.full(point_count, np.nan), np.full(point_count, np.nan), Ranking())


class _Patches(NamedTuple):
    """Each node's `neighbours` (n, k), and the `weights` of their coefficients in its residual."""

    neighbours: Indices
    weights: Floats

    def compute_residuals(self, coefficients: Floats) -> Floats:
        return sum_neighbours(self.neighbours, self.weights, coefficients)


class _Subject(NamedTuple):
    """The arguments of a `SubjectRegression` on all nodes."""

    values: Floats
    solved: Floats
    covariates: Floats
    omitted: Indices


class _Fit(NamedTuple):
    """In the last axis of each array are the L left-out subjects, and then the subject itself."""

    subject: _Subject
    is_excluded: Mask
    regression: SubjectRegression
    coefficients: Floats
    """(n, L + 1): the precision times the errors of the regression; 0 at the excluded nodes."""
    excluded_residuals: Floats
    """(e, L + 1): the residuals of the excluded nodes, when predicted from all others."""


class DeviationScorer:
    """Scores subjects by the normal displacements of the nodes of `prior`. It is thread-safe."""

    def __init__(self, prior: Prior) -> None:
        self._prior, nodes, rows = prior, prior.nodes, prior.node_rows
        observations = observe_planes(nodes, nodes.positions, prior.node_normals)
        self._precision = np.linalg.inv(compute_value_covariance(prior, observations))
        self._training = observations.measure_fields(nodes.offsets)
        self._solved_training = self._precision @ self._training
        self._patches = [self._make_patches(fraction) for fraction in _PATCH_FRACTIONS]
        self._min_deviation = _MIN_DEVIATION * prior.kernel.radius
        spacing = prior.spacing / prior.kernel.radius
        self._smoother = Smoother(prior, rows, spacing, rows)
        self._interpolator = Smoother(prior, rows, 0.5 * spacing, np.arange(len(prior.normals)))

    def score_subject(
        self,
        points: Floats,
        is_observed: Mask | None,
        covariates: Floats,
        omitted: Indices = NO_ROWS,
    ) -> Deviations:
        """Score the world `points` (M, 3), without the training subjects in `omitted`.

        `is_observed` (M,) is given for a fragment, whose points are only closest points.
        """
        is_fragment = is_observed is not None
        is_observed = np.ones(len(points), bool) if is_observed is None else is_observed
        is_used = is_observed[self._prior.node_rows]
        first = self._fit_subject(points[self._prior.node_rows], is_used, covariates, omitted)
        last = self._exclude_outliers(first, _OUTLIER_DEVIATION)
        residuals = self._patches[-1].compute_residuals(last.coefficients)
        residuals[last.is_excluded] = last.excluded_residuals
        distances, scores = (
            np.where(is_observed, self._extend_to_points(values[:, -1], is_used), np.nan)
            for values in (residuals, self._standardise_residuals(residuals, is_used))
        )
        statistics = self._compute_statistics(first)
        if is_fragment:  # closest points are smoother than the training subjects' own
            del statistics["smoothness"]
        is_real = self._prior.cohort.is_real
        return Deviations(distances, scores, rank_statistics(statistics) if is_real else Ranking())

    def find_sunken_nodes(self, nodes: Floats, is_used: Mask, covariates: Floats) -> Mask:
        """Return the regions of the world `nodes` (n, 3) that lie far inside the normal.

        A region begins at outliers. It grows while the nodes around it lie inside their prediction
        from the rest, as a wide floor would otherwise confirm itself.
        """
        fit = self._fit_subject(nodes, is_used, covariates, NO_ROWS)
        depths = -self._score_patches(fit, self._patches[0])[:, :-1].min(axis=0)
        fit = self._exclude_outliers(fit, max(_DEFECT_DEVIATION, float(np.quantile(depths, 0.9))))
        is_sunken = is_used & fit.is_excluded
        for _ in range(_MAX_GROWTH_COUNT):
            if not 0 < is_sunken.sum() < _MAX_OUTLIER_FRACTION * is_used.sum():
                break
            is_excluded = ~is_used
            is_excluded[self._prior.node_neighbours[is_sunken, :_GROWTH_NEIGHBOUR_COUNT]] = True
            fit = self._fit_nodes(fit.subject, is_excluded)
            errors = fit.excluded_residuals
            previous, is_sunken = is_sunken, np.zeros_like(is_sunken)
            deviations = np.sqrt((errors[:, :-1] ** 2).mean(axis=1)) + self._min_deviation
            is_sunken[is_excluded] = errors[:, -1] < -_GROWTH_DEVIATION * deviations
            is_sunken &= is_used
            if (is_sunken & ~previous).sum() <= 0.1 * previous.sum():
                break
        # The shallow rim of a defect is not significant, but would bias the prediction.
        is_sunken[self._prior.node_neighbours[is_sunken, :_RING_COUNT]] = True
        return is_sunken

    def _fit_subject(
        self, nodes: Floats, is_used: Mask, covariates: Floats, omitted: Indices
    ) -> _Fit:
        heights = np.vecdot(nodes - self._prior.nodes.positions, self._prior.node_normals) * is_used
        values = np.column_stack([self._training, heights])
        solved = np.column_stack([self._solved_training, self._precision @ heights])
        return self._fit_nodes(_Subject(values, solved, covariates, omitted), ~is_used)

    def _exclude_outliers(self, fit: _Fit, min_deviation: float) -> _Fit:
        is_used = ~fit.is_excluded
        for _ in range(_MAX_ROUND_COUNT):
            magnitudes = np.abs(self._score_patches(fit, self._patches[0])[:, -1])
            is_seed = magnitudes > max(min_deviation, _PEAK_FRACTION * magnitudes.max())
            if not is_seed.any() or fit.is_excluded[is_used].mean() > _MAX_OUTLIER_FRACTION:
                break
            is_excluded = fit.is_excluded.copy()
            is_excluded[self._patches[0].neighbours[is_seed]] = True
            fit = self._fit_nodes(fit.subject, is_excluded)
        return fit

    def _score_patches(self, fit: _Fit, patches: _Patches) -> Floats:
        residuals = patches.compute_residuals(fit.coefficients)
        return self._standardise_residuals(residuals, ~fit.is_excluded)

    def _make_patches(self, fraction: float) -> _Patches:
        count = max(round(fraction * len(self._precision)), 1)
        neighbours = self._prior.node_neighbours[:, :count].copy()
        blocks = self._precision[neighbours[:, :, None], neighbours[:, None]]
        return _Patches(neighbours, np.linalg.solve(blocks, np.eye(count)[0]))

    def _fit_nodes(self, subject: _Subject, is_excluded: Mask) -> _Fit:
        """Regress without the excluded nodes, by the Schur complement of the stored precision."""
        excluded_rows = self._precision[is_excluded]
        residuals = np.linalg.solve(excluded_rows[:, is_excluded], subject.solved[is_excluded])
        solved = subject.solved - excluded_rows.T @ residuals
        regression = SubjectRegression(self._prior.cohort, *subject._replace(solved=solved))
        combinations = regression.combinations
        return _Fit(
            subject, is_excluded, regression, solved @ combinations, residuals @ combinations
        )

    def _standardise_residuals(self, residuals: Floats, is_used: Mask) -> Floats:
        """Divide `residuals` (n, L + 1) by the local RMS of the other training subjects'."""
        count, squares = residuals.shape[1] - 1, is_used[:, None] * residuals**2
        coverage = self._smoother.average_values(is_used.astype(float))
        squares = self._smoother.average_values(squares) / np.maximum(coverage, 1e-9)[:, None]
        totals = squares[:, :-1].sum(axis=1, keepdims=True)
        variances = np.column_stack(
            [(totals - squares[:, :-1]) / max(count - 1, 1), totals / count]
        )
        mean_variances = is_used @ variances / max(is_used.sum(), 1)
        variances = (variances + _VARIANCE_FLOOR * mean_variances) / (1 + _VARIANCE_FLOOR)
        variances += self._min_deviation**2
        return is_used[:, None] * residuals / np.sqrt(variances)

    def _compute_statistics(self, fit: _Fit) -> dict[str, Floats]:
        """Return the measures (L + 1,) by which the subject is ranked."""
        regression, values = fit.regression, fit.subject.values[~fit.is_excluded]
        scores = [self._score_patches(fit, patches)[~fit.is_excluded] for patches in self._patches]
        # Each statistic has a floor, so that a cohort without noise does not magnify rounding.
        floor = len(values) * self._min_deviation**2
        unexplained, offsets = (
            np.sqrt(((values @ combinations) ** 2).sum(axis=0) + floor)
            for combinations in (regression.combinations, regression.make_mean_combinations())
        )
        magnitudes = np.abs(scores)
        roughness = 0.02 + np.quantile(magnitudes[0], 0.6, axis=0)
        # The model's own instances are smooth too, but the modes explain them.
        novelty = np.minimum(unexplained, 0.5 * np.median(unexplained))
        misfits = np.append(regression.compute_left_out_misfits(), regression.compute_misfit())
        small_peaks, large_peaks = 1 + magnitudes.max(axis=1)
        return {
            "spot": small_peaks,
            "region": large_peaks,
            "irregularity": np.sqrt(misfits + 0.05 * len(values)),
            "proportions": offsets,
            "smoothness": novelty / roughness,
        }

    def _extend_to_points(self, values: Floats, is_used: Mask) -> Floats:
        sums = self._interpolator.average_values(np.column_stack([values * is_used, is_used]))
        result = sums[:, 0] / np.maximum(sums[:, 1], 1e-300)
        result[self._prior.node_rows] = values
        return result
