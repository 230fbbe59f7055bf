"""Find the subjects whose landmarks are far from their surfaces."""

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.analysis.samples import unpack_samples
from shapekin.arrays import Floats
from shapekin.model.shape_model import ShapeModel
from shapekin.model.source import MAX_LANDMARK_DISTANCE


def screen_landmarks(model: ShapeModel, sizes: Floats) -> tuple[Floats, list[str]]:
    """Return each subject's severity (N,), and the reason that applies if it exceeds 1.

    If most landmarks lie on the surfaces, one that is off them in most subjects is taken for the
    centre of a joint or a foramen, and may be at twice its median distance.
    """
    if model.provenance.get("preparation", {}).get("cut") or "samples" not in model.subject_arrays:
        return np.zeros(len(sizes)), [""] * len(sizes)  # they may lie on what was cut off
    landmarks = np.stack(list(model.landmarks.values()), axis=1)
    distances = np.ma.masked_invalid(
        [_compute_distances(model, row, points) for row, points in enumerate(landmarks)]
    )
    relative_distances = distances / sizes[:, None]
    median_distances = np.ma.median(relative_distances, axis=0)
    if not np.ma.median(median_distances) < MAX_LANDMARK_DISTANCE / 2:
        median_distances[:] = 0
    limits = np.ma.maximum(MAX_LANDMARK_DISTANCE, 2 * median_distances)
    severities = (relative_distances / limits).filled(0)
    names = list(model.landmarks)
    reasons = [
        f"its landmark {names[column]} is {distances.filled(0)[row, column]:.3g} from its surface; "
        "check that both have the same frame (RAS against LPS) and unit"
        for row, column in enumerate(severities.argmax(axis=1))
    ]
    return severities.max(axis=1), reasons


def _compute_distances(model: ShapeModel, row: int, landmarks: Floats) -> Floats:
    """Return the distances (L,) to the subject's nearest sample or point. NaN propagates."""
    points = np.concatenate([unpack_samples(model, row)[0], model.local_points[row]])
    distances = KDTree(points).query(np.nan_to_num(landmarks))[0]
    return np.where(np.isfinite(landmarks).all(axis=1), distances, np.nan)
