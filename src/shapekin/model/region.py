"""Regions of interest: the subset of a shape that is modelled."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from shapekin.arrays import Floats
from shapekin.errors import InputError


@dataclass(frozen=True, eq=False)
class Region:
    """A region of interest: the intersection of these constraints, in the shape file's frame.

    - `planes` (P, 3, 3): three points a, b, c each. The side toward (b − a) × (c − a) is kept.
    - `painted` points (n, 3) and `allowed` (n,): a vertex is kept if its nearest is allowed.
    - `loops`, each (n, 3) and closed, and a point `inside` (3,): the patch containing it is kept.
    """

    planes: Floats = field(default_factory=lambda: np.empty((0, 3, 3)))
    painted: Floats = field(default_factory=lambda: np.empty((0, 3)))
    allowed: Floats = field(default_factory=lambda: np.empty(0))
    loops: tuple[Floats, ...] = ()
    inside: Floats | None = None

    def __post_init__(self) -> None:
        planes = _convert_array(self.planes, (3, 3), "planes must be three points each, (P, 3, 3)")
        painted = _convert_array(self.painted, (3,), "painted must be points (n, 3)")
        allowed = _convert_array(self.allowed, (), "allowed must be numbers (n,)")
        loops = [
            _convert_array(loop, (3,), "loops must be points (n, 3) each") for loop in self.loops
        ]
        edges = planes[:, 1:] - planes[:, :1]
        doubled_areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
        if not (doubled_areas > 1e-9 * np.linalg.norm(edges, axis=2).prod(axis=1)).all():
            raise InputError("planes has a plane whose three points are collinear")
        if len(painted) != len(allowed):
            raise InputError(
                f"painted has {len(painted)} points, but allowed has {len(allowed)} values"
            )
        if any(len(loop) < 3 for loop in loops):
            raise InputError(f"loops must have at least 3 points each, got {min(map(len, loops))}")
        validated = {
            "planes": planes,
            "painted": painted,
            "allowed": allowed,
            "loops": tuple(loops),
        }
        if loops:
            message = "inside must be one point (3,) in the region if loops are given"
            validated["inside"] = inside = _convert_array(self.inside, (), message)
            if len(inside) != 3:
                raise InputError(f"{message}; got shape {inside.shape}")
        vars(self).update(validated)

    def __bool__(self) -> bool:
        """Return whether the region has any constraint."""
        return bool(len(self.planes) or len(self.painted) or self.loops)


def _convert_array(values: ArrayLike | None, item_shape: tuple[int, ...], message: str) -> Floats:
    try:
        array = np.array(values, np.float64)
    except OverflowError, TypeError, ValueError:
        raise InputError(f"{message}; got values that are not a numeric array") from None
    if array.shape == (0,):
        return array.reshape(0, *item_shape)
    if not array.ndim or array.shape[1:] != item_shape:
        raise InputError(f"{message}; got shape {array.shape}")
    if not (np.abs(array) < 1e30).all():
        raise InputError(f"{message}; got a value that is NaN or at least 1e30 in magnitude")
    return array
