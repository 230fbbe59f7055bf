"""Register one triangulation of each part to every subject, through that subject's points."""

from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Array, Floats, Indices, slices
from shapekin.errors import InputError
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import MIRROR, apply, compute_rms_radius, fit_transform
from shapekin.model.cohort import Cohort, Subject, load_subject
from shapekin.model.correspondence import Correspondence
from shapekin.model.dense_part import Triangulation, pack_vertices
from shapekin.model.dense_surfaces import reconstruct_surfaces
from shapekin.model.shape_model import ShapeModel
from shapekin.parallel.team import Team
from shapekin.pipeline.stages.measure_subject import measure_subject
from shapekin.pipeline.stages.sample_fields import sample_fields, stack_fields
from shapekin.prepare.open_surfaces import match_orientation
from shapekin.registration.nonrigid.interpolation import SurfaceInterpolator, make_triangulation

_MAX_COINCIDENT_DISTANCE = 1e-6
"""Within this fraction of a mesh's radius, a vertex and a point are the same."""


class CohortRegistrar:
    """Registers those of `part_names` that are surfaces in every subject of a build.

    The constructor is collective: every rank must call it. `process_subject` is thread-safe.
    """

    def __init__(
        self,
        cohort: Cohort,
        team: Team,
        counts: Mapping[str, int],
        correspondence: Correspondence,
        part_names: Iterable[str],
    ) -> None:
        self._cohort, self._counts, self._points = cohort, counts, correspondence.points
        self._part_slices = dict(zip(counts, slices(list(counts.values())), strict=True))
        self._supplied = correspondence.surfaces or {}
        self._typical_points = team.broadcast(
            cohort.ids.index(cohort.typical.id), lambda row: np.array(self._points[row], np.float64)
        )
        self._registrars: dict[str, _PartRegistrar] = {}
        self._fields: dict[int, dict[str, Array]] = {}
        self.triangulations: dict[str, Triangulation] = {}
        for name in part_names:
            if part := self._supplied.get(name):
                faces, point_indices = part.faces, part.point_indices
            elif all(team.gather([s.kinds[name] == "surface" for s in cohort.subjects])):
                rest, point_indices = self._triangulate_part(name, team)
                faces, self._registrars[name] = rest.faces, _PartRegistrar(rest, point_indices)
            else:
                continue
            self.triangulations[name] = Triangulation(
                np.array(faces, np.int32), np.array(point_indices, np.int32)
            )

    def process_subject(self, row: int) -> dict[str, Any]:
        """Return the local subject's entries of `subject_arrays`: its measures and its vertices."""
        subject = load_subject(self._cohort.subjects[row])
        # BLAS rounds by memory layout, and a row's strides may depend on the number of rows.
        points: Floats = np.ascontiguousarray(self._points[row], np.float64)
        arrays: dict[str, Any] = {}
        for name, part in self._supplied.items():
            arrays |= _pack_part(subject, name, part.vertices[row])
        # Measuring and registering share this copy's search trees, which are freed with it.
        if self._registrars:
            subject, points = _align_subject(subject, points, self._typical_points)
        else:
            subject = replace(subject, parts={k: copy(part) for k, part in subject.parts.items()})
        for name, registrar in self._registrars.items():
            vertices = registrar.register_part(subject.parts[name], points[self._part_slices[name]])
            arrays |= _pack_part(subject, name, vertices)
        self._fields[row] = sample_fields(subject, points, self._counts, arrays)
        return measure_subject(subject, points, self._counts) | arrays

    def collect_fields(self, team: Team) -> dict[str, Array]:
        """Return the processed subjects' fields, as entries of `subject_arrays`. Collective."""
        rows = [self._fields.pop(row) for row in sorted(self._fields)]
        return stack_fields(rows, self._counts, team.gather, keep_constant=False)

    def _triangulate_part(self, name: str, team: Team) -> tuple[Surface, Indices]:
        """Return the typical subject's triangulation, and the vertex index of each point."""
        subjects, part_slice = self._cohort.subjects, self._part_slices[name]
        typical, points = self._cohort.typical.parts[name], self._typical_points[part_slice]

        def is_mesh_of_points(row: int) -> bool:
            part = subjects[row].parts[name]
            return _match_vertices(part, self._points[row][part_slice]) is not None

        matches = _match_vertices(typical, points)
        if matches is not None and all(team.gather(team.map(is_mesh_of_points))):
            return Surface(points, matches[typical.faces]), np.arange(len(points))
        return make_triangulation(typical, points)


class FitRegistrar:
    """Registers the mean surfaces of `model` to fitted subjects. It is thread-safe."""

    def __init__(self, model: ShapeModel) -> None:
        self._model = model

    @cached_property
    def _registrars(self) -> dict[str, _PartRegistrar]:
        return {
            name: _PartRegistrar(part.mean_surface, part.point_indices)
            for name, part in self._model.dense_parts.items()
        }

    def register_subject(
        self, subject: Subject, local_points: Floats, transform: Floats, parts: Collection[str]
    ) -> dict[str, Array]:
        """Return the vertices of the `parts` of `subject`, as entries of `subject_arrays`.

        `transform` (4, 4) maps its `local_points` (M, 3) to the world. A contour or a cloud has no
        surface, so it gets the model's reconstruction from its points.
        """
        model = self._model
        arrays: dict[str, Array] = {}
        if parts:
            if np.linalg.det(transform @ subject.transform) < 0:
                subject = subject.moved(MIRROR)
            points = apply(subject.transform, local_points)
            subject, points = _align_subject(subject, points, model.mean)
            subject = match_orientation(subject, model.template)
        for name in parts:
            if (part := subject.parts[name]).kind == "surface":
                vertices = self._registrars[name].register_part(
                    part, points[model.part_slices[name]]
                )
                arrays |= _pack_part(subject, name, vertices)
            else:
                (surface,) = reconstruct_surfaces(model, name, apply(transform, local_points)[None])
                arrays |= pack_vertices(name, apply(np.linalg.inv(transform), surface.vertices))
        return arrays


class _PartRegistrar:
    """Moves `rest` onto subjects. If all its vertices are points, there is nothing to compute."""

    def __init__(self, rest: Surface, point_indices: Indices) -> None:
        self._vertex_order = np.argsort(point_indices)
        has_other_vertices = len(rest.vertices) > len(point_indices)
        self._interpolator = (
            SurfaceInterpolator(rest, point_indices) if has_other_vertices else None
        )

    def register_part(self, surface: Surface, points: Floats) -> Floats:
        if self._interpolator is None:
            return points[self._vertex_order]
        return self._interpolator.register_surface(surface, points)


def _align_subject(subject: Subject, points: Floats, target: Floats) -> tuple[Subject, Floats]:
    """Return a copy of `subject` and its `points` (M, 3), rigidly aligned to `target` (M, 3)."""
    motion = fit_transform(points, target, "rigid" if len(points) > 2 else "none")
    return subject.moved(motion), apply(motion, points)


def _pack_part(subject: Subject, name: str, vertices: Floats) -> dict[str, Array]:
    """Pack `vertices` (V, 3), which are in the current frame of `subject`."""
    if not np.isfinite(vertices).all():
        raise InputError(
            f"subject {subject.id}: the registered surface of {name!r} has NaN or infinite vertices"
        )
    return pack_vertices(name, apply(np.linalg.inv(subject.transform), vertices))


def _match_vertices(surface: Surface, points: Floats) -> Indices | None:
    """Return the index (V,) in `points` of each vertex, or None unless every vertex is a point."""
    if len(surface.vertices) > len(points):
        return None
    distances, indices = KDTree(np.ascontiguousarray(points, np.float64)).query(surface.vertices)
    tolerance = _MAX_COINCIDENT_DISTANCE * compute_rms_radius(surface.vertices)
    return indices if distances.max() <= tolerance else None
