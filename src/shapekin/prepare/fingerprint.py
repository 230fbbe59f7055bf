"""Checksums of a subject's inputs, used to decide whether a run can be resumed."""

import os
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np

from shapekin.geometry.volume import Volume
from shapekin.io.shapes.readers import list_data_files
from shapekin.model.cohort import NO_EXTRA_INPUTS, Reads
from shapekin.model.source import Source


def compute_fingerprint(source: Source, reads: Reads = NO_EXTRA_INPUTS) -> str:
    """Return a checksum of the inputs that affect the subject's points and fields."""
    images = {
        name: image
        for name, image in source.images.items()
        if name in reads.fields or _has_all_files(image)
    }
    contents: list[object] = [source.mirror, source.pose, images]
    contents += map(list_data_files, images.values())
    for name, part in source.parts.items():
        contents += [f"{name} {part.label} {source.side}", part.shape, part.region]
        contents += [part.specimen, list_data_files(part.shape)]
        if part.points and not isinstance(part.points.local, Path):  # loaded only if they are used
            contents += [part.points]
    contents += [] if source.parts else [source.side]
    contents += [source.landmarks if reads.landmarks else None]
    contents += [f"{name}={source.covariates.get(name, '')};" for name in reads.covariates]
    checksum, length = 0, 0
    for chunk in _iterate_chunks(contents):
        checksum, length = zlib.crc32(chunk, checksum), length + len(chunk)
    return f"{length}:{checksum:08x}"


def _has_all_files(image: Path | Volume) -> bool:
    """Return whether `image` can be read. A build goes on without an optional one that cannot."""
    paths = [image, *list_data_files(image)] if isinstance(image, Path) else []
    return all(path.is_file() and os.access(path, os.R_OK) for path in paths)


def _iterate_chunks(value: object) -> Iterator[bytes]:
    if isinstance(value, Path):
        if not value.is_file():  # reading a FIFO could block indefinitely
            raise FileNotFoundError(value)
        with value.open("rb") as file:
            while chunk := file.read(1 << 20):
                yield chunk
    elif isinstance(value, np.ndarray):
        yield value.tobytes()
    elif isinstance(value, Mapping):
        yield from _iterate_chunks(list(value.items()))
    elif is_dataclass(value):
        yield from _iterate_chunks([getattr(value, name) for name in value.__dataclass_fields__])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_chunks(item)
    elif value is not None:
        yield str(value).encode(errors="replace")
