"""Recognise the input files of a model without storing their paths."""

import zlib
from collections.abc import Iterable
from pathlib import Path

from shapekin.errors import InputError
from shapekin.model.shape_model import ShapeModel

_PREFIX_BYTES = 2**14


def compute_signature(path: Path) -> str:
    """Return the size of `path` and the CRC-32 of its first bytes, or "" if it is unreadable."""
    if not path.is_file():
        return ""
    try:
        with path.open("rb") as file:
            return f"{path.stat().st_size}:{zlib.crc32(file.read(_PREFIX_BYTES)):08x}"
    except OSError:
        return ""


def compute_signatures(paths: Iterable[Path]) -> list[str]:
    """Return the value of `provenance["input_signatures"]` for these input files."""
    return sorted(set(map(compute_signature, set(paths))) - {""})


def check_not_model_input(model: ShapeModel, outputs: Iterable[Path]) -> None:
    """Raise InputError if a file in `outputs` has the signature of an input of `model`."""
    signatures = set(model.provenance.get("input_signatures", ()))
    for path in outputs:
        if compute_signature(path) in signatures:
            raise InputError(
                f"{path}: is one of the inputs of the model, or a copy of one; write elsewhere"
            )
