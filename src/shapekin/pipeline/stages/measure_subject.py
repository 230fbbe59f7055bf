"""Measure the properties of each subject's surface that a model stores."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.analysis.input_meshes import pack_input_mesh
from shapekin.analysis.samples import SAMPLE_COUNT, pack_normals, pack_samples
from shapekin.arrays import Floats
from shapekin.geometry.neighbourhoods import nearest_on_same_side
from shapekin.geometry.sampling import hexagonal_spacing, scatter
from shapekin.geometry.surface import Surface, unit
from shapekin.geometry.transforms import apply
from shapekin.model.cohort import Subject


def measure_subject(subject: Subject, points: Floats, counts: Mapping[str, int]) -> dict[str, Any]:
    """Return named numbers and arrays for `subject`. `points` (M, 3) are in its current frame.

    `gap` is the 99th percentile of the distance from the surface to its nearest point, in ideal
    spacings. Normals, samples and the input mesh are in the frame of the subject's file.
    """
    to_file, parts = np.linalg.inv(subject.transform), dict(subject.parts)
    ends = list(accumulate(counts.values(), initial=0))
    sample_ends = [end * (SAMPLE_COUNT - len(counts)) // ends[-1] + k for k, end in enumerate(ends)]
    part_results = [
        _measure_part(parts[name], points[slice(*rows)], stop - start)
        for name, rows, (start, stop) in zip(
            counts, pairwise(ends), pairwise(sample_ends), strict=True
        )
    ]
    normals, samples, sample_normals, gaps = map(np.concatenate, zip(*part_results, strict=True))
    gaps.partition(percentile_index := SAMPLE_COUNT * 99 // 100)
    is_watertight = all(part.is_closed for part in parts.values())
    return {
        "size": subject.size,
        **subject.diagnostics,
        "area": sum(part.area for part in parts.values()) or np.nan,
        "volume": sum(part.volume for part in parts.values()) if is_watertight else np.nan,
        "gap": gaps[percentile_index],
        "normals": pack_normals(normals @ to_file[:3, :3].T),
        **pack_samples(apply(to_file, samples), sample_normals @ to_file[:3, :3].T),
        **pack_input_mesh(parts, counts, to_file),
    }


def _measure_part(
    part: Surface, points: Floats, count: int
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the normals at `points`, and `count` surface samples with their normals and gaps."""
    points, spots = np.ascontiguousarray(points, np.float64), scatter(part, count)
    samples = part.at(spots)
    if part.kind == "surface":
        vertex_normals = part.normals()
        normals = unit(part.at(part.closest(points), vertex_normals))
        sample_normals = unit(part.at(spots, vertex_normals))
        spacing = hexagonal_spacing(part.area, len(points))
    else:
        normals, sample_normals = np.zeros_like(points), np.zeros_like(samples)
        spacing = _estimate_spacing(part, points)
    distances = nearest_on_same_side(points, normals, samples, sample_normals)[0]
    return normals, samples, sample_normals, distances / spacing


def _estimate_spacing(part: Surface, points: Floats) -> float:
    """Return the spacing of `points` on a contour or a point cloud."""
    if part.kind == "contour":
        return float(part.cell_sizes().sum() / len(points))
    # A cloud has no area, so use the median nearest-neighbour distance.
    return float(np.median(KDTree(points).query(points, 2)[0][:, 1])) or np.nan
