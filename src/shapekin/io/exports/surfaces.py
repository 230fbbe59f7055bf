"""Export a model's dense surfaces, as meshes with shared faces or as a Statismo model."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from io import BytesIO
from pathlib import Path
from typing import cast

import h5py
import numpy as np

from shapekin.errors import InputError
from shapekin.geometry.surface import Surface, join_surfaces
from shapekin.io.exports.meshes import write_mesh
from shapekin.io.exports.points import FileWriters
from shapekin.model.dense_surfaces import make_instance_surfaces, make_subject_surfaces
from shapekin.model.fields import compute_mean_fields
from shapekin.model.predictions import PredictionFields, list_incomplete_rows
from shapekin.model.shape_model import ShapeModel
from shapekin.model.vertex_modes import compute_vertex_modes

_MAX_EXPORTED_MODES = 10
_BATCH_SIZE = 32


def make_surface_loader(model: ShapeModel, part: str) -> Callable[[int], Surface]:
    """Return a function that maps a subject's row to its `part`, in the frame of its file.

    Surfaces are made in batches, which is fast and bounds the memory. Only the last batch is
    cached, so request the rows in order.
    """

    @lru_cache(maxsize=1)
    def load_batch(batch_index: int) -> list[Surface]:
        rows = range(len(model.ids))[batch_index * _BATCH_SIZE :][:_BATCH_SIZE]
        return make_subject_surfaces(model, part, rows)

    return lambda row: load_batch(row // _BATCH_SIZE)[row % _BATCH_SIZE]


def plan_mesh_files(model: ShapeModel) -> FileWriters:
    """Return PLY writers: the mean, modes at ±3 SD, subjects in both frames, missing pieces."""
    mode_scores = np.diag(3 * model.std[:_MAX_EXPORTED_MODES])
    scores = {"mean.ply": np.zeros(len(mode_scores))}
    for number, row in enumerate(mode_scores, 1):
        scores |= {f"mode_{number}_minus3sd.ply": -row, f"mode_{number}_plus3sd.ply": row}
    loaders = [make_surface_loader(model, part) for part in model.parts]
    predictions = [PredictionFields(model, part) for part in model.parts]

    @cache
    def make_instances() -> list[list[Surface]]:
        score_rows = np.array(list(scores.values()))
        instances = [make_instance_surfaces(model, part, score_rows) for part in model.parts]
        for part, surfaces in zip(model.parts, instances, strict=True):
            surfaces[0] = replace(surfaces[0], fields=compute_mean_fields(model, part))
        return instances

    def write_instance(index: int, path: Path) -> None:
        write_mesh(
            path, join_surfaces([surfaces[index] for surfaces in make_instances()]), model.units
        )

    def write_subject(row: int, path: Path, is_local: bool = False) -> None:
        parts = zip(predictions, loaders, strict=True)
        surface = join_surfaces(
            [fields.add_fields(load_part(row), row) for fields, load_part in parts]
        )
        surface = surface if is_local else surface.transformed(model.transforms[row])
        write_mesh(path, surface, model.units)

    def write_missing_piece(row: int, path: Path) -> None:
        write_mesh(path, cast(Surface, model.get_missing_piece(model.ids[row])), model.units)

    files: FileWriters = {name: partial(write_instance, index) for index, name in enumerate(scores)}
    for row, name in enumerate(model.ids):
        files[f"{name}_world.ply"] = partial(write_subject, row)
        files[f"{name}_local.ply"] = partial(write_subject, row, is_local=True)
    for row in list_incomplete_rows(model):
        files[f"{model.ids[row]}_missing.ply"] = partial(write_missing_piece, row)
    return files


def plan_statismo_files(model: ShapeModel) -> FileWriters:
    """Return the writer of `statismo.h5`, in version 0.9 of the Statismo and Scalismo format."""
    if not len(model.std):
        raise InputError("a Statismo model needs modes, and this model has none")
    return {"statismo.h5": partial(_write_statismo, model)}


def _write_statismo(model: ShapeModel, path: Path) -> None:
    mean_surface = model.surface()
    vertex_modes = np.hstack([compute_vertex_modes(model, part) for part in model.parts]).T
    # The modes are orthonormal on the points but not on the vertices, so repeat the PCA.
    variances, eigenvectors = np.linalg.eigh(vertex_modes.T @ vertex_modes)
    retained = np.flatnonzero(variances > 1e-12 * variances[-1])[::-1]
    dataset_type, cells = {
        "surface": ("POLYGON_MESH", mean_surface.faces),
        "contour": ("LINE_MESH", mean_surface.lines),
        "cloud": ("POINT_SET", mean_surface.lines),
    }[mean_surface.kind]
    float_datasets = {
        "model/mean": mean_surface.vertices.ravel(),
        "model/pcaBasis": vertex_modes @ (eigenvectors[:, retained] / np.sqrt(variances[retained])),
        "model/pcaVariance": variances[retained],
        "model/noiseVariance": np.zeros(1),
        "representer/points": mean_surface.vertices.T,
    }
    buffer = BytesIO()
    with h5py.File(buffer, "w") as file:
        for name, values in float_datasets.items():
            file[name] = values.astype(np.float32)
        if len(cells):
            file["representer/cells"] = cells.T
        file["version/majorVersion"], file["version/minorVersion"] = np.int32(0), np.int32(9)
        attributes = {
            "name": "itkStandardMeshRepresenter",
            "version": "0.1",
            "datasetType": dataset_type,
        }
        file["representer"].attrs.update(
            {key: np.bytes_(value) for key, value in attributes.items()}
        )
        file["modelinfo/build-time"] = np.bytes_(time.asctime())
        if model.units:
            file["modelinfo/units"] = np.bytes_(model.units)
    path.write_bytes(buffer.getvalue())
