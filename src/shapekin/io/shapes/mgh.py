"""FreeSurfer's MGH and MGZ."""

from pathlib import Path

import numpy as np

from shapekin.geometry.volume import Volume
from shapekin.io.shapes.voxels import RAS_TO_LPS_AFFINE, make_volume, open_decompressed, read_voxels


def read_mgh(path: Path) -> Volume:
    """Read FreeSurfer's MGH or MGZ, in scanner coordinates."""
    from nibabel.freesurfer.mghformat import MGHHeader

    with open_decompressed(path) as stream, np.errstate(all="ignore"):
        header_bytes = stream.read(header_size := MGHHeader.template_dtype.itemsize)
        if len(header_bytes) < header_size or header_bytes[3] != 1:
            raise ValueError("is truncated or not an MGH file")
        header = MGHHeader(header_bytes, check=False)
        stream.seek(header.get_data_offset())
        voxels = read_voxels(stream, header.get_data_shape(), header.get_data_dtype(), path)
        return make_volume(voxels, RAS_TO_LPS_AFFINE @ header.get_affine())
