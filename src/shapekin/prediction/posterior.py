"""Gaussian-process regression of a shape on observations, with closed-form leave-one-out.

A displacement is a combination of the training subjects' offsets, plus a kernel field, plus a small
motion. The last two are marginalised, which leaves a ridge regression on the subjects. Its weights
are constrained to reproduce the covariates, as in universal kriging.
"""

from functools import cached_property

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.prediction.cohort import TrainingCohort
from shapekin.prediction.prior import Prior
from shapekin.prediction.sites import Observations, Sites

POSE_VARIANCE = 0.1
"""In squared radians and radii: flat for a pose that the evidence determines, and else finite."""

NO_ROWS = np.empty(0, np.intp)


def compute_value_covariance(
    prior: Prior, observations: Observations, kernel_matrix: Floats | None = None
) -> Floats:
    """Return the covariance (n, n) of the values by the kernel, the pose and measurement errors.

    `kernel_matrix` (n, n) replaces the prior's kernel between the observed sites.
    """
    sites, directions, values, variances, _ = observations
    if kernel_matrix is None:
        kernel_matrix = prior.compute_covariance(sites, sites)
    motions = observations.measure_fields(sites.motions)
    covariance = kernel_matrix * (directions @ directions.T)
    covariance += (POSE_VARIANCE * motions) @ motions.T
    covariance[np.diag_indices(len(values))] += variances + prior.kernel.compute_nuggets(sites)
    return covariance


class SubjectRegression:
    """The regression of one subject on the T training subjects, and of each of those on the others.

    The T + 1 columns of `values` (n, T + 1) are the training subjects and then this subject.
    `solved` is the inverse of `compute_value_covariance` times `values`. `covariates` (P,) is the
    subject's row of the design, and the training subjects in `omitted` are not used for it.
    """

    def __init__(
        self,
        cohort: TrainingCohort,
        values: Floats,
        solved: Floats,
        covariates: Floats,
        omitted: Indices = NO_ROWS,
    ) -> None:
        self._cohort, contrasts = cohort, cohort.contrasts
        self._gram = values.T @ solved + contrasts.shape[1] * np.eye(values.shape[1])
        self._gram[-1, -1] -= contrasts.shape[1]
        self._reduced_gram = contrasts.T @ self._gram[:-1, :-1] @ contrasts
        self.precision = contrasts @ np.linalg.solve(self._reduced_gram, contrasts.T)
        self._mean_weights = covariates @ cohort.design_inverse
        descent = self._gram[:-1] @ np.append(-self._mean_weights, 1)
        self.weights = self._mean_weights + self.precision @ descent
        if len(omitted):
            columns = self.precision[:, omitted]
            self.weights -= columns @ np.linalg.pinv(columns[omitted], 1e-9) @ self.weights[omitted]

    @cached_property
    def combinations(self) -> Floats:
        """(T + 1, L + 1): the combinations of subjects that are their own prediction errors.

        The columns are those of the L training subjects that can be left out, and this subject's.
        """
        return self._combine_subjects(self.precision, self.weights, self._cohort.left_out_groups)

    def make_single_combinations(self) -> Floats:
        """Return `combinations` for subjects that are left out without their relatives."""
        return self._combine_subjects(self.precision, self.weights, [])

    def make_mean_combinations(self) -> Floats:
        """Return `combinations` for predictions by the covariates alone."""
        contrasts = self._cohort.contrasts
        return self._combine_subjects(
            contrasts @ contrasts.T, self._mean_weights, self._cohort.left_out_groups
        )

    def compute_misfit(self) -> float:
        """Return the subject's squared Mahalanobis distance from the prior mean."""
        combination = np.append(-self.weights, 1)
        return float(combination @ self._gram @ combination)

    def compute_left_out_misfits(self) -> Floats:
        """Return `compute_misfit` (L,) of each left-out subject, measured without error."""
        combinations = self.combinations[:, :-1]
        unit_weight_term = self._cohort.contrasts.shape[1]
        return (combinations * (self._gram @ combinations)).sum(axis=0) - unit_weight_term

    def compute_log_determinant(self) -> float:
        """Return what the subjects add to the covariance's log-determinant, plus a constant."""
        return float(np.linalg.slogdet(self._reduced_gram)[1])

    def _combine_subjects(
        self, precision: Floats, weights: Floats, groups: list[Indices]
    ) -> Floats:
        rows = self._cohort.left_out_rows
        left_out = precision[:, rows] / precision[rows, rows]
        for column, group in enumerate(groups):
            if len(group) > 1:
                block = precision[:, group]
                left_out[:, column] = block @ np.linalg.inv(block[group])[:, 0]
        return np.block([[left_out, -weights[:, None]], [np.zeros(len(rows)), 1]])


class Posterior:
    """The shape of one subject, given `observations` and its row `covariates` (P,) of the design.

    `kernel_matrix` is that of `compute_value_covariance`.
    """

    def __init__(
        self,
        prior: Prior,
        observations: Observations,
        covariates: Floats,
        kernel_matrix: Floats | None = None,
    ) -> None:
        self.prior, self.observations = prior, observations
        self._covariance = compute_value_covariance(prior, observations, kernel_matrix)
        self._motions = observations.measure_fields(observations.sites.motions)
        training = observations.measure_fields(observations.sites.offsets)
        values = np.column_stack([training, observations.values])
        self._solved = np.linalg.solve(self._covariance, values)
        self.regression = SubjectRegression(prior.cohort, values, self._solved, covariates)
        self._coefficients = self._solved @ np.append(-self.regression.weights, 1)

    @property
    def pose(self) -> Floats:
        """(G,): the expected pose parameters."""
        return POSE_VARIANCE * self._coefficients @ self._motions

    def predict_points(self, targets: Sites, *, has_detail: bool = True) -> Floats:
        """Return the expected positions (m, 3) of `targets`, before `pose` is applied."""
        sites, directions = self.observations[:2]
        forces = directions * self._coefficients[:, None]
        field = self.prior.apply_kernel(sites, forces, targets, has_detail=has_detail)
        return targets.positions + np.tensordot(targets.offsets, self.regression.weights, 1) + field

    def compute_left_out_errors(
        self, targets: Sites, *, has_detail: bool = True, has_relatives: bool = False
    ) -> Floats:
        """Return the errors (m, 3, L) if each of L training subjects is observed and predicted.

        With `has_relatives`, those of each subject take part in its prediction.
        """
        regression = self.regression
        combinations = (
            regression.make_single_combinations() if has_relatives else regression.combinations
        )[:, :-1]
        fields = self._interpolate_fields(self._solved @ combinations, targets, has_detail)
        return np.tensordot(targets.offsets, combinations[:-1], 1) - fields

    def compute_responses(self, changes: Floats, targets: Sites) -> Floats:
        """Return the prediction's changes (m, 3, c) for `changes` (n, c) of the values."""
        solved_training = self._solved[:, :-1]
        weights = self.regression.precision @ (solved_training.T @ changes)
        coefficients = self._precision @ changes - solved_training @ weights
        fields = self._interpolate_fields(coefficients, targets, True)
        return np.tensordot(targets.offsets, weights, 1) + fields

    def compute_noise_misfit(self) -> float:
        """Return approximately what the measurement errors add to the expected misfit."""
        if not (variances := self.observations.variances).any():
            return 0.0
        return float(self._precision.diagonal() @ variances)

    def compute_deviance(self) -> float:
        """Return -2 times the log-likelihood of the values, plus a constant."""
        return self._compute_log_determinant() + self.regression.compute_misfit()

    def compute_left_out_deviance(self) -> float:
        """Return the mean of `compute_deviance` over the left-out training subjects."""
        precision = self.regression.precision
        downdates = [  # the matrix determinant lemma
            np.log(precision[g[0], g[0]] if len(g) == 1 else np.linalg.det(precision[np.ix_(g, g)]))
            for g in self.prior.cohort.left_out_groups
        ]
        misfits = self.regression.compute_left_out_misfits()
        return self._compute_log_determinant() + float(np.mean(downdates + misfits))

    @cached_property
    def _precision(self) -> Floats:
        return np.linalg.inv(self._covariance)

    def _compute_log_determinant(self) -> float:
        return np.linalg.slogdet(self._covariance)[1] + self.regression.compute_log_determinant()

    def _interpolate_fields(self, coefficients: Floats, targets: Sites, has_detail: bool) -> Floats:
        """Return the kernel fields plus motions (m, 3, c) with the dual `coefficients` (n, c)."""
        sites, directions = self.observations[:2]
        forces = directions[:, :, None] * coefficients[:, None]
        motions = np.tensordot(targets.motions, POSE_VARIANCE * self._motions.T @ coefficients, 1)
        return motions + self.prior.apply_kernel(sites, forces, targets, has_detail=has_detail)
