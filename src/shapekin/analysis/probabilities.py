"""Probabilities of correspondence between a subject's points and the model's points."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from pykdtree.kdtree import KDTree

from shapekin.analysis.arguments import ModelLike, as_model
from shapekin.arrays import Floats
from shapekin.errors import InputError
from shapekin.geometry.samples import point_areas
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import apply
from shapekin.kernels.mixture import MAX_EXPONENT
from shapekin.model.shape_model import ShapeModel
from shapekin.plugins.options import did_you_mean

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def probabilities(
    model: ModelLike, subject: str, points: ArrayLike | Surface, *, part: str | None = None
) -> csr_array:
    """Return the sparse correspondence matrix γ (n, M) for `points` (n, 3) of the id `subject`.

    `points` are in the subject's file frame, and each row sums to 1. σ is the final value of an
    `em` model, or else half the point spacing. `part` restricts γ to that part's model points.
    """
    from scipy.sparse import csr_array

    model, subject = as_model(model), str(subject)
    if subject not in model.ids:
        hint = did_you_mean(subject, model.ids[:50])
        raise InputError(f"there is no subject {subject!r}; {hint}")
    if part is not None and part not in model.parts:
        raise InputError(f"there is no part {part!r}; {did_you_mean(str(part), model.parts)}")
    row, point_count = model.ids.index(subject), len(model.mean)
    part_slice = slice(0, point_count) if part is None else model.part_slices[part]
    world_points = apply(model.transforms[row], _validate_points(points))
    centres = apply(model.transforms[row], model.local_points[row, part_slice])
    tree, sigma = KDTree(centres), _choose_sigma(model)
    pending, neighbour_count, entries = np.arange(len(world_points)), 32, []
    # Double the neighbour count of each point until its farthest neighbour is beyond the cutoff.
    while len(pending):
        neighbour_count = min(neighbour_count, len(centres))
        squared_distances, nearest = tree.query(
            world_points[pending], neighbour_count, sqr_dists=True
        )
        squared_distances = squared_distances.reshape(-1, neighbour_count)
        nearest = nearest.reshape(-1, neighbour_count)
        exponents = (squared_distances - squared_distances[:, :1]) / (2 * sigma**2)
        is_complete = (exponents[:, -1] >= MAX_EXPONENT) | (neighbour_count == len(centres))
        weights = np.exp(-exponents) * (exponents < MAX_EXPONENT) * is_complete[:, None]
        nonzero = np.nonzero(weights)
        values = weights[nonzero] / weights.sum(axis=1)[nonzero[0]]
        entries.append((values, pending[nonzero[0]], part_slice.start + nearest[nonzero]))
        pending, neighbour_count = pending[~is_complete], 2 * neighbour_count
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return csr_array((values, (rows, columns)), shape=(len(world_points), point_count))


def _validate_points(points: ArrayLike | Surface) -> Floats:
    array = np.asarray(getattr(points, "vertices", points))
    if array.shape[1:] != (3,) or not array.size or not np.isfinite(array).all():
        raise InputError(f"points must be finite and (n, 3), got an array of shape {array.shape}")
    return array.astype(np.float64)


def _choose_sigma(model: ShapeModel) -> float:
    if model.method == "em" and "sigma" in model.method_arrays:
        return float(model.method_arrays["sigma"][-1])
    return 0.5 * float(np.sqrt(point_areas(model.mean).mean()))
