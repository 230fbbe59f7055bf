"""An image on a regular grid."""

from dataclasses import dataclass

from shapekin.arrays import Array, Floats


@dataclass(frozen=True, eq=False)
class Volume:
    """A mask, label map or signed distance image.

    `affine` (4, 4) maps a voxel index (i, j, k, 1) to the LPS coordinates of the voxel's centre.
    """

    voxels: Array
    affine: Floats
