"""Subject ids, which become file names on export."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from shapekin.io.shapes.readers import get_shape_stem

_UNSAFE_CHARACTER = re.compile(r"[/\\\x00-\x1f\ud800-\udfff]")
_MAX_ID_BYTES = 200  # leaves room for suffixes within a file name's 255


def normalise_id(subject_id: str) -> str:
    """Return a key that is equal for ids that differ only in case or Unicode normalisation."""
    return unicodedata.normalize("NFC", subject_id).casefold()


def find_id_problem(subject_id: str) -> str | None:
    """Return the reason why `subject_id` cannot be part of a file name, or None."""
    if not subject_id.strip(". ") or _UNSAFE_CHARACTER.search(subject_id):
        return f"the id {subject_id!r} cannot be a file name; avoid slashes and line breaks"
    if len(subject_id.encode()) > _MAX_ID_BYTES:
        return f"the id {subject_id[:30]!r}... is longer than {_MAX_ID_BYTES} bytes"
    return None


def derive_ids(paths: Sequence[Path]) -> list[str]:
    """Return the stems of `paths` or, if any collide, the path components that differ.

    Paths that are equal, or differ only in their suffixes, get the same id.
    """
    split_paths = [(*normalise_path(path).parent.parts[1:], get_shape_stem(path)) for path in paths]
    names = [parts[-1] for parts in split_paths]
    if len(set(map(normalise_id, names))) < len(set(split_paths)):
        common_length = _count_common_prefix(split_paths)
        split_paths = [parts[min(common_length, len(parts) - 1) :] for parts in split_paths]
        common_length = _count_common_prefix([parts[::-1] for parts in split_paths])
        names = ["_".join(parts[: max(len(parts) - common_length, 1)]) for parts in split_paths]
    return [unicodedata.normalize("NFC", _UNSAFE_CHARACTER.sub("_", name)) for name in names]


def normalise_path(path: Path) -> Path:
    """Return an absolute path without "..". Symlinks are kept, as the user chose their names."""
    return Path(os.path.normpath(path.absolute()))


def make_natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    """Return a locale-independent key that sorts case2 before case10."""
    tokens = re.split(r"(\d+)", normalise_id(path.name))
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], path.name


def _count_common_prefix(split_paths: Sequence[tuple[str, ...]]) -> int:
    """Return the number of leading components that all `split_paths` have in common."""
    is_common = [len(set(parts)) == 1 for parts in zip(*split_paths, strict=False)]
    return [*is_common, False].index(False)
