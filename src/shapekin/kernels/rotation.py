"""The rotation that best fits a cross-covariance, computed without LAPACK."""

import numpy as np

from shapekin.arrays import Floats
from shapekin.kernels.jit import kernel


@kernel
def best_rotation(cross: Floats, out: Floats) -> float:
    """Fill `out` (3, 3) with the rotation R that maximises sum(R * cross), and return that sum.

    `cross` (3, 3) is the cross-covariance Σ target · sourceᵀ. The quaternion of R is the leading
    eigenvector of a 4 × 4 matrix (Horn 1987), computed here by repeated squaring.
    """
    if not cross.shape == out.shape == (3, 3):
        raise ValueError("cross and out must be (3, 3)")
    power, squared = np.empty((4, 4)), np.empty((4, 4))
    shift = 1e-300
    for i in range(3):
        for j in range(3):
            shift += abs(cross[i, j])
    trace = cross[0, 0] + cross[1, 1] + cross[2, 2]
    power[0, 0] = (trace + shift) / shift
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        power[0, i + 1] = power[i + 1, 0] = (cross[k, j] - cross[j, k]) / shift
        power[j + 1, k + 1] = power[k + 1, j + 1] = (cross[j, k] + cross[k, j]) / shift
        power[i + 1, i + 1] = (2 * cross[i, i] - trace + shift) / shift
    for _ in range(40):
        squared_trace = 0.0
        for i in range(4):
            for j in range(4):
                entry = 0.0
                for k in range(4):
                    entry += power[i, k] * power[k, j]
                squared[i, j] = entry
            squared_trace += squared[i, i]
        squared_norm = 0.0
        for i in range(4):
            for j in range(4):
                power[i, j] = squared[i, j] / squared_trace
                squared_norm += power[i, j] * power[i, j]
        if squared_norm > 1 - 1e-14:  # with unit trace, a norm of 1 means rank 1
            break
    pivot = 0
    for i in range(1, 4):
        if power[i, i] > power[pivot, pivot]:
            pivot = i
    q = power[pivot]
    scale = 2 / (q[0] * q[0] + q[1] * q[1] + q[2] * q[2] + q[3] * q[3])
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        out[i, i] = 1 - scale * (q[j + 1] * q[j + 1] + q[k + 1] * q[k + 1])
        out[j, k] = scale * (q[j + 1] * q[k + 1] - q[0] * q[i + 1])
        out[k, j] = scale * (q[j + 1] * q[k + 1] + q[0] * q[i + 1])
    objective = 0.0
    for i in range(3):
        for j in range(3):
            objective += out[i, j] * cross[i, j]
    return objective
