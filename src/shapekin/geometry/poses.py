"""Rigid, similarity and affine transforms, as EM estimates them. Points are columns: (3, M)."""

import numpy as np

from shapekin.arrays import Floats
from shapekin.geometry.transforms import Alignment, matrix, nearest_rotations
from shapekin.kernels.procrustes import AFFINE, RIGID, SIMILARITY, update_pose

_ALIGNMENT_CODES = {"rigid": RIGID, "similarity": SIMILARITY, "affine": AFFINE}


def moved(transforms: Floats, points: Floats) -> Floats:
    """Apply `transforms` (..., 4, 4) to `points` (..., 3, M), which are stored as columns."""
    return transforms[..., :3, :3] @ points + transforms[..., :3, 3:]


def best_transform(
    points: Floats, mass: Floats, pull: Floats, current: Floats, alignment: Alignment
) -> Floats:
    """Return the M-step's weighted least-squares transform (4, 4) of `points` (3, M).

    `mass` (M,) and `pull` (3, M) are the weight and residual sums of `Sums`, computed with the
    centres at `moved(current, points)`. `alignment` is the type of transform to fit; "none"
    returns a copy of `current` (4, 4).
    """
    updated = current.copy()
    if alignment != "none":
        update_pose(points, mass, pull, _ALIGNMENT_CODES[alignment], updated)
    return updated


def constrained(transforms: Floats, alignment: Alignment) -> Floats:
    """Project `transforms` (..., 4, 4) onto the nearest transforms of type `alignment`.

    Translations are preserved. For "affine" and "none", `transforms` is returned unchanged.
    """
    if alignment in ("affine", "none"):
        return transforms
    linear = nearest_rotations(transforms[..., :3, :3])
    if alignment == "similarity":
        linear *= (linear * transforms[..., :3, :3]).sum(axis=(-2, -1), keepdims=True) / 3
    return matrix(linear, transforms[..., :3, 3])


def generators(alignment: Alignment) -> Floats:
    """Return the infinitesimal generators (G, 3, 4) of the transforms of type `alignment`.

    G is 0 for "none", 6 for "rigid" (rotations, then translations), 7 for "similarity" (those,
    then scaling) and 12 for "affine".
    """
    basis = np.eye(12).reshape(3, 4, 3, 4)  # basis[i, j] is 1 at (i, j), and 0 elsewhere
    rotations = [basis[i, j] - basis[j, i] for i, j in ((0, 2), (1, 0), (2, 1))]
    rigid = np.array([*rotations, *basis[:, 3]])
    return {
        "none": rigid[:0],
        "rigid": rigid,
        "similarity": np.array([*rigid, np.eye(3, 4)]),
        "affine": basis.reshape(12, 3, 4),
    }[alignment]
