"""How firmly the geometry of some evidence fixes its pose."""

import numpy as np

from shapekin.geometry.transforms import compute_rms_radius
from shapekin.prediction.prior import compute_motions
from shapekin.prediction.sites import Observations

_MARKER_WEIGHT = 0.05
"""A marker's coordinate counts as this fraction of the whole observed surface."""


def measure_pose_constraint(observations: Observations) -> float:
    """Return the least fraction of a rigid motion's RMS displacement that the evidence measures.

    It is 0 for a cylinder, a sphere or collinear landmarks, which can slide within themselves.
    """
    positions, is_marker = observations.sites.positions, observations.is_marker
    if not len(positions) or not (radius := float(compute_rms_radius(positions))):
        return 0.0
    motions = compute_motions(positions - positions.mean(axis=0), radius, "rigid")
    weights = np.where(is_marker, _MARKER_WEIGHT, 1 / max(int((~is_marker).sum()), 1))
    measured = np.sqrt(weights)[:, None] * observations.measure_fields(motions)
    # Without the ridge, a rotation about a line of sites would displace nothing, and be ignored.
    moments = np.tensordot(motions, motions, ((0, 1), (0, 1))) / len(motions)
    whitening = np.linalg.inv(np.linalg.cholesky(moments + 0.01 * radius**2 * np.eye(6)))
    least = np.linalg.eigvalsh(whitening @ measured.T @ measured @ whitening.T)[0]
    return float(np.sqrt(max(least, 0)))
