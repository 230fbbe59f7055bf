"""The closed forms of the posterior, against dense Gaussian conditioning and real refits."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

import shapekin
from shapekin.geometry.surface import unit
from shapekin.geometry.synthetic import make_sphere
from shapekin.prediction.cohort import MAX_SUBJECTS, make_design, select_cohort
from shapekin.prediction.learning import learn_prior
from shapekin.prediction.posterior import POSE_VARIANCE, Posterior
from shapekin.prediction.sites import observe_planes

MEAN = make_sphere(90).vertices * [30, 16, 11]


def draw_shapes(count, seed=0, noise=0.3, length=8.0):
    random = np.random.default_rng(seed)
    scaled = cdist(MEAN, MEAN) / length
    factor = np.linalg.cholesky((1 + scaled) * np.exp(-scaled))
    sizes = 1 + 0.05 * random.normal(size=(count, 1, 3))
    return MEAN * sizes + noise * factor @ random.normal(size=(count, *MEAN.shape))


def build_model(shapes, **covariates):
    model = shapekin.build(shapes, method="given", threads=1)
    return replace(model, covariates={k: tuple(map(str, v)) for k, v in covariates.items()})


def observe_shape(prior, points, seed=0):
    random = np.random.default_rng(seed)
    rows = random.permutation(len(points))[:40]
    directions = unit(random.normal(size=(40, 3)))
    sites = prior.points.select_rows(rows)
    return rows, observe_planes(sites, points[rows], directions, random.uniform(0, 0.05, 40))


def condition_densely(prior, rows, observations, training, covariates):
    """Return the posterior mean and covariance of all 3 M coordinates, and the log-likelihood."""
    cohort, points = prior.cohort, prior.points
    offsets, design = cohort.offsets[training].reshape(len(training), -1), cohort.design[training]
    mean = covariates @ np.linalg.lstsq(design, offsets)[0]
    residuals = null_space(design.T).T @ offsets
    kernel = np.kron(prior.compute_covariance(points, points), np.eye(3))
    motions = points.motions.reshape(len(kernel), -1)
    covariance = residuals.T @ residuals / cohort.contrasts.shape[1]
    covariance += kernel + POSE_VARIANCE * motions @ motions.T
    operator = np.zeros((len(rows), *points.positions.shape))
    operator[np.arange(len(rows)), rows] = observations.directions
    operator = operator.reshape(len(rows), -1)
    noise = observations.variances + prior.kernel.compute_nuggets(observations.sites)
    marginal = operator @ covariance @ operator.T + np.diag(noise)
    gain = np.linalg.solve(marginal, operator @ covariance).T
    likelihood = multivariate_normal(operator @ mean, marginal).logpdf(observations.values)
    expected = mean + gain @ (observations.values - operator @ mean)
    return expected.reshape(-1, 3), gain, likelihood


@pytest.fixture(scope="module", params=[(), ("age", "site")])
def prior(request):
    ages = np.random.default_rng(1).uniform(20, 80, 14)
    model = build_model(draw_shapes(14) * (1 + ages / 500)[:, None, None], age=ages, site="ab" * 7)
    return learn_prior(model, make_design(model, request.param))


def test_mean_and_gain_equal_dense_conditioning(prior):
    rows, observations = observe_shape(prior, prior.cohort.mean + 1 + prior.cohort.offsets[0] / 2)
    covariates, training = prior.cohort.design[3], np.arange(14)
    posterior = Posterior(prior, observations, covariates)
    expected, gain, _ = condition_densely(prior, rows, observations, training, covariates)
    actual = posterior.predict_points(prior.points) + prior.points.motions @ posterior.pose
    assert actual - prior.cohort.mean == pytest.approx(expected, abs=1e-6)
    responses = posterior.compute_responses(np.eye(len(rows)), prior.points)
    assert responses.reshape(gain.shape) == pytest.approx(gain, abs=1e-6)


def test_deviance_differences_equal_those_of_the_gaussian_density(prior):
    covariates, differences = prior.cohort.design[3], []
    for seed in range(3):
        rows, observations = observe_shape(prior, draw_shapes(1, seed + 5)[0], seed)
        likelihood = condition_densely(prior, rows, observations, np.arange(14), covariates)[2]
        differences.append(
            Posterior(prior, observations, covariates).compute_deviance() + 2 * likelihood
        )
    assert differences == pytest.approx([differences[0]] * 3, abs=1e-5)


def refit_left_out_subjects(prior):
    """Yield each subject's errors and log-likelihood, when it is predicted from the others."""
    cohort = prior.cohort
    for group in cohort.left_out_groups:
        row, training = group[0], np.setdiff1d(np.arange(14), group)
        rows, observations = observe_shape(prior, cohort.mean + cohort.offsets[row])
        expected, _, likelihood = condition_densely(
            prior, rows, observations, training, cohort.design[row]
        )
        yield cohort.offsets[row] - expected, likelihood


def test_left_out_errors_equal_those_of_refits(prior):
    posterior = Posterior(prior, observe_shape(prior, MEAN)[1], prior.cohort.design[0])
    expected = np.stack([errors for errors, _ in refit_left_out_subjects(prior)], axis=2)
    assert expected.shape[2] == 14
    assert posterior.compute_left_out_errors(prior.points) == pytest.approx(expected, abs=1e-6)


def test_left_out_deviance_ranks_kernels_as_refits_do(prior):
    differences = []
    for variance in (1e-4, 1e-3, 1e-2):
        variant = replace(prior, kernel=prior.kernel._replace(detail_variance=variance))
        posterior = Posterior(variant, observe_shape(prior, MEAN)[1], prior.cohort.design[0])
        expected = -2 * np.mean([likelihood for _, likelihood in refit_left_out_subjects(variant)])
        differences.append(posterior.compute_left_out_deviance() - expected)
    assert differences == pytest.approx([differences[0]] * 3, abs=1e-5)


def test_learnt_kernel_follows_the_amount_of_unexplained_variation():
    quiet, noisy = (learn_prior(build_model(draw_shapes(12, noise=n))) for n in (0.1, 0.8))
    variances = [prior.compute_covariance(prior.points, prior.points) for prior in (quiet, noisy)]
    quiet_step, noisy_step = (np.mean(np.diag(v)[:-1] - np.diag(v, 1)) for v in variances)
    assert 16 < noisy_step / quiet_step < 256  # the true ratio is 64


def test_two_sides_of_a_person_are_left_out_together():
    people = draw_shapes(8, noise=1.0)
    sides = people.repeat(2, axis=0) + 0.3 * (draw_shapes(16, 1, noise=1.0) - MEAN)
    groups = select_cohort(build_model(sides), None).left_out_groups
    assert [group.tolist() for group in groups] == [[row, row ^ 1] for row in range(16)]
    unrelated = select_cohort(build_model(draw_shapes(16, noise=1.0)), None)
    assert {len(group) for group in unrelated.left_out_groups} == {1}


def test_subsample_keeps_a_rare_group_and_the_regression_of_the_whole_cohort():
    groups = ["rare" if row in (1, 6) else "common" for row in range(200)]
    model = build_model(draw_shapes(200)[:, ::3], group=groups)
    cohort = select_cohort(model, make_design(model, ["group"]))
    assert len(cohort.offsets) <= MAX_SUBJECTS + 3
    predicted = model.mean + np.tensordot([1, 1] @ cohort.design_inverse, cohort.offsets, 1)
    assert predicted == pytest.approx(model.world_points[[1, 6]].mean(axis=0), abs=1e-6)


def test_cohort_with_all_modes_gives_the_same_prediction(prior):
    cohort, combinations = prior.cohort.truncate_modes(prior.cohort.contrasts.shape[1])
    points = prior.points._replace(offsets=prior.points.offsets @ combinations)
    expected, actual = (
        Posterior(p, observe_shape(p, MEAN + 1)[1], prior.cohort.design[2]).predict_points(p.points)
        for p in (prior, replace(prior, cohort=cohort, points=points))
    )
    assert actual == pytest.approx(expected, abs=1e-6)
