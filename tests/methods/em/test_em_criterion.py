"""Each EM update, checked against finite differences of a dense reference criterion."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.special import logsumexp

from shapekin.geometry.poses import generators
from shapekin.geometry.surface import unit
from shapekin.kernels.mixture import Mixture, Sums
from shapekin.methods.em.basis import make_deformation_basis
from shapekin.methods.em.parameters import Parameters, compute_min_deviation, normalise_parameters
from shapekin.methods.em.updates import EmIteration, add_stiffness
from shapekin.parallel.team import Team
from shapekin.parallel.threads import Threads

SUBJECT_COUNT, POINT_COUNT, MODE_COUNT, SIGMA, NORMAL_WEIGHT = 6, 14, 2, 0.3, 1.0
VARIANTS = [  # (is_smooth, alignment)
    (True, "rigid"),
    (True, "similarity"),
    (True, "affine"),
    (False, "rigid"),
    (False, "affine"),
]


class DenseProblem:
    """A small random cohort, with a dense float64 reference implementation of the criterion."""

    def __init__(self, is_smooth, alignment):
        self.rng = rng = np.random.default_rng(0)
        self.team, self.alignment = Team(SUBJECT_COUNT, Threads(1)), alignment
        self.outlier_density = 0.01 * is_smooth
        directions = unit(rng.standard_normal((POINT_COUNT, 3))).T
        mean = directions * [[1.4], [1], [0.7]]
        self.basis = make_deformation_basis(mean, [POINT_COUNT], alignment, is_smooth)
        if is_smooth:  # finite differences need double precision
            self.basis = replace(self.basis, functions=self.basis.functions.astype(np.float64))
        modes = self.basis.fit_coordinates(rng.standard_normal((MODE_COUNT, 3, POINT_COUNT)), 0.01)
        scores = 0.15 * rng.standard_normal((SUBJECT_COUNT, MODE_COUNT))
        transforms = np.array([self.draw_transform(0.1) for _ in range(SUBJECT_COUNT)])
        parameters = Parameters(mean, directions, modes, transforms, scores)
        self.initial = self.normalise_parameters(parameters)
        self.samples = []
        for row, shape in enumerate(self.compute_shapes(self.initial)):
            indices = rng.integers(POINT_COUNT, size=150 + 10 * row)
            points = shape[:, indices] + 0.3 * rng.standard_normal((3, len(indices)))
            normals = unit((directions[:, indices] + 0.3 * rng.standard_normal(points.shape)).T).T
            self.samples.append((points, rng.uniform(0.5, 1.5, len(indices)), normals))

    def normalise_parameters(self, parameters):
        return normalise_parameters(self.team, self.basis, parameters)[0]

    def draw_transform(self, magnitude):
        """Return a random transform (4, 4) of this alignment, near the identity."""
        directions = generators(self.alignment)
        tangent = np.tensordot(self.rng.standard_normal(len(directions)), directions, 1)
        return expm(magnitude * np.vstack([tangent, np.zeros(4)]))

    def compute_shapes(self, parameters, residuals=0):
        coordinates = np.tensordot(parameters.scores, parameters.modes, 1) + residuals
        shapes = parameters.mean + self.basis.compute_fields(coordinates)
        return parameters.transforms[:, :3, :3] @ shapes + parameters.transforms[:, :3, 3:]

    def compute_sums(self, row, centres, centre_normals, sigma):
        points, weights, normals = self.samples[row]
        offsets = points[:, :, None] - centres[:, None]
        normal_costs = NORMAL_WEIGHT * (1 - normals.T @ centre_normals)
        exponents = (offsets**2).sum(axis=0) / (2 * sigma**2) + normal_costs
        log_densities = np.log(self.outlier_density + np.exp(logsumexp(-exponents, axis=1)))
        pair_weights = weights[:, None] * np.exp(-exponents - log_densities[:, None])
        mass, pull = pair_weights.sum(axis=0), (pair_weights * offsets).sum(axis=1)
        return Sums(mass, pull, normals @ pair_weights, -weights @ log_densities, 0.0)

    def run_e_step(self, parameters, **options):
        return EmIteration(self.team, self.basis, self.compute_sums, parameters, SIGMA, **options)

    def compute_criterion(self, parameters, std=None, residuals=0):
        min_std = compute_min_deviation(self.basis, SIGMA)
        squared_scores = parameters.scores**2 + min_std**2
        std = np.sqrt(squared_scores.mean(axis=0)) if std is None else std
        data_energy = sum(
            self.compute_sums(row, shape, parameters.normals, SIGMA).energy
            for row, shape in enumerate(self.compute_shapes(parameters, residuals))
        )
        return (
            data_energy
            + (np.log(std / SIGMA) + squared_scores / (2 * std**2)).sum()
            + np.sum(residuals**2) / (2 * min_std**2)
        )


def estimate_slope(function):
    """Return the absolute derivative of `function` at 0, by central differences."""
    return abs(function(1e-5) - function(-1e-5)) / 2e-5


def draw_perturbation(problem, name):
    """Return a function (parameters, t) that moves the field `name` by t in a random direction."""
    if name == "transforms":
        transforms = np.array([problem.draw_transform(1e-5) for _ in range(SUBJECT_COUNT)])
        steps = {1: transforms, -1: np.linalg.inv(transforms)}
        return lambda base, t: replace(base, transforms=steps[np.sign(t)] @ base.transforms)
    direction = problem.rng.standard_normal(getattr(problem.initial, name).shape)
    if name == "normals":
        return lambda base, t: replace(base, normals=unit((base.normals + t * direction).T).T)
    if name == "modes":
        direction = problem.basis.solve_step(direction, np.ones(direction.shape[::2]))
        return lambda base, t: problem.normalise_parameters(
            replace(base, modes=base.modes + t * direction)
        )
    return lambda base, t: replace(base, **{name: getattr(base, name) + t * direction})


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ["transforms", "scores", "mean", "normals", "modes"])
def test_each_update_descends_to_a_stationary_point(variant, name):
    problem = DenseProblem(*variant)
    current, criteria = problem.initial, []
    for _ in range(400):
        iteration = problem.run_e_step(current)
        criteria.append(iteration.criterion)
        getattr(iteration, f"update_{name}")(*[problem.alignment] * (name == "transforms"))
        current = iteration.parameters
        if name == "modes":
            current = problem.normalise_parameters(current)
        if len(criteria) > 1 and criteria[-2] - criteria[-1] < 1e-10:
            break
    assert np.diff(criteria).max() < 1e-8
    assert criteria[-1] == pytest.approx(problem.compute_criterion(current))
    perturbations = [draw_perturbation(problem, name) for _ in range(3)]

    def measure_slope(parameters, perturbation):
        return estimate_slope(lambda t: problem.compute_criterion(perturbation(parameters, t)))

    initial_slope, final_slope = (
        max(measure_slope(parameters, perturbation) for perturbation in perturbations)
        for parameters in (problem.initial, current)
    )
    assert final_slope < 1e-3 * initial_slope


@pytest.mark.parametrize("point_count", [5, 256, 700])
def test_add_stiffness_matches_the_dense_sum(point_count):
    rng, stiffness = np.random.default_rng(0), np.zeros((2, 4, 4))
    fields, masses = rng.random((4, 3, point_count), np.float32), rng.random((2, point_count))
    linear = rng.normal(size=(2, 3, 3))
    add_stiffness(fields, masses, linear.mT @ linear, stiffness)
    displacements = linear[:, None] @ fields
    expected = np.einsum("kpaj,kj,kqaj->kpq", displacements, masses, displacements)
    assert np.allclose(stiffness, expected, rtol=1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_default_standard_deviations_are_stationary(variant):
    problem = DenseProblem(*variant)
    std = problem.run_e_step(problem.initial).std

    def measure_slope(base_std, direction):
        return estimate_slope(
            lambda t: problem.compute_criterion(problem.initial, base_std + t * direction)
        )

    for direction in np.diag(std):
        assert measure_slope(std, direction) < 1e-5
        assert measure_slope(2 * std, direction) > 1


def test_residual_deformations_converge_to_a_stationary_point():
    problem = DenseProblem(True, "affine")
    zeros = residuals = np.zeros((SUBJECT_COUNT, *problem.initial.modes.shape[1:]))
    for _ in range(100):
        iteration = problem.run_e_step(problem.initial, residuals=residuals)
        residuals = iteration.compute_next_residuals()
    forces = problem.rng.standard_normal(zeros.shape)
    direction = problem.basis.solve_step(forces, np.ones(zeros.shape[::2]))

    def measure_slope(base_residuals):
        return estimate_slope(
            lambda t: problem.compute_criterion(
                problem.initial, residuals=base_residuals + t * direction
            )
        )

    assert measure_slope(residuals) < 1e-3 * measure_slope(zeros)


@pytest.mark.parametrize("variant", VARIANTS)
def test_full_iterations_decrease_the_criterion_and_keep_modes_orthonormal(variant):
    problem = DenseProblem(*variant)
    current, criteria = problem.initial, []
    for _ in range(25):
        criteria.append(problem.compute_criterion(current))
        iteration = problem.run_e_step(current)
        iteration.update_transforms(problem.alignment)
        iteration.update_scores()
        iteration.update_mean()
        iteration.update_normals()
        iteration.update_modes()
        current = problem.normalise_parameters(iteration.parameters)
    assert np.diff(criteria).max() < 0
    flat_modes = current.modes.reshape(MODE_COUNT, -1)
    np.testing.assert_allclose(flat_modes @ flat_modes.T, np.eye(MODE_COUNT), atol=1e-9)


def test_truncated_kernel_matches_the_dense_criterion():
    problem = DenseProblem(True, "rigid")

    def compute_sums(row, centres, centre_normals, sigma):
        mixture = Mixture(*problem.samples[row])
        return mixture.sums(centres, sigma, problem.outlier_density, centre_normals, NORMAL_WEIGHT)

    iteration = EmIteration(problem.team, problem.basis, compute_sums, problem.initial, SIGMA)
    expected = problem.compute_criterion(problem.initial)
    assert iteration.criterion == pytest.approx(expected, rel=2e-3)
