"""Explicit SIMD types for Numba code, for loops that Numba does not vectorise automatically.

A *lanes* value holds sixteen float32, and a *vectors* value holds sixteen 3-vectors. Both support
+ - * /, `min` and `max`, with each other and with scalars. Lanes also support < and >, which give a
*mask*. LLVM compiles them to the CPU's SIMD instructions. A loop processes C-contiguous float32
arrays sixteen elements at a time:

    for i in range(0, count, LANES):
        point = load(points, i)  # vectors, because points is (3, count)
        store(load(masses, i) * dot(point, point), out, i)

Elements past the end of the last axis load as 0 and are not stored. No other index is checked.
"""

from shapekin.kernels.lanes.memory import add_totals, gather, load, prefetch, store
from shapekin.kernels.lanes.values import LANES, bits, dot, filled, only_where, root, total, vectors

__all__ = [
    "LANES", "add_totals", "bits", "dot", "filled", "gather", "load", "only_where", "prefetch",
    "root", "store", "total", "vectors",
]  # fmt: skip
