"""Generated bones that a few modes do not explain, and a model of them."""

from functools import cache

import numpy as np

import shapekin
from shapekin.geometry.sampling import farthest_points
from shapekin.geometry.surface import Surface
from shapekin.geometry.synthetic import bones

TRAINING_COUNT = 16
LANDMARK_INDICES = dict(
    zip("abcdef", farthest_points(bones(1, vertices=1500)[0].vertices, 6).tolist(), strict=True)
)


def make_bones(count, seed=0, vertex_count=1500):
    """Return bones with a random smooth relief, of RMS height 0.25. Their vertices correspond."""
    random, shapes = np.random.default_rng(seed), []
    for bone in bones(count, vertices=vertex_count, seed=seed):
        waves = np.cos(bone.vertices @ random.normal(0, 0.15, (3, 32)) + random.uniform(0, 7, 32))
        heights = 0.25 * waves.sum(axis=1) / 4
        shapes.append(Surface(bone.vertices + heights[:, None] * bone.normals(), bone.faces))
    return shapes


def get_landmarks(bone, names=LANDMARK_INDICES):
    return {name: bone.vertices[LANDMARK_INDICES[name]] for name in names}


@cache
def build_model():
    sources = [
        shapekin.Source(f"s{row}", bone, "R", get_landmarks(bone))
        for row, bone in enumerate(make_bones(TRAINING_COUNT))
    ]
    return shapekin.build(sources, points=512, units="mm", threads=1)


def cut_bone(bone, is_kept):
    return bone.with_faces(bone.faces[is_kept[bone.faces].all(axis=1)])


def measure_distances(surface, points):
    return np.linalg.norm(surface.project(points) - points, axis=1)
