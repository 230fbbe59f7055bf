"""What is known of one subject: its surface, its landmarks or points, and its covariates."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shapekin.analysis.landmark_consensus import record_consensus
from shapekin.arrays import Floats, Mask
from shapekin.geometry.cut_faces import find_cut_vertices
from shapekin.geometry.surface import Surface
from shapekin.geometry.transforms import apply
from shapekin.geometry.warps import compute_local_weights
from shapekin.model.anchors import Anchors, Shape, get_reference_shape
from shapekin.model.shape_model import ShapeModel
from shapekin.prediction.prior import Prior, compute_motions
from shapekin.prediction.sites import NO_NODE, Observations, Sites, join_sites, observe_planes
from shapekin.registration.partial_pose import make_frames

_RADIUS_IN_DEVIATIONS = 2.45
"""The 95% radius of a Gaussian in two dimensions, which is how a landmark's scatter is recorded."""

_DEFAULT_LANDMARK_NOISE = 0.02
"""In radii: the standard deviation of a landmark that only one training subject has."""

_NORMAL_NOISE_FRACTION = 0.3
"""A landmark on the surface scatters along it, and by only this fraction across it."""

_INTERPOLATION_POINT_COUNT = 32


class Markers(NamedTuple):
    """n `sites` that were found at `positions` (n, 3).

    `noise` (n, 3) has the errors' standard deviations along the rows of `axes` (n, 3, 3), which are
    directions in the world frame.
    """

    sites: Sites
    positions: Floats
    axes: Floats
    noise: Floats

    def observe_in_world(self, to_world: Floats) -> Observations:
        rows = np.arange(len(self.positions)).repeat(3)
        observations = observe_planes(
            self.sites.select_rows(rows),
            apply(to_world, self.positions)[rows],
            self.axes.reshape(-1, 3),
            (compute_scale(to_world) * self.noise.ravel()) ** 2,
        )
        return observations._replace(is_marker=np.ones(len(rows), bool))


class Evidence(NamedTuple):
    """The observed `parts` and `markers`, in one frame, and the row `covariates` of the design.

    `cut_vertices` marks each part's vertices (V,) that are on an artificial flat face.
    """

    parts: Mapping[str, Surface]
    cut_vertices: Mapping[str, Mask]
    markers: Markers
    covariates: Floats

    def transform_geometry(self, transform: Floats) -> Evidence:
        parts = {name: part.transformed(transform) for name, part in self.parts.items()}
        markers = self.markers._replace(positions=apply(transform, self.markers.positions))
        return self._replace(parts=parts, markers=markers)


class LandmarkSites(NamedTuple):
    """The `sites` of a model's landmarks with `names`, and their `axes` and `noise` as markers."""

    names: list[str]
    sites: Sites
    axes: Floats
    noise: Floats

    def make_markers(self, landmarks: Mapping[str, Floats]) -> Markers:
        """Return the markers of those `landmarks` that the model has."""
        rows = np.array([row for row, name in enumerate(self.names) if name in landmarks], np.intp)
        positions = np.array([landmarks[self.names[row]] for row in rows]).reshape(-1, 3)
        is_finite = np.isfinite(positions).all(axis=1)
        rows = rows[is_finite]
        sites = self.sites.select_rows(rows)
        return Markers(sites, positions[is_finite], self.axes[rows], self.noise[rows])


def collect_evidence(
    parts: Mapping[str, Surface], markers: Markers, covariates: Floats
) -> Evidence:
    cut_vertices = {name: find_cut_vertices(part) for name, part in parts.items()}
    return Evidence(parts, cut_vertices, markers, covariates)


def join_markers(*groups: Markers) -> Markers:
    sites, *arrays = zip(*groups, strict=True)
    return Markers(join_sites(sites), *map(np.concatenate, arrays))


def compute_scale(transform: Floats) -> float:
    """Return the mean factor by which `transform` (4, 4) multiplies lengths."""
    return float(abs(np.linalg.det(transform)) ** (1 / 3))


def make_landmark_sites(model: ShapeModel, prior: Prior) -> LandmarkSites:
    """Return the annotated subjects' consensus on the mean, moving with the points around it."""
    points, radius = prior.points, prior.kernel.radius
    if not (records := record_consensus(model)):
        return LandmarkSites(
            [], points.select_rows(slice(0)), np.empty((0, 3, 3)), np.empty((0, 3))
        )
    parts = np.array([list(model.parts).index(record["part"]) for record in records.values()])
    reference = get_reference_shape(model)
    positions = np.array([record["position"] for record in records.values()])
    anchors = Anchors(model, reference, positions, parts)
    positions = anchors.locate_on_shape(Shape(model.mean, reference.surfaces))
    offsets = np.empty((len(parts), *points.offsets.shape[1:]))
    for index, rows in enumerate(model.part_slices.values()):
        if (is_on_part := parts == index).any():
            neighbours, weights = compute_local_weights(
                model.mean[rows], positions[is_on_part], _INTERPOLATION_POINT_COUNT
            )
            neighbour_offsets = points.offsets[rows][neighbours]
            offsets[is_on_part] = np.einsum("lk,lkit->lit", weights, neighbour_offsets)
    sites = Sites(
        positions=positions,
        parts=parts,
        amplitudes=points.amplitudes[anchors.nearest_points],
        offsets=offsets,
        motions=compute_motions(positions - model.mean.mean(axis=0), radius, prior.alignment),
        nodes=np.full(len(parts), NO_NODE),
    )
    radii = np.array([record["uncertainty"] for record in records.values()], float)
    noise = np.nan_to_num(radii / _RADIUS_IN_DEVIATIONS, nan=_DEFAULT_LANDMARK_NOISE * radius)
    fractions = np.ones((len(noise), 3))
    fractions[:, 2] -= (1 - _NORMAL_NOISE_FRACTION) * anchors.surface_weights
    axes = make_frames(prior.normals[anchors.nearest_points]).mT
    return LandmarkSites(list(records), sites, axes, noise[:, None] * fractions)
