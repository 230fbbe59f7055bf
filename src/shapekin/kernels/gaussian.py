"""A vectorisable approximation of exp(-x), for Gaussian kernels."""

from numpy import float32

from shapekin.kernels.jit import inlined
from shapekin.kernels.lanes import only_where


@inlined
def falloff(x: float32) -> float32:
    """Return exp(-x) for `x` >= 0, with an error below 2e-5, and exactly 0 for `x` >= 20.

    `x` is a float32 or lanes. Callable only from Numba code.
    """
    # A Taylor series for exp(-x / 32), squared five times.
    t = min(x, float32(20)) * float32(-1 / 32)
    series = float32(1 / 24) + t * (float32(1 / 120) + t * float32(1 / 720))
    y = float32(1) + t * (float32(1) + t * (float32(0.5) + t * (float32(1 / 6) + t * series)))
    y *= y
    y *= y
    y *= y
    y *= y
    return only_where(x < float32(20), y * y)
