"""Array type aliases for annotations, and slicing of concatenated arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def slices(counts: Sequence[int]) -> list[slice]:
    """Return consecutive slices, starting at index 0, whose lengths are `counts`."""
    ends = np.cumsum(counts).tolist()
    return [slice(end - count, end) for count, end in zip(counts, ends, strict=True)]
