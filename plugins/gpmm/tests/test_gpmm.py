import numpy as np
from shapekin_gpmm import GPMM

import shapekin
from shapekin.testing import Conformance


class TestConformance(Conformance):
    method = GPMM


def test_basis_reproduces_the_gaussian_process_kernel():
    instances = []

    @shapekin.register
    class RecordingGPMM(GPMM):
        name = "recording-gpmm"

        def result(self, state):
            instances.append(self)
            return super().result(state)

    directions = np.random.default_rng(0).standard_normal((2, 900, 3))
    clouds = directions / np.linalg.norm(directions, axis=2, keepdims=True) * [3, 2, 1]
    shapekin.build(list(clouds), method="recording-gpmm", points=64, options={"rank": 400})
    x, basis = instances[0].template.points.T, instances[0].basis
    squared_distances = ((x[:, None] - x) ** 2).sum(axis=2)
    expected = 1 + x @ x.T + sum(w**2 * np.exp(-squared_distances / w**2) for w in (1, 0.5, 0.25))
    assert np.abs(basis.T @ basis - expected).max() < 0.01
