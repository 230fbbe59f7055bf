"""A model's surfaces on the decimated mesh that a report draws."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from shapekin.analysis.frames import compute_rigid_poses
from shapekin.analysis.input_meshes import coarsen_part
from shapekin.arrays import Floats, Indices
from shapekin.geometry.surface import Surface, join_surfaces
from shapekin.model.dense_surfaces import make_instance_surfaces, make_subject_surfaces
from shapekin.model.shape_model import ShapeModel

_MAX_CONTOUR_VERTICES = 4000
"""Evaluation does not decimate contours."""


class DisplayMesh:
    """The surfaces of `aligned`, a realignment of `model`, with the cells of `decimated`.

    `decimated` holds the decimated rest surfaces of `model`.
    """

    def __init__(
        self, model: ShapeModel, aligned: ShapeModel, decimated: Mapping[str, Surface]
    ) -> None:
        decimated = {
            name: coarsen_part(part, _MAX_CONTOUR_VERTICES) if part.kind == "contour" else part
            for name, part in decimated.items()
        }
        self.vertex_counts = {name: len(part.vertices) for name, part in decimated.items()}
        self._decimated, self._aligned = decimated, aligned
        self._barycentric_points = {
            name: part.mean_surface.closest(decimated[name].vertices)
            for name, part in model.dense_parts.items()
        }
        # Only the parts without registered surfaces read the template.
        self._model = replace(aligned, template=decimated, template_points=model.template_points)
        self.mean = self.make_instances(np.zeros((1, 0)))[0]

    def make_instances(self, scores: Floats) -> list[Surface]:
        """Return the shapes with `scores` (n, k), in the world frame."""
        return self._join_parts(lambda part: make_instance_surfaces(self._model, part, scores))

    def make_subjects(self, rows: Indices) -> list[Surface]:
        """Return the subjects in `rows`, rigidly aligned to the mean."""
        poses = compute_rigid_poses(self._aligned, rows)

        def make_aligned_parts(part: str) -> list[Surface]:
            surfaces = make_subject_surfaces(self._model, part, rows.tolist())
            return list(map(Surface.transformed, surfaces, poses, strict=True))

        return self._join_parts(make_aligned_parts)

    def _join_parts(self, make_surfaces: Callable[[str], list[Surface]]) -> list[Surface]:
        by_part = [
            [self._resample_part(name, surface) for surface in make_surfaces(name)]
            for name in self._model.parts
        ]
        return [join_surfaces(list(parts)) for parts in zip(*by_part, strict=True)]

    def _resample_part(self, name: str, surface: Surface) -> Surface:
        if name not in self._barycentric_points:
            return surface
        return replace(self._decimated[name], vertices=surface.at(self._barycentric_points[name]))
