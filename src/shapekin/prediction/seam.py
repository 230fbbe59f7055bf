"""Put the observed region of a predicted mesh onto a fragment, and join the rest without a step."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shapekin.arrays import Floats, Indices, Mask
from shapekin.geometry import _smoothing
from shapekin.geometry.solids import smooth_vertices
from shapekin.geometry.surface import Surface
from shapekin.prediction.matching import Fragment, Matches

_MIN_ISLAND_FRACTION = 0.02
"""An observed region below this fraction of the largest is an accidental match."""

_MIN_DEFECT_FRACTION = 0.25
"""A dent below this fraction of the largest missing volume is anatomy."""

_MIN_DEFECT_DEPTH = 8.0
"""So is a dent below this multiple of the typical distance of the prediction from the surface."""

_MAX_CAVITY_FRACTION = 0.05
"""Below this fraction of the vertices, an unmatched region may only span a narrow cavity."""

_MAX_FLAT_FRACTION = 0.6

_BLENDING_WIDTH, _BLENDING_STEP_COUNT = 2.5, 40
"""The width is in node spacings."""


def attach_to_fragment(
    predicted: Surface, fragment: Fragment, is_sunken: Mask, is_flat: Mask
) -> tuple[Floats, Mask]:
    """Return the vertices (V, 3), and which of them are missing (V,). The others lie on `fragment`.

    At the vertices `is_sunken` (V,), the fragment may have the floor of a defect. At those
    `is_flat` (V,), the model has a flat face of its own.
    """
    vertices, faces, normals = predicted.vertices, predicted.faces, predicted.normals(smoothing=1)
    matches = fragment.match_points(vertices, normals)
    is_missing = _find_missing_vertices(predicted, normals, matches, is_sunken, is_flat)
    is_near = matches.distances < _BLENDING_WIDTH * fragment.spacing
    # Projecting directly would crowd the vertices on ridges, so a smoothed step comes first.
    is_guide = (matches.is_matched | matches.is_on_cut) & ~is_missing
    shifts = _extend_values(matches.projections - vertices, faces, is_guide, is_near)
    vertices = vertices + _smoothing.smooth_values(shifts, faces, 0.85, 2)
    # The seam belongs on the fragment's rim, and not up to an edge length inside it.
    is_missing &= ~(dilate_mask(faces, ~is_missing) & (matches.distances < fragment.spacing))
    observed = vertices[~is_missing]
    shifts[~is_missing] = fragment.project_again(matches, ~is_missing, observed) - observed
    return vertices + _extend_values(shifts, faces, ~is_missing, is_near), is_missing


def dilate_mask(faces: Indices, mask: Mask) -> Mask:
    """Return the vertices (V,) that share a face with one in `mask` (V,)."""
    result = mask.copy()
    result[faces[_touches_mask(faces, mask)]] = True
    return result


def _find_missing_vertices(
    predicted: Surface, normals: Floats, matches: Matches, is_sunken: Mask, is_flat: Mask
) -> Mask:
    """Return the unmatched regions that adjoin the fragment's edge, or that span a deep dent."""
    if not (is_trusted := matches.is_matched & ~is_sunken).any():
        return np.ones(len(normals), bool)
    faces, typical_distance = predicted.faces, np.mean(matches.distances[is_trusted])
    heights = np.vecdot(predicted.vertices - matches.projections, normals)
    is_rejected = ~matches.is_matched | (is_sunken & (heights > typical_distance))
    labels = _label_regions(faces, is_rejected)
    sizes = np.bincount(labels, ~is_rejected)
    if (is_island := (sizes > 0) & (sizes < _MIN_ISLAND_FRACTION * sizes.max())).any():
        is_rejected |= is_island[labels]
        labels = _label_regions(faces, is_rejected)
    is_outside = np.vecdot(predicted.vertices - matches.projections, matches.normals) > 0
    depths = matches.distances * (is_rejected & (is_outside | matches.is_beyond_edge))

    def find_regions(mask: Mask) -> Mask:
        return np.bincount(labels, is_rejected & mask) > 0

    volumes, sizes = np.bincount(labels, depths), np.bincount(labels)
    is_open = find_regions(matches.is_beyond_edge)
    is_deep = find_regions(depths > _MIN_DEFECT_DEPTH * typical_distance)
    is_deep &= volumes >= _MIN_DEFECT_FRACTION * volumes.max()
    is_deep &= np.bincount(labels, is_flat) < _MAX_FLAT_FRACTION * sizes
    is_large = sizes > _MAX_CAVITY_FRACTION * len(labels)
    is_certain = is_open | (is_deep & (is_large | find_regions(matches.is_on_cut)))
    # Beside a hole or a cut, a dent of a similar size is more probably the subject's anatomy.
    is_dent = is_deep & find_regions(is_sunken)
    is_dent &= _MIN_DEFECT_FRACTION * volumes > volumes[is_certain].sum()
    return (is_certain | is_dent)[labels]


def _label_regions(faces: Indices, mask: Mask) -> Indices:
    """Return labels (V,) of the connected regions in which `mask` (V,) is constant."""
    tails, heads = faces.ravel(), faces[:, [1, 2, 0]].ravel()
    is_inner = mask[tails] == mask[heads]
    graph = coo_array((np.ones(is_inner.sum()), (tails[is_inner], heads[is_inner])), 2 * mask.shape)
    return connected_components(graph, directed=False)[1]


def _extend_values(values: Floats, faces: Indices, is_known: Mask, is_near: Mask) -> Floats:
    """Return `values` (V, 3) where they are known, fading by diffusion to 0 beyond `is_near`."""
    result, is_free = np.where(is_known[:, None], values, 0), is_near & ~is_known
    smooth_vertices(result, faces[_touches_mask(faces, is_free)], is_free, _BLENDING_STEP_COUNT)
    return result


def _touches_mask(faces: Indices, mask: Mask) -> Mask:
    return mask[faces[:, 0]] | mask[faces[:, 1]] | mask[faces[:, 2]]
