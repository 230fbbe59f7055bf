"""Compactness, generalization and specificity by number of modes.

The distance between two shapes is the mean distance between their corresponding points.
"""

from dataclasses import dataclass

import numpy as np

from shapekin.arrays import Floats, Indices
from shapekin.kernels.jit import kernel
from shapekin.model.correspondence import Decomposition
from shapekin.model.pca import MAX_MODES, compute_pca
from shapekin.parallel.threads import SERIAL, Threads

_DRAW_COUNT = 1000
_MAX_CANDIDATES = 24
_MAX_LEFT_OUT_COUNT = 2000
"""Bounds the time of generalization. For subjects in random order, its standard error is at most
1 / sqrt(2000), or 2.2%, of the standard deviation of their errors."""


@dataclass(frozen=True, eq=False)
class Curves:
    """Entry k is for k + 1 modes. `generalization` and `specificity` stop at `mode_count`."""

    eigenvalues: Floats
    compactness: Floats
    generalization: Floats
    specificity: Floats


def compute_curves(shapes: Floats, mode_count: int = 32, threads: Threads = SERIAL) -> Curves:
    """Return the curves of aligned `shapes` (N, M, 3), from a PCA of those shapes."""
    basis = compute_pca(shapes, threads)
    mode_count = min(mode_count, len(basis.std))
    if not mode_count:
        return Curves(*np.empty((4, 0)))
    squared_norms = np.array([((shape - basis.mean) ** 2).sum() for shape in shapes])
    return Curves(
        basis.std**2,
        np.minimum(np.cumsum(basis.std**2) * (len(shapes) - 1) / squared_norms.sum(), 1),
        _compute_generalization(shapes, basis, mode_count, threads),
        _compute_specificity(shapes, basis, squared_norms, mode_count, threads),
    )


def _compute_generalization(
    shapes: Floats, basis: Decomposition, mode_count: int, pool: Threads
) -> Floats:
    """Return the mean leave-one-out reconstruction error (mode_count,).

    Leaving a subject out is a rank-one downdate of the scatter matrix, which is diagonal in
    `basis`. If `basis` is truncated, one more axis spans the subject's remainder.
    """
    subject_count, is_truncated = len(shapes), len(basis.std) == MAX_MODES
    rank = min(max(4 * mode_count, 128), MAX_MODES) if is_truncated else len(basis.std)
    axes = np.ascontiguousarray(basis.modes[:rank].mT, np.float64).reshape(rank, -1)
    scatter = basis.std[:rank] ** 2 * (subject_count - 1)
    weight = subject_count / (subject_count - 1)

    def compute_errors(row: int) -> Floats:
        offset = (shapes[row] - basis.mean).T.ravel()
        remainder = offset - basis.scores[row, :rank] @ axes
        remainder_norm = float(np.linalg.norm(remainder))
        scores = np.append(basis.scores[row, :rank], remainder_norm)
        scatter_matrix = np.diag(np.append(scatter, weight * remainder_norm**2))
        # The modes of the other subjects, as linear combinations of `axes`.
        eigenvalues, eigenvectors = np.linalg.eigh(
            scatter_matrix - weight * np.outer(scores, scores)
        )
        eigenvalues = eigenvalues[::-1][:mode_count]
        eigenvectors = eigenvectors.T[::-1][:mode_count]
        is_nonzero = eigenvalues > 1e-11 * scatter[0]
        projections = eigenvectors * (eigenvectors @ scores * is_nonzero)[:, None]
        residual_scores = scores - np.cumsum(projections, axis=0)
        residuals = residual_scores[:, :rank] @ axes
        if is_truncated:
            residuals += residual_scores[:, rank:] * (remainder / (remainder_norm or 1))
        residuals = residuals.reshape(mode_count, 3, -1)
        return weight * np.sqrt(np.einsum("kij,kij->kj", residuals, residuals)).mean(axis=1)

    rows = np.linspace(0, subject_count - 1, min(subject_count, _MAX_LEFT_OUT_COUNT))
    return np.mean(pool.map(compute_errors, rows.round().astype(int).tolist()), axis=0)


def _compute_specificity(
    shapes: Floats, basis: Decomposition, squared_norms: Floats, mode_count: int, pool: Threads
) -> Floats:
    """Return the mean distance (mode_count,) from a random shape to its nearest subject.

    Only the `_MAX_CANDIDATES` subjects that are nearest in squared Euclidean distance are searched.
    """
    scale = basis.std[0]  # keeps values within the range of float32 in any unit
    subjects = np.empty((len(shapes), 3, shapes.shape[1]), np.float32)
    for row, shape in enumerate(shapes):
        subjects[row] = (shape - basis.mean).T / scale
    axes = np.ascontiguousarray(basis.modes[:mode_count].mT / scale, np.float32)
    # Drawn mode by mode, so that a larger `mode_count` does not change the earlier entries.
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((mode_count, _DRAW_COUNT)).T * basis.std[:mode_count]
    candidate_count, scores = min(_MAX_CANDIDATES, len(shapes)), basis.scores.T[:mode_count].copy()

    def compute_distances(draw: Floats) -> Floats:
        # Omits the squared norm of the draw, which is the same for all subjects.
        squared_distances = squared_norms - 2 * np.cumsum(draw[:, None] * scores, axis=0)
        order = np.argpartition(squared_distances, candidate_count - 1, axis=1)
        candidates = order[:, :candidate_count].copy()
        nearest, shape = np.empty(mode_count), np.zeros_like(axes[0])
        _find_nearest_distances(draw.astype(np.float32), axes, subjects, candidates, shape, nearest)
        return nearest

    return scale * np.mean(pool.map(compute_distances, list(np.ascontiguousarray(draws))), axis=0)


@kernel
def _find_nearest_distances(
    draw: Floats, axes: Floats, subjects: Floats, candidates: Indices, shape: Floats, out: Floats
) -> None:
    """Set `out[k]` to the distance from the first k + 1 modes of `draw` to the nearest candidate.

    `shape` (3, M) must be zero on entry, and accumulates one mode at a time.
    """
    point_count = shape.shape[1]
    for mode in range(len(draw)):
        for axis in range(3):
            for i in range(point_count):
                shape[axis, i] += draw[mode] * axes[mode, axis, i]
        out[mode] = np.inf
        for row in candidates[mode]:
            subject, distance_sum = subjects[row], np.float32(0)
            for i in range(point_count):
                dx, dy = shape[0, i] - subject[0, i], shape[1, i] - subject[1, i]
                dz = shape[2, i] - subject[2, i]
                distance_sum += np.sqrt(dx * dx + dy * dy + dz * dz)
            out[mode] = min(out[mode], distance_sum / point_count)
