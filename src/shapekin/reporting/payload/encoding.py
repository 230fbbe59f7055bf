"""Compact encodings of arrays, which data.js decodes."""

import base64
from typing import Any, NamedTuple

import numpy as np

from shapekin.arrays import Array, Floats


def pack_array(values: Array, dtype: str) -> dict[str, str]:
    """Encode `values` in base64. `dtype` is a NumPy type code, such as "f4"."""
    data = np.ascontiguousarray(values, f"<{dtype}").tobytes()
    return {"dtype": dtype, "base64": base64.b64encode(data).decode()}


class QuantizedRows(NamedTuple):
    """Integer `codes` (n, ...) with `steps` (n,). The lowest integer of the type stands for NaN."""

    codes: Array
    steps: Floats

    def decode_row(self, index: int) -> Floats:
        """Return a row that has no NaN, as the page computes it."""
        return self.steps[index] * self.codes[index]

    def pack(self) -> dict[str, Any]:
        return {
            "steps": pack_array(self.steps, "f4"),
            "codes": pack_array(self.codes, self.codes.dtype.str[1:]),
        }


def quantize_rows(rows: Array, dtype: str) -> QuantizedRows:
    """Return `rows` (n, ...) as signed integers of `dtype`. Each row uses the type's full range."""
    limits, codes, steps = np.iinfo(dtype), np.empty(rows.shape, dtype), np.empty(len(rows))
    for index, row in enumerate(rows):
        is_finite = np.isfinite(row)
        steps[index] = float(np.abs(row[is_finite]).max(initial=0)) / limits.max
        codes[index] = np.where(is_finite, np.rint(row / (steps[index] or 1)), limits.min)
    return QuantizedRows(codes, steps)


def pack_p_values(p_values: Floats) -> dict[str, str]:
    """Encode `p_values` as 100 e + m, for m / 10^e with two digits in m. NaN is 0.

    They are rounded up, so a comparison with a two-digit significance level is unchanged.
    """
    is_finite = np.isfinite(p_values)
    clipped = np.where(is_finite, p_values, 1).clip(1e-99, 1)
    exponents = 1 - np.floor(np.log10(clipped))
    mantissas = np.ceil(clipped * 10**exponents - 1e-12)
    codes = np.where(mantissas > 99, 100 * (exponents - 1) + 10, 100 * exponents + mantissas)
    return pack_array(codes * is_finite, "u2")
