"""Public functions reject arrays that would cause out-of-bounds access in compiled code."""

import numpy as np
import pytest
from shapes import make_ellipsoid

from shapekin import InputError, Surface, api

VERTICES = np.eye(4)[:, :3]
ELLIPSOID = make_ellipsoid(3, 2, 1, vertices=100)
VECTORS, ONES = np.ones((3, 20), np.float32), np.ones(20, np.float32)
TABLE, WEIGHTS = np.zeros((2, 20), np.uint32), np.ones((2, 20), np.float32)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"faces": [[0, 1, 4]]}, "faces has indices from 0 to 4; expected 0 to 3"),
        ({"faces": [[0, 1, -1]]}, "faces has indices from -1"),
        ({"faces": [[0, 1, 2**32 + 2]]}, "to 4294967298"),
        ({"faces": [[0, 1, 2.5]]}, "integer indices"),
        ({"faces": [[0, 1, np.nan]]}, "integer indices"),
        ({"faces": [[0, 1]]}, r"faces must be \(n, 3\)"),
        ({"faces": [0, 1, 2]}, r"faces must be \(n, 3\)"),
        ({"lines": [[0, 9]]}, "lines has indices"),
        ({"vertices": VERTICES[:, :2]}, r"vertices must be \(n, 3\)"),
        ({"fields": {"depth": np.ones(3)}}, r"'depth' has shape \(3,\); expected \(4,\)"),
    ],
)
def test_surface_rejects_invalid_arrays(keywords, message):
    with pytest.raises(InputError, match=message):
        Surface(**{"vertices": VERTICES} | keywords)


def call_walk(cells, twins=ELLIPSOID.twins):
    moves, weights = np.zeros((3, 1), np.float32), np.full((1, 3), 1 / 3)
    api.walk(ELLIPSOID.vertices, ELLIPSOID.faces, twins, moves, np.int32(cells), weights)


def call_repel(table=TABLE, springs=WEIGHTS, push=VECTORS):
    api.repel(VECTORS, table, ONES, WEIGHTS, 0.0, springs, push.copy(), VECTORS.copy())


INVALID_CALLS = {
    "with_faces": lambda: ELLIPSOID.with_faces(np.array([[0, 1, -1]])),
    "closest, empty surface": lambda: Surface(np.empty((0, 3))).closest(VERTICES),
    "walk, cell too large": lambda: call_walk([len(ELLIPSOID.faces)]),
    "walk, negative cell": lambda: call_walk([-1]),
    "walk, mismatched twins": lambda: call_walk([0], ELLIPSOID.twins[:5]),
    "farthest_points in 2D": lambda: api.farthest_points(VERTICES[:, :2], 2),
    "boxes_of in 2D": lambda: api.boxes_of(VECTORS[:2]),
    "tree_order, leaf of 0": lambda: api.tree_order(VECTORS, 0),
    "best_rotation in 2D": lambda: api.best_rotation(np.eye(2), np.eye(3)),
    "laplacian, index": lambda: api.add_laplacian(VECTORS, TABLE + 20, WEIGHTS, VECTORS.copy()),
    "laplacian, weights": lambda: api.add_laplacian(VECTORS, TABLE, WEIGHTS[:1], VECTORS.copy()),
    "strengths, index": lambda: api.pair_strengths(
        VECTORS, VECTORS, TABLE + 20, ONES, ONES.copy(), WEIGHTS.copy()
    ),
    "repel, index": lambda: call_repel(table=TABLE + 20),
    "repel, springs": lambda: call_repel(springs=WEIGHTS[:1]),
    "repel, output": lambda: call_repel(push=VECTORS[:2]),
    "mixture without centres": lambda: api.Mixture(VECTORS, ONES).sums(VECTORS[:, :0], 1.0, 0.1),
}


@pytest.mark.parametrize("name", INVALID_CALLS)
def test_public_functions_reject_invalid_arrays(name):
    with pytest.raises(ValueError, match=r"must|expected"):
        INVALID_CALLS[name]()
