"""Fit a linear shape model to a whole shape."""

from collections.abc import Mapping, Sequence

import numpy as np

from shapekin.arrays import Floats, slices
from shapekin.geometry.emicp import EmIcp
from shapekin.geometry.samples import Samples, feet, fit_local_planes, samples_of
from shapekin.geometry.surface import Surface, unit
from shapekin.geometry.transforms import Alignment
from shapekin.registration.ellipsoid_pose import Guide, marked_one, relief_of
from shapekin.registration.oriented_points import OrientedPoints

MAX_MODES = 48
"""Later modes cost time and hardly change the fit."""


class ModelFitter:
    """Fits a `mean`, with `modes` (K, M, 3) and their `std` (K,), to shapes. It is thread-safe.

    `counts` has each part's number of points. `examples` (n, M, 3) are instances of the model,
    which determine the affine pose if all of them are nearly ellipsoidal.
    """

    def __init__(
        self,
        mean: OrientedPoints,
        modes: Floats,
        std: Floats,
        counts: Mapping[str, int],
        alignment: Alignment,
        examples: Sequence[Floats],
    ) -> None:
        self._mean, self._counts, self._alignment = mean, counts, alignment
        self._em_icp = EmIcp(
            mean.points,
            modes[:MAX_MODES],
            std[:MAX_MODES],
            normals=mean.normals if mean.is_signed else None,
            counts=list(counts.values()),
        )
        self._ellipsoid = _make_ellipsoid_reference(examples) if alignment == "affine" else None

    def fit_whole(self, parts: Mapping[str, Surface], start: Floats) -> Floats:
        """Fit aligned `parts`, beginning from the model's transform `start` (4, 4).

        Return the points (M, 3) projected onto `parts`.
        """
        samples = self._sample_parts(parts)
        if self._ellipsoid and (residual := relief_of(np.hstack([s.points for s in samples]).T)):
            start = self._ellipsoid.pose(residual)
        fit = self._em_icp.register(
            samples, self._alignment, start, initial_sigma=0.15, min_spacings=0.45
        )
        return self._project_points(parts, fit.points, fit.transform)

    def _project_points(
        self, parts: Mapping[str, Surface], points: Floats, transform: Floats
    ) -> Floats:
        """Project model `points` (M, 3) onto `parts`. `transform` (4, 4) orients their normals."""
        normals = unit(self._mean.normals @ np.linalg.inv(transform[:3, :3]))
        return np.vstack(
            [
                feet(parts[name], points[rows], normals[rows] if self._mean.is_signed else None)[0]
                for name, rows in zip(self._counts, slices([*self._counts.values()]), strict=True)
            ]
        )

    def _sample_parts(self, parts: Mapping[str, Surface]) -> list[Samples]:
        return [samples_of(parts[name], max(4 * n, 1024)) for name, n in self._counts.items()]


def orient_mean(
    mean: Floats,
    template: Mapping[str, Surface],
    template_points: Floats,
    counts: Mapping[str, int],
) -> OrientedPoints:
    """Return `mean` (M, 3) with the normals that `template` has at `template_points` (M, 3)."""
    normals = []
    for name, rows in zip(counts, slices(list(counts.values())), strict=True):
        part = template[name]
        if part.kind == "surface":
            spots = part.closest(template_points[rows])
            normals.append(unit(part.at(spots, part.normals(smoothing=2))))
        else:
            normals.append(fit_local_planes(mean[rows], mean[rows])[1])
    part_indices = np.repeat(np.arange(len(counts)), list(counts.values()))
    is_signed = all(part.kind == "surface" for part in template.values())
    return OrientedPoints(mean, np.vstack(normals), part_indices, is_signed)


def _make_ellipsoid_reference(shapes: Sequence[Floats]) -> Guide | None:
    residuals = [residual for shape in shapes if (residual := relief_of(shape))]
    if len(residuals) < len(shapes):
        return None
    return Guide(residuals[marked_one([residual.strength() for residual in residuals])])
