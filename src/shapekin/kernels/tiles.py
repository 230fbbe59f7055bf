"""Spatial ordering of points into tiles, and neighbour lists between tiles."""

import numpy as np
from pykdtree.kdtree import KDTree

from shapekin.arrays import Floats, Indices
from shapekin.kernels.jit import kernel
from shapekin.kernels.lanes import LANES

TILE = LANES
"""The number of consecutive points in a tile, equal to the SIMD width."""

_MAX_BRUTE_FORCE_TILES = 192
"""Up to this many moving tiles, testing all of them is faster than maintaining neighbour lists."""

_RADIUS_MARGIN = 1.15


def tree_order(points: Floats, leaf: int = 1) -> Indices:
    """Return a permutation (n,) that sorts `points` (d, n) into k-d tree order.

    Each aligned block of 2^k >= `leaf` consecutive points is then one cell of the tree.
    """
    if points.ndim != 2 or not len(points) or leaf < 1:
        raise ValueError(
            f"points must be (d, n) and leaf at least 1, got {points.shape} and {leaf}"
        )
    centred = np.ascontiguousarray(points - points.mean(axis=1, keepdims=True), np.float32)
    order = np.arange(points.shape[1], dtype=np.uint32)
    _sort_into_cells(centred, order, leaf, np.empty(len(order), np.uint64))
    return order


def _sort_into_cells(points: Floats, order: Indices, leaf_size: int, keys: Indices) -> None:
    cell_size = 1 << (len(order) - 1).bit_length()
    while cell_size > leaf_size:
        _fill_sort_keys(points, order, cell_size, keys)
        remainder_start = len(order) // cell_size * cell_size
        keys[:remainder_start].reshape(-1, cell_size).sort()
        keys[remainder_start:].sort()
        order[:] = keys  # the low 32 bits of a key are the point index
        cell_size //= 2


@kernel
def _fill_sort_keys(points: Floats, order: Indices, cell_size: int, keys: Indices) -> None:
    """Pack each point's quantised coordinate on its cell's widest axis, and its index, in a key."""
    for start in range(0, len(order), cell_size):
        stop = min(start + cell_size, len(order))
        stride = ((stop - start) >> 5) | 1
        widest_axis, width, midpoint = 0, -1.0, 0.0
        for axis in range(len(points)):
            low = high = points[axis, order[start]]
            for i in range(start, stop, stride):
                low, high = min(low, points[axis, order[i]]), max(high, points[axis, order[i]])
            if high - low > width:
                widest_axis, width, midpoint = axis, high - low, 0.5 * (low + high)
        scale = 2.0**27 / width if width > 0 else 0.0
        for i in range(start, stop):
            coordinate = min(
                max((points[widest_axis, order[i]] - midpoint) * scale + 2.0**30, 0.0), 2.0**31
            )
            keys[i] = (np.int64(coordinate) << 32) | order[i]


@kernel
def fill_tile_boxes(points: Floats, boxes: Floats) -> None:
    """Fill `boxes` (tiles, 6) with the centre and half-widths of each tile of `points` (3, n)."""
    for tile in range(len(boxes)):
        for axis in range(3):
            low = high = points[axis, tile * TILE]
            for i in range(tile * TILE, min(tile * TILE + TILE, points.shape[1])):
                low, high = min(low, points[axis, i]), max(high, points[axis, i])
            boxes[tile, axis], boxes[tile, 3 + axis] = 0.5 * (low + high), 0.5 * (high - low)


def boxes_of(points: Floats) -> Floats:
    """Return the bounding boxes (tiles, 6) of every `TILE` consecutive `points` (3, n).

    Each row holds the centre of an axis-aligned box, then its half-widths.
    """
    if points.ndim != 2 or len(points) != 3:
        raise ValueError(f"points must be (3, n), got {points.shape}")
    boxes = np.empty((-(-points.shape[1] // TILE), 6), np.float32)
    fill_tile_boxes(points, boxes)
    return boxes


class TileNeighbourLists:
    """Verlet lists: for each fixed tile, the moving tiles that may be within its cutoff radius.

    The search radius includes a margin, so the lists are reused until the movement exceeds it.
    """

    def __init__(self, fixed_boxes: Floats) -> None:
        self._fixed_centres = fixed_boxes[:, :3].copy()
        self._fixed_radii = np.linalg.norm(fixed_boxes[:, 3:], axis=1)
        self._centres_at_build = np.empty((0, 3), np.float32)

    def update_lists(self, moving_boxes: Floats, cutoff_radii: Floats) -> tuple[Indices, Indices]:
        """Return (start, stop) spans (fixed tiles, 2), and the moving tile indices that they slice.

        `cutoff_radii` has one entry per fixed tile. Indices ascend within each span.
        """
        if len(moving_boxes) <= _MAX_BRUTE_FORCE_TILES:
            if len(self._centres_at_build) != len(moving_boxes):
                self._centres_at_build = moving_boxes[:, :3]
                self._spans = np.full((len(self._fixed_radii), 2), (0, len(moving_boxes)))
                self._tiles = np.arange(len(moving_boxes), dtype=np.uint32)
            return self._spans, self._tiles
        radii = np.linalg.norm(moving_boxes[:, 3:], axis=1)
        if len(self._centres_at_build) != len(moving_boxes) or self._is_stale(
            moving_boxes, radii, cutoff_radii
        ):
            self._build_lists(moving_boxes[:, :3].copy(), radii, cutoff_radii)
        return self._spans, self._tiles

    def _is_stale(self, moving_boxes: Floats, radii: Floats, cutoff_radii: Floats) -> bool:
        displacements = np.linalg.norm(moving_boxes[:, :3] - self._centres_at_build, axis=1)
        required_radii = (
            self._fixed_radii + cutoff_radii + (displacements + radii)[self._is_small].max()
        )
        return bool((1.001 * required_radii > self._search_radii).any())

    def _build_lists(self, centres: Floats, radii: Floats, cutoff_radii: Floats) -> None:
        # The few large tiles, which span two separate regions of a surface, are in every list.
        self._is_small = is_small = radii <= 3 * np.median(radii)
        small_tiles, large_tiles = np.flatnonzero(is_small), np.flatnonzero(~is_small)
        self._centres_at_build, self._spans = centres, np.empty((len(cutoff_radii), 2), np.int64)
        self._search_radii = _RADIUS_MARGIN * (
            self._fixed_radii + cutoff_radii + radii[is_small].max()
        )
        tree, pending, neighbour_count = KDTree(centres[is_small]), np.arange(len(cutoff_radii)), 32
        chunks: list[Indices] = []
        while len(pending):
            distances, tiles = tree.query(
                self._fixed_centres[pending], min(neighbour_count, len(small_tiles))
            )
            is_near = distances <= self._search_radii[pending, None]
            is_complete = ~is_near[:, -1] | (neighbour_count >= len(small_tiles))
            tiles = np.where(is_near[is_complete], small_tiles[tiles[is_complete]], len(centres))
            tiles = np.sort(
                np.hstack([tiles, np.tile(large_tiles, (len(tiles), 1))], dtype=np.int32)
            )
            lengths = is_near[is_complete].sum(axis=1) + len(large_tiles)
            ends = sum(len(chunk) for chunk in chunks) + np.cumsum(lengths)
            self._spans[pending[is_complete]] = np.column_stack([ends - lengths, ends])
            chunks.append(tiles[tiles < len(centres)])
            pending, neighbour_count = pending[~is_complete], 2 * neighbour_count
        self._tiles = np.concatenate(chunks).astype(np.uint32)
