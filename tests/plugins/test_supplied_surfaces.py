"""A method's own registered surfaces are validated and stored."""

from dataclasses import replace

import numpy as np
import pytest
from known_models import make_file_frames

import shapekin
from shapekin import api
from shapekin.errors import PluginError
from shapekin.geometry.synthetic import bones

SHAPES = [
    bone.transformed(frame)
    for bone, frame in zip(bones(4, vertices=200), make_file_frames(4), strict=True)
]
POINT_INDICES = np.arange(3, 200, 8)


@pytest.fixture
def build_with(monkeypatch):
    """Return a function that builds with a method whose `surfaces` are make_surfaces(part)."""
    monkeypatch.setattr("shapekin.plugins.registry._registered", {})

    def build_with(make_surfaces):
        class SameVertices(api.Method):
            """Returns the vertices of the inputs, which are in correspondence."""

            name = "same"

            def start(self, points):
                return api.State()

            def step(self, state):
                return api.Progress(1, 0)

            def result(self, state):
                cohort = self.problem.cohort
                vertices = np.array([subject.surface.vertices for subject in cohort.subjects])
                part = api.RegisteredPart(
                    vertices.astype(np.float32), cohort.typical.surface.faces, POINT_INDICES
                )
                return api.Correspondence(vertices[:, POINT_INDICES], surfaces=make_surfaces(part))

        api.register(SameVertices)
        return shapekin.build(SHAPES, method="same", points=len(POINT_INDICES))

    return build_with


def test_supplied_surfaces_are_stored(build_with):
    model = build_with(lambda part: {"shape": part})
    for name, shape in zip(model.ids, SHAPES, strict=True):
        assert model.get_registered_surface(name).vertices == pytest.approx(
            shape.vertices, abs=1e-3
        )
    assert shapekin.fit(model, SHAPES[:1]).dense_parts


def test_omitted_part_is_registered_by_the_host(build_with):
    assert list(build_with(lambda part: {}).dense_parts) == ["shape"]


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("vertices", lambda vertices: vertices[1:], "`vertices` has shape"),
        ("vertices", lambda vertices: vertices * np.nan, "NaN"),
        ("vertices", lambda vertices: vertices + 0.1, "differ from `points`"),
        ("faces", lambda faces: faces[:, :2], "`faces` has shape"),
        ("faces", lambda faces: faces + 1, "`faces` must hold integers from 0 to 199"),
        ("point_indices", lambda indices: 0 * indices, "25 distinct indices"),
        ("point_indices", lambda indices: indices + 0.0, "`point_indices` must hold integers"),
    ],
)
def test_invalid_surfaces_are_rejected(build_with, name, corrupt, message):
    with pytest.raises(PluginError, match=f"the method same failed.*{message}"):
        build_with(lambda part: {"shape": replace(part, **{name: corrupt(getattr(part, name))})})


def test_unknown_part_is_rejected(build_with):
    with pytest.raises(PluginError, match=r"keys among \['shape'\]"):
        build_with(lambda part: {"other": part})
