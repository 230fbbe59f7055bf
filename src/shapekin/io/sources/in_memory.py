"""Inputs given as Python objects. trimesh and PyVista are recognised without being imported."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shapekin.arrays import Array
from shapekin.geometry.surface import Surface
from shapekin.geometry.volume import Volume
from shapekin.io.shapes.cells import NO_CELLS, Cells, make_surface
from shapekin.io.shapes.voxels import make_volume
from shapekin.model.region import Region
from shapekin.model.source import DEFAULT_PART_NAME, PartSource, Source, find_side


def is_collection(value: object) -> bool:
    """Return whether `value` is several inputs. One shape may also be an array, pair or list."""
    if isinstance(value, np.ndarray):
        return value.ndim == 3 or (value.ndim == 1 and value.dtype.kind in "OU")
    if hasattr(value, "vertices") or hasattr(value, "point_data") or _is_vertex_face_pair(value):
        return False
    if isinstance(value, list | tuple) and value and isinstance(value[0], list | tuple):
        return not all(isinstance(item, int | float) for item in value[0])
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def as_source(value: Any) -> Source:
    """Convert a shape, a PartSource, a mapping from part names to either, or a Source.

    Raise ValueError if `value` is invalid.
    """
    source = value if isinstance(value, Source) else Source("", value)
    parts = source.parts if isinstance(source.parts, Mapping) else {DEFAULT_PART_NAME: source.parts}
    if source.side not in (None, "L", "R"):
        raise ValueError(f"has the side {source.side!r}; expected L or R")
    if not isinstance(source.covariates, Mapping) or not isinstance(source.images, Mapping):
        raise ValueError(
            "its covariates and images must be mappings from names, not "
            f"{type(source.covariates).__name__} and {type(source.images).__name__}"
        )
    if source.pose is not None and np.shape(source.pose) != (4, 4):
        raise ValueError(f"its pose must be (4, 4), not {np.shape(source.pose)}")
    if source.pose is not None and not (
        np.isfinite(source.pose).all() and np.linalg.det(source.pose)
    ):
        raise ValueError("its pose must be finite and invertible")
    if isinstance(landmarks := _expand_if_path(source.landmarks), Mapping):
        landmarks = {
            str(name): _as_landmark(name, position) for name, position in landmarks.items()
        }
    elif not isinstance(landmarks, Path | None):
        raise ValueError(
            "its landmarks must be a file, or a mapping from names to points, "
            f"not {type(landmarks).__name__}"
        )
    covariates = {str(name): _as_cell(cell) for name, cell in source.covariates.items()}
    return replace(
        source,
        side=source.side or find_side(covariates),
        id="" if source.id is None else str(source.id),
        parts={str(name): _as_part(part) for name, part in parts.items()},
        landmarks=landmarks,
        covariates=covariates,
        images={name: _as_path_or_shape(image) for name, image in source.images.items()},
    )


def _as_part(value: Any) -> PartSource:
    part = value if isinstance(value, PartSource) else PartSource(value)
    if not isinstance(region := _expand_if_path(part.region), Path | Region | None):
        raise ValueError(f"its region must be a file or a Region, not {type(region).__name__}")
    label = None if part.label is None else str(part.label)
    return replace(part, shape=_as_path_or_shape(part.shape), label=label, region=region)


def _as_landmark(name: object, position: Any) -> Array:
    if (point := np.array(position, np.float64)).size != 3:
        raise ValueError(f"its landmark {name!r} must be three numbers, not {point.size}")
    return point.reshape(3)


def _as_cell(value: object) -> str:
    """Return `value` as text, with "" for None and NaN."""
    is_missing = value is None or (isinstance(value, float) and np.isnan(value))
    return "" if is_missing else str(value)


def _expand_if_path(value: Any) -> Any:
    return Path(value).expanduser() if isinstance(value, str | os.PathLike) else value


def _as_path_or_shape(value: Any) -> Any:
    return _expand_if_path(value) if isinstance(value, str | os.PathLike) else as_shape(value)


def as_shape(value: Any) -> Surface | Volume:
    """Convert `value` to a validated Surface or Volume. Raise ValueError if it is invalid."""
    if isinstance(value, Volume):
        return make_volume(np.asarray(value.voxels), value.affine)
    if isinstance(value, Surface):
        fields = {name: np.asarray(values) for name, values in value.fields.items()}
        polygons, polylines = _as_cells(value.faces), _as_cells(value.lines)
        return make_surface(value.vertices, polygons, polylines=polylines, fields=fields)
    if hasattr(value, "point_data") and hasattr(value, "extract_surface"):
        return _convert_pyvista_mesh(value)
    if hasattr(value, "vertices"):
        return make_surface(np.array(value.vertices), _as_cells(getattr(value, "faces", ())))
    if _is_vertex_face_pair(value):
        return make_surface(value[0], _as_cells(value[1]))
    if hasattr(value, "__array__") or isinstance(value, list | tuple):
        return make_surface(value)
    raise ValueError(f"expected a path, an array of points or a mesh, got {type(value).__name__}")


def _is_vertex_face_pair(value: object) -> bool:
    """Return whether `value` is (vertices, faces). Unlike a second cloud, faces are integers."""
    if not isinstance(value, list | tuple) or len(value) != 2:
        return False
    if not all(isinstance(item, np.ndarray | list) for item in value):
        return False
    try:
        vertices, faces = map(np.asarray, value)
    except ValueError:  # ragged
        return False
    if vertices.ndim != 2 or faces.ndim != 2 or faces.dtype.kind not in "iu":
        return False
    return isinstance(value, tuple) or vertices.dtype.kind == "f"


def _as_cells(rows: Any) -> Cells:
    rows = np.asarray(rows)
    if rows.size == 0:
        return NO_CELLS
    if rows.ndim != 2:
        raise ValueError(f"faces must be (n, 3) vertex indices, got {rows.shape}")
    return Cells.from_rows(rows)


def _convert_pyvista_mesh(mesh: Any) -> Surface:
    if not hasattr(mesh, "GetPolys"):
        raise ValueError(f"is a {type(mesh).__name__}, not PolyData; pass its extract_surface()")
    polygons, strips, polylines = (
        Cells(np.diff(np.asarray(cells.GetOffsetsArray())), np.array(cells.GetConnectivityArray()))
        if cells.GetNumberOfCells()
        else NO_CELLS
        for cells in (mesh.GetPolys(), mesh.GetStrips(), mesh.GetLines())
    )
    arrays: dict[str, Array] = {name: np.asarray(data) for name, data in mesh.point_data.items()}
    fields = {
        name: data for name, data in arrays.items() if data.ndim == 1 and data.dtype.kind in "biuf"
    }
    points = np.array(mesh.points)
    return make_surface(points, polygons, strips=strips, polylines=polylines, fields=fields)
