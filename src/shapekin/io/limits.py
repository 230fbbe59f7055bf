"""Limits on input sizes. Counts are checked before memory is allocated for them."""

LIMITS = {
    "voxels": 2**31,
    "triangles": 20_000_000,
    "points": 60_000_000,  # STL stores three for each triangle
    "bytes in a mesh or point file": 2**32,
    "bytes in a table": 2**28,  # for a workbook, after decompression
    "cells in a table": 10_000_000,
}

DEFLATE_RATIO = 1032
"""The maximum compression ratio of a gzip stream."""


def check_limit(count: int, quantity: str) -> None:
    """Raise ValueError if `count` is negative or exceeds `LIMITS[quantity]`."""
    if count < 0:
        raise ValueError(f"is damaged: it declares {count:,} {quantity}")
    if count > LIMITS[quantity]:
        raise ValueError(f"has {count:,} {quantity}; the limit is {LIMITS[quantity]:,}")


def check_available_size(required_size: int, available_size: int, description: str) -> None:
    """Raise ValueError unless 0 <= `required_size` (from a header) <= `available_size`."""
    if not 0 <= required_size <= available_size:
        raise ValueError(
            f"is truncated or damaged: it cannot hold the {description} that its header declares"
        )
