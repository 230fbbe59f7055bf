"""Multi-scale EM-ICP (Granger and Pennec 2002), of a rigid shape or a linear shape model.

Internally, points are columns, (3, M), and the source has size 1. A state is one vector: the top
three rows of the transform, then the scores in standard deviations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from shapekin.arrays import Floats, slices
from shapekin.geometry.parts import part_order, part_sums
from shapekin.geometry.poses import best_transform, constrained, moved
from shapekin.geometry.samples import Samples, point_areas, samples_of
from shapekin.geometry.surface import Surface, unit
from shapekin.geometry.transforms import Alignment, apply, compute_rms_radius, matrix
from shapekin.kernels.mixture import Mixture

_OUTLIER_DENSITY = 0.01
"""As a fraction of one Gaussian's peak density."""

_NORMAL_WEIGHT = 2.0
"""Added to the exponent of a pair whose normals are perpendicular."""

_TRANSFORM_ENTRY_COUNT = 12
"""The number of leading entries of a state that hold the transform."""

_MAX_STEPS = 20

_ANDERSON_DEPTH = 6
"""The number of previous steps that Anderson acceleration combines."""

_TARGET_WEIGHT = 500.0
"""The target's effective sample size, which weights the data against the model's prior."""


@dataclass(frozen=True, eq=False)
class Registration:
    """The registered source `points` (M, 3): deformed by `scores` (K,), then transformed.

    `transform` is (4, 4), and `sigma` is the final width of the Gaussians.
    """

    points: Floats
    transform: Floats
    scores: Floats
    sigma: float


@dataclass(frozen=True, eq=False)
class _Level:
    """The source at one resolution, at size 1 and in tree order.

    Each of the `modes` (K, 3, M) is scaled by its standard deviation.
    """

    mean: Floats
    modes: Floats
    normals: Floats | None
    point_counts: list[int]

    def merge_points(self, group_size: int) -> _Level:
        """Return a level in which every `group_size` consecutive points of a part are averaged."""
        if group_size == 1:
            return self
        starts_by_part = [
            np.arange(part_slice.start, part_slice.stop, group_size)
            for part_slice in slices(self.point_counts)
        ]
        starts = np.concatenate(starts_by_part)
        sizes = np.diff(starts, append=self.mean.shape[1])

        def average_groups(values: Floats) -> Floats:
            return np.add.reduceat(values, starts, axis=-1) / sizes.astype(np.float32)

        normals = None if self.normals is None else unit(average_groups(self.normals).T).T
        point_counts = [len(part_starts) for part_starts in starts_by_part]
        return _Level(average_groups(self.mean), average_groups(self.modes), normals, point_counts)

    def compute_shape(self, scores: Floats) -> Floats:
        if not len(scores):
            return self.mean
        return self.mean + (scores.astype(np.float32) @ self.flat_modes).reshape(3, -1)

    @property
    def flat_modes(self) -> Floats:
        return self.modes.reshape(len(self.modes), self.mean.size)


class EmIcp:
    """Registers the source `points` (M, 3), with optional `modes` (K, M, 3) and `std`, to targets.

    `counts` has the number of points of each part. One instance serves any number of targets, and
    `register` is thread-safe.
    """

    def __init__(
        self,
        points: Floats,
        modes: Floats | None = None,
        std: Floats | None = None,
        *,
        normals: Floats | None = None,
        counts: Sequence[int] | None = None,
    ) -> None:
        point_counts = list(counts or [len(points)])
        self.points = points
        self.modes = np.empty((0, *points.shape)) if modes is None else modes
        self.std = np.ones(len(self.modes)) if std is None else std
        self.size, centre = float(compute_rms_radius(points)) or 1.0, points.mean(axis=0)
        self._frame = matrix(np.eye(3) / self.size, -centre / self.size)
        mean = moved(self._frame, points.T)
        order = part_order(mean, point_counts)
        scaled_modes = self.modes.mT.astype(np.float32, order="C").take(order, axis=2)
        scaled_modes *= (self.std / self.size).astype(np.float32)[:, None, None]
        normals = None if normals is None else normals.T.take(order, axis=1)
        self._levels = {1: _Level(mean.take(order, axis=1), scaled_modes, normals, point_counts)}
        areas = point_areas(self._levels[1].mean.T, every=1 + len(points) // 128)
        self.spacing = self.size * float(np.sqrt(areas.mean()))

    def register(
        self,
        parts: Sequence[Samples],
        alignment: Alignment,
        initial_transform: Floats | None = None,
        *,
        initial_sigma: float = 0.25,
        min_spacings: float = 0.0,
    ) -> Registration:
        """Register the source to the target's `parts`, starting from `initial_transform` (4, 4).

        σ is annealed from `initial_sigma` times the source's size down to the residual noise,
        but not below `min_spacings` times the source's spacing.
        """
        initial_transform = np.eye(4) if initial_transform is None else initial_transform
        scale = abs(np.linalg.det(initial_transform)) ** (1 / 3)
        to_target = initial_transform @ np.linalg.inv(self._frame)
        target_frame = matrix(np.eye(3) / scale / self.size, -to_target[:3, 3] / scale / self.size)
        point_counts, spacing = self._levels[1].point_counts, self.spacing / self.size
        parts = [
            replace(
                part,
                points=moved(target_frame, part.points),
                weights=part.weights * (_TARGET_WEIGHT * point_count / sum(point_counts)),
                spacing=part.spacing * target_frame[0, 0],
            )
            for part, point_count in zip(parts, point_counts, strict=True)
        ]
        state: Floats = np.append((target_frame @ to_target)[:3], np.zeros(len(self.modes)))
        min_sigma = max(min_spacings, 0.01) * spacing
        sigma = max(initial_sigma, min_sigma)
        while True:
            mixtures = [part.merged(part.group_for(1.5 * sigma)).mixture() for part in parts]
            step = _EmStep(self._get_level(sigma / spacing), mixtures, sigma, alignment)
            state = _find_fixed_point(step, state, 0.03 * sigma)
            # Tangential residuals are about σ, and normal residuals are the noise. Once the noise
            # also reaches σ, a smaller σ would only fit the noise.
            residual = step.rms_residual
            if sigma <= min_sigma or (residual > 0.93 * sigma and sigma < max(spacing, 0.02)):
                break
            sigma = max(min_sigma, 0.5 * sigma if residual > 0.65 * sigma else 0.6 * residual)
        state = _find_fixed_point(step, state, 0.005 * sigma)
        transform = np.linalg.inv(target_frame) @ _unpack_transform(state) @ self._frame
        scores = state[_TRANSFORM_ENTRY_COUNT:] * self.std
        points = apply(transform, self.points + np.tensordot(scores, self.modes, 1))
        return Registration(points, transform, scores, sigma * scale * self.size)

    def _get_level(self, sigma_in_spacings: float) -> _Level:
        """Return the coarsest level that σ allows. Downsampling stops at 64 points."""
        full_level = self._levels[1]
        max_group_size = min(2 * sigma_in_spacings**2, sum(full_level.point_counts) / 64)
        group_size = 1 << int(np.log2(max(max_group_size, 1)))
        if group_size not in self._levels:
            self._levels[group_size] = full_level.merge_points(group_size)
        return self._levels[group_size]


def register(
    source: ArrayLike,
    target: ArrayLike,
    alignment: Alignment = "rigid",
    *,
    modes: Floats | None = None,
    std: Floats | None = None,
) -> Registration:
    """Register the cloud `source` (M, 3) to `target` (n, 3), which must be similarly oriented.

    With `modes` (K, M, 3) and their standard deviations `std` (K,), `source` is a model's mean.
    """
    source_points, target_points = np.asarray(source, np.float64), np.asarray(target, np.float64)
    scale = (
        compute_rms_radius(target_points) / compute_rms_radius(source_points)
        if alignment in ("similarity", "affine")
        else 1.0
    )
    translation = target_points.mean(axis=0) - scale * source_points.mean(axis=0)
    initial_transform = matrix(scale * np.eye(3), translation)
    samples = samples_of(Surface(target_points), len(target_points), by_area=False)
    return EmIcp(source_points, modes, std).register(
        [samples], alignment, None if alignment == "none" else initial_transform
    )


def _unpack_transform(state: Floats) -> Floats:
    transform = np.eye(4)
    transform[:3] = state[:_TRANSFORM_ENTRY_COUNT].reshape(3, 4)
    return transform


@dataclass(eq=False)
class _EmStep:
    """One EM step at a fixed σ. `rms_residual` is the latest call's RMS residual per axis."""

    level: _Level
    mixtures: list[Mixture]
    sigma: float
    alignment: Alignment
    rms_residual: float = 0.0

    def __call__(self, state: Floats) -> tuple[float, Floats]:
        """Return the criterion at `state`, and the updated state."""
        level, scores = self.level, state[_TRANSFORM_ENTRY_COUNT:]
        transform = constrained(_unpack_transform(state), self.alignment)
        shape, normals = level.compute_shape(scores), level.normals
        if normals is not None:
            normals = unit(normals.T @ np.linalg.inv(transform[:3, :3])).T
        sums = part_sums(
            self.mixtures, slices(level.point_counts), moved(transform, shape),
            self.sigma, _OUTLIER_DENSITY, normals, _NORMAL_WEIGHT,
        )  # fmt: skip
        criterion, total_mass = sums.energy + 0.5 * scores @ scores, sums.mass.sum()
        self.rms_residual = np.sqrt(sums.spread / (3 * total_mass)) if total_mass else np.inf
        next_transform = best_transform(shape, sums.mass, sums.pull, transform, self.alignment)
        if len(scores):
            pull = sums.pull - sums.mass * moved(next_transform - transform, shape)
            scores = self._solve_scores(scores, next_transform[:3, :3], sums.mass, pull)
        return float(criterion), np.append(next_transform[:3], scores)

    def _solve_scores(self, scores: Floats, linear: Floats, mass: Floats, pull: Floats) -> Floats:
        """Return the MAP scores, given the `pull` (3, M) left after the transform's update."""
        flat_modes = self.level.flat_modes
        weighted_modes = linear.astype(np.float32) @ self.level.modes
        weighted_modes *= np.sqrt(mass, dtype=np.float32)
        weighted_modes = weighted_modes.reshape(flat_modes.shape)
        stiffness = weighted_modes @ weighted_modes.T + self.sigma**2 * np.eye(len(scores))
        force = flat_modes @ (linear.T @ pull).ravel().astype(np.float32) - self.sigma**2 * scores
        return scores + np.linalg.solve(stiffness, force)


def _find_fixed_point(
    step: Callable[[Floats], tuple[float, Floats]], state: Floats, tolerance: float
) -> Floats:
    """Iterate `step` from `state` with Anderson acceleration, until the change is < `tolerance`.

    An extrapolation that raises the criterion is discarded, and the history restarts.
    """
    results, changes = np.empty((2, _MAX_STEPS, len(state)))
    # One standard deviation of a mode moves the points much less than a unit transform entry.
    scales = np.where(np.arange(len(state)) < _TRANSFORM_ENTRY_COUNT, 1, 0.03)
    start, stop, previous_criterion = 0, 0, np.inf  # the history is results[start:stop]
    for _ in range(_MAX_STEPS):
        criterion, result = step(state)
        if criterion > previous_criterion and stop - start > 1:
            state, start = results[stop - 1], stop - 1
            continue
        results[stop] = result
        changes[stop] = change = (result - state) * scales
        state, previous_criterion = result, criterion
        start, stop = max(start, stop - _ANDERSON_DEPTH), stop + 1
        if change @ change < tolerance**2:
            break
        if stop - start > 1:
            differences = change - changes[start : stop - 1]
            gram = differences @ differences.T
            gram.flat[:: len(gram) + 1] += 1e-7 * (change @ change)
            coefficients = np.linalg.solve(gram, differences @ change)
            state = result - coefficients @ (result - results[start : stop - 1])
    return results[stop - 1]
