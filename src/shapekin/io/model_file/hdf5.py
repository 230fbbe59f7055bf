"""Store nested dictionaries of arrays and a JSON header as checksummed HDF5, without pickle."""

import json
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np

from shapekin.errors import InputError
from shapekin.io.atomic import write_atomically
from shapekin.io.paths import check_readable

Tree = Mapping[str, Any]
"""Maps names to arrays or to nested trees."""

_CHUNK_BYTES = 2**22


def write_tree(path: Path, kind: str, version: int, header: Tree, arrays: Tree) -> None:
    """Write `header` and `arrays` to `path` atomically, tagged with `kind` and `version`."""
    header_bytes = np.frombuffer(json.dumps(header).encode(), np.uint8)
    # Built in memory: HDF5 does not recover from a full disk, while a plain write does.
    buffer = BytesIO()
    with h5py.File(buffer, "w", libver="v110", track_order=True) as file:
        file.attrs.update(format=np.bytes_(f"shapekin {kind}"), version=version)
        _write_group(file, {"header": header_bytes, **arrays})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())


def read_tree(
    path: Path, kind: str, version: int, *, arrays: bool = True
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the header and the arrays of `path`. With `arrays=False`, read only the header.

    Raise InputError if the file is damaged, is not of this `kind`, or is newer than `version`.
    """
    check_readable(path)
    try:
        # Through a file object, HDF5 takes no lock and shares no handle with other readers.
        with path.open("rb") as stream, h5py.File(stream, "r") as file:
            if file.attrs.get("format") != f"shapekin {kind}".encode():
                raise InputError(f"{path}: is not a shapekin {kind}")
            if (file_version := file.attrs["version"]) > version:
                raise InputError(
                    f"{path}: has format version {file_version}, expected at most {version}; "
                    "upgrade shapekin to read it"
                )
            tree = _read_group(file, None if arrays else ["header"])
            return json.loads(tree.pop("header").tobytes()), tree
    except InputError:
        raise
    except (OSError, AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is damaged, or not a shapekin {kind} ({error})") from None


def _write_group(group: h5py.Group, tree: Tree) -> None:
    for name, value in tree.items():
        key = quote(name, safe=" ").replace(".", "%2E")
        if isinstance(value, Mapping):
            _write_group(group.create_group(key, track_order=True), value)
        elif (array := np.asarray(value)).ndim and array.size:
            # Chunk by whole rows: automatic chunking creates thousands of small chunks.
            chunk_row_count = max(min(len(array), _CHUNK_BYTES // array[0].nbytes), 1)
            group.create_dataset(
                key, data=array, chunks=(chunk_row_count, *array.shape[1:]), fletcher32=True
            )
        else:  # scalar and empty datasets cannot have a checksum
            group.create_dataset(key, data=array)


def _read_group(group: h5py.Group, keys: list[str] | None = None) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key in keys or group:
        if not isinstance(group.get(key, getlink=True), h5py.HardLink):
            raise ValueError(f"{key} is missing, or is a soft or external link")
        item = group[key]
        if isinstance(item, h5py.Group):
            tree[unquote(key)] = _read_group(item)
        elif item.external or item.is_virtual or item.nbytes > item.id.get_storage_size():
            raise ValueError(f"{key} is not stored in the file")
        else:
            tree[unquote(key)] = item[()]
    return tree
