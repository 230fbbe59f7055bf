"""Time closest-point queries, compared with libigl, and surface walks, on one thread.

python benchmarks/surface_queries.py [MESH]
"""

import os
import sys
import timeit
from pathlib import Path

os.environ["IGL_NUM_THREADS"] = "1"

import igl
import numpy as np

from shapekin.geometry.queries import walk
from shapekin.geometry.sampling import hexagonal_spacing, scatter
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import bones
from shapekin.io.shapes.readers import read_shape

QUERY_COUNT = 4096


def measure_milliseconds(function) -> float:
    return 1e3 * min(timeit.repeat(function, number=1, repeat=5))


def print_timings(surface: Surface) -> None:
    samples, faces = scatter(surface, QUERY_COUNT), surface.faces.astype(np.int64)
    offsets = (
        np.random.default_rng(0).normal(size=(QUERY_COUNT, 3))
        * hexagonal_spacing(surface.area, 512)
        / 5
    )
    points, tree = surface.at(samples) + offsets, igl.AABB()
    tree.init(surface.vertices, faces)
    steps = np.ascontiguousarray(offsets.T, np.float32)
    operations = [
        lambda: Surface(surface.vertices, surface.faces).tree,
        lambda: igl.AABB().init(surface.vertices, faces),
        lambda: surface.closest(points),
        lambda: tree.squared_distance(surface.vertices, faces, points),
        lambda: walk(surface.vertices, surface.faces, surface.twins, steps, *samples),
    ]
    times = [measure_milliseconds(operation) for operation in operations]
    print(f"{len(faces):10}", *(f"{time:10.2f}" for time in times))


if __name__ == "__main__":
    print(f"milliseconds, for {QUERY_COUNT} points")
    print(*(f"{name:>10}" for name in ("triangles", "tree", "libigl", "closest", "libigl", "walk")))
    input_shapes = [read_shape(Path(name)) for name in sys.argv[1:]]
    for shape in input_shapes or [bones(1, vertices=count)[0] for count in (15_000, 150_000)]:
        print_timings(shape)
